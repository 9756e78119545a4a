// Lets `grappe doctor` processes on several machines form a group and exchange values in etcd.
#pragma once

#include "cluster/store/etcd_client.h"
#include "comm/communicator.h"

namespace grappe {

// All of its keys expire with their leases.
class EtcdRendezvous : public Rendezvous {
 public:
  EtcdRendezvous(EtcdClient& client, const std::string& prefix);

  // The first process to arrive closes the group, once it has `machines` members or after `wait_s`.
  // Returns the host names of the members. This machine is at own_index().
  std::vector<std::string> join(std::optional<int> machines, double wait_s);
  int own_index() const { return own_index_; }

  // These keys are private to the group.
  void put(const std::string& key, const std::string& value) override;
  std::string get(const std::string& key, int owner) override;

 private:
  Json grant_lease(int seconds);
  void write(const std::string& key, const std::string& value, const Json& lease);
  std::optional<std::string> read(const std::string& key);
  // The ids and hosts of the waiting processes, in order of arrival.
  Json waiting();

  EtcdClient& client_;
  std::string prefix_;
  std::string id_;
  std::string group_id_;
  int own_index_ = 0;
  Json lease_;
};

}  // namespace grappe
