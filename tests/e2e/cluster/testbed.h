// Declares the fixture for end-to-end tests on several machines.
#pragma once

#include "e2e/live_run.h"

namespace grappe::test {

// The machines m1 to m4 and a three-member etcd, in network namespaces. Needs root.
class Cluster : public LiveRun {
 protected:
  static constexpr const char* kEndpoints = "10.77.0.250:1379,10.77.0.250:2379,10.77.0.250:3379";

  Cluster();
  void TearDown() override;

  Words testbed(const Words& arguments) const;
  ProcessOptions on(const std::string& host) const;
  // Expects exit code 0, and returns standard output.
  std::string run_on(const std::string& host, const Words& command) const;
  void set_link(const std::string& host, bool is_up) const;

  void start_etcd_member(int index, const Words& options = {});
  void wipe_etcd();
  void kill_etcd_member(int index) { etcd_.erase(index); }
  void start_etcd(const Words& options = {}, const Words& client_options = {});
  Outcome etcdctl(const Words& arguments) const;

  // Starts MinIO on the store's machine, with the bucket "team". This process moves to that
  // machine too, so like all others it can reach nothing but the testbed.
  void start_minio();
  Process& minio() { return *minio_; }
  // Puts the data and the run directory there, and returns the settings that name them.
  Words move_to_bucket();

  // Returns the command that every machine runs. It ends with `settings`, which a test sets first.
  Words command(int workers) const;
  Process& start(const std::string& host, int workers);
  // Starts etcd, and the machines from m1 on with these worker counts. m1 is the leader.
  void start_run(const std::vector<int>& workers);
  Process& agent(const std::string& host) { return *agents_.at(host); }
  // Signals the machine's agent and its workers.
  void signal_machine(const std::string& host, int signal);
  // Kills the machine without a packet that would tell the others.
  void lose_machine(const std::string& host);
  Outcome await_exit(const std::string& host);
  void await_machines(size_t count) const;
  void stop_run();

  Words settings;
  Words wrapper;  // a command that runs each agent
  std::string store = std::string("etcd://") + kEndpoints;

 private:
  std::unique_ptr<Process> network_;
  std::unique_ptr<Process> minio_;
  std::map<int, std::unique_ptr<Process>> etcd_;
  std::map<std::string, std::unique_ptr<Process>> agents_;
  std::string output_of_exited_;  // shown if the test fails
};

}  // namespace grappe::test
