// Runs real agents in a simulated cluster: a store with leases and delays, a run directory, and
// workers that only count steps. A safety violation is thrown as an error.
#pragma once

#include <list>
#include <memory>
#include <queue>

#include "cluster/coordinator/agent.h"
#include "support/samples.h"

namespace grappe::test {

// Names one state of the weights. Two generations that take the same step get different ones.
using StateId = uint64_t;

constexpr double kStepSeconds = 0.1;

class Simulation {
 public:
  class Machine;

  Simulation(uint64_t seed, CoordinatorSettings rules);
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;
  ~Simulation();

  // As under a scheduler, a machine that leaves before the run is done comes back soon.
  void add_machine(int workers);
  void run_for(double seconds);
  void strike_at_random();
  // Each of these faults lasts `seconds`. `machine` is an index among the live machines; without
  // it, all have the fault.
  void take_directory_away(double seconds, std::optional<size_t> machine = {});
  void cut_from_peers(double seconds, std::optional<size_t> machine = {});
  void pull_all_cables(double seconds);
  void fill_disk(double seconds) { disk_full_until_s_ = now_s_ + seconds; }
  void fill_store(double seconds) { store_full_until_s_ = now_s_ + seconds; }
  void wipe_store();
  // No generation of that many workers gets through loading.
  void make_size_fail(int workers) { failing_size_ = workers; }
  void crash_worker(size_t machine);
  void crash_machine(size_t machine);
  void report_straggler(const Straggler& straggler);
  // From here on the steps are wrong, until an audit finds that.
  void corrupt();
  // Returns why the request is refused, or an empty string.
  std::string request(const OwnerRequest& request);
  void slow_down_loads(double seconds) { load_s_ = seconds; }

  // What the store holds.
  std::string describe() const;
  size_t machines_alive() const;
  const std::vector<ExitCode>& exits() const { return exits_; }
  int64_t steps_logged() const { return std::ssize(log_); }
  int64_t steps_lost() const { return steps_lost_; }
  int failed_loads() const { return failed_loads_; }
  int64_t saved_step() const { return saved_step_; }
  bool has_wrong_steps() const;
  const RankAssignment& assignment() const { return assignment_; }
  int workers() const { return assignment_.workers(); }
  // The traffic to and from the store, without lease renewals.
  int64_t store_bytes() const { return store_bytes_; }

 private:
  struct Generation;
  struct Event {
    double time_s;
    int64_t order;
    std::function<void()> happen;
    bool operator<(const Event& other) const {
      return std::tie(other.time_s, other.order) < std::tie(time_s, order);
    }
  };

  void after(double seconds, std::function<void()> happen);
  double delay_s();
  Machine* alive(size_t index);

  bool store_is_up() const { return now_s_ >= store_down_until_s_; }
  bool store_takes_writes() const { return store_is_up() && now_s_ >= store_full_until_s_; }
  std::vector<Machine*> chosen(std::optional<size_t> machine);
  void broadcast(const StoreUpdate& update);
  void expire_leases();
  void drop_member(const std::string& id);

  void advance(const std::shared_ptr<Generation>& generation);
  bool load(Generation& generation);
  void commit_step(Generation& generation);
  bool save(Generation& generation);
  void finish(Generation& generation);
  void end_all(Generation& generation, const ExitReason& exit_reason);

  Dice dice_;
  CoordinatorSettings rules_;
  double now_s_ = 0;
  int64_t events_made_ = 0;
  std::priority_queue<Event> events_;
  std::list<Machine> machines_;
  std::map<std::string, Machine*> alive_;

  StoreView store_{.has_members = true};
  int64_t revision_ = 0;
  std::map<std::string, double> lease_ends_s_;
  double store_down_until_s_ = 0;
  double store_full_until_s_ = 0;
  int64_t store_bytes_ = 0;

  int64_t holder_ = 0;        // the generation that holds the run directory
  std::string log_writer_;    // the machine whose processes have the real log open
  int64_t log_identity_ = 0;  // changes when the log is replaced by a copy
  RankAssignment assignment_;
  std::vector<StateId> log_;
  int64_t saved_step_ = 0;
  StateId saved_state_ = 0;
  int64_t steps_lost_ = 0;
  double disk_full_until_s_ = 0;
  std::vector<ExitCode> exits_;
  int failing_size_ = 0;
  double load_s_ = 0.05;
  int failed_loads_ = 0;
  std::map<int64_t, std::shared_ptr<Generation>> generations_;
};

}  // namespace grappe::test
