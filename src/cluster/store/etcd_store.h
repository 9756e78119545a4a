// The Store of a run on several machines, kept in etcd.
#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "base/stopwatch.h"
#include "cluster/store/etcd_client.h"
#include "cluster/store/store.h"
#include "io/console.h"

namespace grappe {

// A run's keys in etcd, under its prefix:
//   identity       what all members must agree on
//   head/leader    the leader's id and address, under its lease; its revision is the term
//   head/order     the Directive
//   members/ID     each Member, under its lease
// Each agent watches head/, and the leader everything. Threads of this store renew the lease, write
// and watch, so the agent never waits for etcd.
class EtcdStore : public Store {
 public:
  // The run that is live under the prefix.
  struct ActiveRun {
    std::vector<std::string> differences;  // between its identity and this machine's
    std::string leader_host;               // empty while there is no leader
    std::string leader_address;
  };

  EtcdStore(const ClusterSection& cluster, const std::string& prefix, const Json& identity,
            const Member& self);
  EtcdStore(const EtcdStore&) = delete;
  EtcdStore& operator=(const EtcdStore&) = delete;
  ~EtcdStore() override;

  // look() and join() throw NetworkError.
  ActiveRun look();
  // Returns false if a run with another identity is live. The methods below may be called only
  // after it has returned true.
  bool join();

  std::string problem() const override;
  void renew_only_while(const std::function<bool()>& is_alive) override;
  void report(const Member& self) override;
  void campaign() override;
  void resign(int64_t term) override;
  void publish(const Directive& directive, int64_t term, int64_t over_revision) override;

 private:
  struct Failure {
    std::string reason;
    Stopwatch age{};
  };

  bool register_member();
  void renew_once();
  void note_failure(std::optional<Failure>& failure, const NetworkError& error);
  void renew_lease(const std::stop_token& stop);
  void write(const std::stop_token& stop);
  void send_report();
  void watch(const std::stop_token& stop);
  void list_and_watch(const std::stop_token& stop, bool& leads);
  void add_change(const Json& entry, bool is_deleted, StoreUpdate& update) const;
  void queue(Json transaction);
  void sleep_for(const std::stop_token& stop, double seconds);

  Json range_of(const std::string& folder) const;
  Json put(const std::string& key, const std::string& value, int64_t lease = 0) const;
  Json get(const std::string& key) const;
  Json compare(const std::string& key, const char* target, const char* field,
               const Json& value) const;

  EtcdClient client_;
  std::string prefix_;
  int64_t lease_s_;
  Json identity_;
  std::string id_;
  std::string contact_;  // the value of head/leader
  std::atomic<int64_t> lease_ = 0;
  std::atomic<bool> is_record_gone_ = false;

  mutable std::mutex mutex_;  // guards the rest
  std::function<bool()> is_alive_ = [] { return true; };
  std::optional<Failure> renewal_failure_;
  std::optional<Failure> write_failure_;
  std::condition_variable_any changed_;
  std::string record_;
  std::string stored_record_;
  int64_t record_revision_ = 0;
  std::deque<Json> transactions_;
  std::vector<std::jthread> threads_;
};

}  // namespace grappe
