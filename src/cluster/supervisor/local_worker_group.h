#pragma once

#include <list>
#include <set>

#include "base/stopwatch.h"
#include "cluster/coordinator/agent.h"
#include "cluster/devices/device_monitor.h"
#include "cluster/devices/device_pool.h"
#include "cluster/snapshots/snapshot_store.h"
#include "cluster/supervisor/fork_server.h"
#include "cluster/supervisor/storage_probe.h"
#include "io/network.h"
#include "resolve/resolved_run.h"

namespace grappe {

// An agent's side of its worker processes.
class LocalWorkerGroup : public WorkerGroup {
 public:
  LocalWorkerGroup(const ResolvedRun& run, std::string member, NetworkInterface interface,
                   ForkServer& fork_server, SnapshotStore& snapshot_store, DevicePool& pool,
                   DeviceMonitor& monitor, StorageProbe& storage)
      : run_(run),
        member_(std::move(member)),
        interface_(std::move(interface)),
        fork_server_(fork_server),
        snapshot_store_(snapshot_store),
        pool_(pool),
        monitor_(monitor),
        storage_(storage) {}

  std::vector<int> start(int64_t generation) override;
  void pause(bool saves) override;
  void interrupt() override;
  void interrupt_after_save(bool cuts_save_short) override;
  void evict(int worker, const std::string& reason) override;
  void readmit() override { pool_.readmit(); }
  void count_crash() override;
  std::vector<HeldSnapshot> copies() override { return snapshot_store_.list(); }
  void keep_only(std::span<const SnapshotId> sets, int64_t generation) override;

  // Readable when there is something to attend to. A worker's end shows as SIGCHLD.
  std::vector<int> descriptors() const;
  // Passes on what workers and sensors have said, and kills workers that are silent or sick.
  // `seconds` have passed since the last call. Returns a signal that one of them has had, or 0.
  int attend(Agent& agent, double seconds);

  // What its workers could not write.
  const Problems& problems() const { return problems_; }
  // The newest that they have saved, or 0.
  int64_t saved_step() const { return saved_step_; }
  // The servers of the machines that last had workers or copies.
  const std::set<std::string>& peers() const { return peers_; }

 private:
  struct Process {
    std::string name;
    ChildProcess child;
    Channel channel;
    int device;  // -1 for one that only saves
    ExitReason exit_reason{};
    double silent_s = 0;
    bool has_said_all = false;
  };

  void read_messages(Process& worker, Agent& agent);
  void on_ended(Process& worker, int status);
  void drain_sick_devices();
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
  int64_t generation_ = 0;
  bool has_room_for_copy_ = false;
  std::vector<int> devices_;  // of that generation's workers, in order
  std::list<Process> workers_;
  std::vector<std::pair<int, std::string>> crashes_;  // in that generation: device and reason
  std::list<ChildProcess> held_up_;                   // in the kernel, after they were killed
  bool are_interrupted_ = false;
  int signal_ = 0;
  Problems problems_;
  int64_t saved_step_ = 0;
  Stopwatch since_save_;  // across generations, or failures could put off a timed one for ever
  std::set<std::string> peers_;
};

}  // namespace grappe
