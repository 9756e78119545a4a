// Starts, commands and monitors the worker processes of one machine, for its agent.
#pragma once

#include <list>
#include <set>

#include "base/stopwatch.h"
#include "cluster/coordinator/agent.h"
#include "cluster/devices/device_monitor.h"
#include "cluster/devices/device_pool.h"
#include "cluster/snapshots/snapshot_store.h"
#include "cluster/supervisor/fork_server.h"
#include "cluster/supervisor/rank_memory.h"
#include "cluster/supervisor/storage_probe.h"
#include "io/network.h"
#include "resolve/resolved_run.h"

namespace grappe {

class LocalWorkerGroup : public WorkerGroup {
 public:
  LocalWorkerGroup(const ResolvedRun& run, std::string member, NetworkInterface interface,
                   ForkServer& fork_server, SnapshotStore& snapshot_store, DevicePool& pool,
                   DeviceMonitor& monitor, StorageProbe& storage);

  std::vector<int> start(int64_t generation) override;
  void pause(bool saves) override;
  void interrupt() override;
  void interrupt_after_save(bool cuts_save_short) override;
  void evict(int worker, const std::string& reason) override;
  void readmit() override { pool_.readmit(); }
  void count_crash() override;
  std::vector<HeldSnapshot> snapshots() override { return snapshot_store_.list(); }
  void keep_only(std::span<const SnapshotId> sets, int64_t generation) override;

  // Readable when poll() has messages to handle. A worker's exit shows as SIGCHLD.
  int descriptor() const { return ready_channels_.descriptor(); }
  // Passes worker messages and sensor findings to the agent, and kills workers that are silent or
  // whose device is faulty. `seconds` have passed since the last call. Returns a stop signal that a
  // worker has received, or 0.
  int poll(Agent& agent, double seconds);

  // The outages that keep the workers from writing.
  const Problems& problems() const { return problems_; }
  // The step of the newest checkpoint, or 0.
  int64_t saved_step() const { return saved_step_; }
  // The peer server addresses of the machines that last had workers or snapshots.
  const std::set<std::string>& peers() const { return peers_; }

 private:
  struct Process {
    std::string name;
    ChildProcess child;
    Channel channel;
    int rank;
    int device;  // -1 for one that only saves
    ExitReason exit_reason{};
    double silent_s = 0;
    bool is_readable = false;
    bool was_silent = false;  // and was killed for that
    bool is_exiting = false;  // its last message has arrived
  };

  void read_messages(Process& worker, Agent& agent);
  void stop_watching(const Process& worker) const;
  void on_ended(Process& worker, int status);
  void kill_workers_on_faulty_devices();
  void check_fence();
  void spawn_workers(const RankAssignment& assignment, const MachineRanks& machine_ranks);
  void on_outage(Outage outage, const std::string& reason);
  bool has_ended(Process& worker, std::optional<int> status, Agent& agent);

  const ResolvedRun& run_;
  std::string member_;
  NetworkInterface interface_;
  ForkServer& fork_server_;
  SnapshotStore& snapshot_store_;
  DevicePool& pool_;
  DeviceMonitor& monitor_;
  StorageProbe& storage_;
  RankMemory memory_;
  File ready_channels_;  // an epoll, so that a message costs the same with any number of workers
  Stopwatch since_full_poll_;
  SnapshotId newest_complete_;
  int64_t generation_ = 0;
  bool has_room_for_snapshot_ = false;
  std::vector<int> devices_;  // of that generation's workers, in order
  std::list<Process> workers_;
  std::vector<std::pair<int, std::string>> crashes_;  // in that generation: device and reason
  std::list<ChildProcess> unkillable_;                // killed, but blocked in the kernel
  bool are_interrupted_ = false;
  int signal_ = 0;
  Problems problems_;
  int64_t saved_step_ = 0;
  // It runs across generations, or failures could postpone a timed checkpoint forever.
  Stopwatch since_save_;
  std::set<std::string> peers_;
};

}  // namespace grappe
