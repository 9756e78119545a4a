#pragma once

#include "cluster/store/etcd_client.h"
#include "comm/communicator.h"

namespace grappe {

// Where doctors on several machines meet in etcd. All its keys end with their leases.
class EtcdRendezvous : public Rendezvous {
 public:
  EtcdRendezvous(EtcdClient& client, const std::string& prefix);

  // The first to come closes the party: once it has `machines`, or after `wait_s`. Returns the
  // hosts, of which this one is own_index().
  std::vector<std::string> meet(std::optional<int> machines, double wait_s);
  int own_index() const { return own_index_; }

  // Among the party.
  void put(const std::string& key, const std::string& value) override;
  std::string get(const std::string& key) override;

 private:
  Json grant(int seconds);
  void write(const std::string& key, const std::string& value, const Json& lease);
  std::optional<std::string> read(const std::string& key);
  // Ids and hosts, in the order of their coming.
  Json waiting();

  EtcdClient& client_;
  std::string prefix_;
  std::string id_;
  std::string party_;
  int own_index_ = 0;
  Json lease_;
};

}  // namespace grappe
