#pragma once

#include <list>
#include <set>

#include "cluster/agent/agent.h"
#include "cluster/care/device_pool.h"
#include "cluster/care/warden.h"
#include "cluster/peers/network.h"
#include "cluster/peers/vault.h"
#include "cluster/process/nursery.h"
#include "cluster/storage_watch.h"
#include "train/training_run.h"

namespace grappe {

// An agent's side of its worker processes.
class LocalCrew : public Crew {
 public:
  LocalCrew(const TrainingRun& run, std::string member, NetworkInterface interface,
            Nursery& nursery, Vault& vault, DevicePool& pool, Warden& warden, StorageWatch& storage)
      : run_(run),
        member_(std::move(member)),
        interface_(std::move(interface)),
        nursery_(nursery),
        vault_(vault),
        pool_(pool),
        warden_(warden),
        storage_(storage) {}

  std::vector<int> start(int64_t generation) override;
  void pause(bool saves) override;
  void park() override;
  void hurry(bool cuts_save_short) override;
  void bench(int worker, const std::string& reason) override;
  void recall() override { pool_.recall(); }
  void count_crash() override;
  std::vector<HeldCopy> copies() override { return vault_.list(); }
  void keep_only(std::span<const CopySet> sets, int64_t generation) override;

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
    Child child;
    Channel channel;
    int device;  // -1 for one that only saves
    Ending ending{};
    double silent_s = 0;
    bool has_said_all = false;
  };

  void read_messages(Process& worker, Agent& agent);
  void on_ended(Process& worker, int status);
  void drain_sick_devices();
  void check_fence();
  void spawn_workers(const Roster& roster, const Seat& seat);
  void on_outage(Outage outage, const std::string& reason);
  bool has_ended(Process& worker, std::optional<int> status, Agent& agent);

  const TrainingRun& run_;
  std::string member_;
  NetworkInterface interface_;
  Nursery& nursery_;
  Vault& vault_;
  DevicePool& pool_;
  Warden& warden_;
  StorageWatch& storage_;
  int64_t generation_ = 0;
  bool has_room_for_copy_ = false;
  std::vector<int> devices_;  // of that generation's workers, in order
  std::list<Process> workers_;
  std::vector<std::pair<int, std::string>> crashes_;  // in that generation: device and reason
  std::list<Child> held_up_;                          // in the kernel, after they were killed
  bool are_parking_ = false;
  int signal_ = 0;
  Problems problems_;
  int64_t saved_step_ = 0;
  Stopwatch since_save_;  // across generations, or failures could put off a timed one for ever
  std::set<std::string> peers_;
};

}  // namespace grappe
