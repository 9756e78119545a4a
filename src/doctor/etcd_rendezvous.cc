// Each process registers under waiting/, and the first one writes the member list under invited/.
#include "doctor/etcd_rendezvous.h"

#include <thread>

#include "base/stopwatch.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {
namespace {

// Short, so that a process that is killed while it waits soon leaves the list.
constexpr int kWaitingLeaseSeconds = 5;
constexpr int kGroupLeaseSeconds = 300;
constexpr double kPeerTimeoutSeconds = 30;
constexpr std::chrono::milliseconds kPollInterval(50);

}  // namespace

EtcdRendezvous::EtcdRendezvous(EtcdClient& client, const std::string& prefix)
    : client_(client), prefix_(prefix + "/doctor/"), id_(random_hex(8)) {}

Json EtcdRendezvous::grant_lease(int seconds) {
  return client_.call("lease/grant", {{"TTL", seconds}}).at("ID");
}

void EtcdRendezvous::write(const std::string& key, const std::string& value, const Json& lease) {
  client_.call("kv/put",
               {{"key", to_base64(prefix_ + key)}, {"value", to_base64(value)}, {"lease", lease}});
}

std::optional<std::string> EtcdRendezvous::read(const std::string& key) {
  const Json answer = client_.call("kv/range", {{"key", to_base64(prefix_ + key)}});
  const Json& found = member(answer, "kvs");
  return found.empty() ? std::nullopt : std::optional(bytes_in(found[0], "value"));
}

Json EtcdRendezvous::waiting() {
  const Json answer = client_.call("kv/range", {{"key", to_base64(prefix_ + "waiting/")},
                                                {"range_end", to_base64(prefix_ + "waiting0")},
                                                {"sort_target", "CREATE"},
                                                {"sort_order", "ASCEND"}});
  Json doctors = Json::array();
  for (const Json& entry : member(answer, "kvs")) {
    const std::string key = bytes_in(entry, "key");
    doctors.push_back({{"id", key.substr(key.rfind('/') + 1)}, {"host", bytes_in(entry, "value")}});
  }
  return doctors;
}

std::vector<std::string> EtcdRendezvous::join(std::optional<int> machines, double wait_s) {
  const Json short_lease = grant_lease(kWaitingLeaseSeconds);
  write("waiting/" + id_, host_name(), short_lease);
  std::optional<std::string> invitation;
  for (const Stopwatch waited;; std::this_thread::sleep_for(kPollInterval)) {
    invitation = read("invited/" + id_);
    if (invitation) break;
    client_.call("lease/keepalive", {{"ID", short_lease}});
    const Json group = waiting();
    const bool is_complete = machines && std::ssize(group) >= *machines;
    const bool is_first = !group.empty() && group[0]["id"] == id_;
    if (!is_first) continue;
    if (!is_complete && waited.seconds() <= wait_s) continue;
    // This process goes last. Otherwise another would become the first in the meantime.
    const Json lease = grant_lease(kGroupLeaseSeconds);
    for (auto peer = group.rbegin(); peer != group.rend(); ++peer) {
      const std::string id = peer->at("id");
      write("invited/" + id, to_text(group), lease);
      client_.call("kv/deleterange", {{"key", to_base64(prefix_ + "waiting/" + id)}});
    }
  }
  lease_ = grant_lease(kGroupLeaseSeconds);
  std::vector<std::string> hosts;
  for (const Json& peer : parse_json(*invitation, "the store's answer")) {
    if (hosts.empty()) group_id_ = peer.at("id");
    if (peer.at("id") == id_) own_index_ = static_cast<int>(hosts.size());
    hosts.push_back(peer.at("host"));
  }
  return hosts;
}

void EtcdRendezvous::put(const std::string& key, const std::string& value) {
  write(group_id_ + "/" + key, value, lease_);
}

std::string EtcdRendezvous::get(const std::string& key, int /*owner*/) {
  for (const Stopwatch waited; waited.seconds() < kPeerTimeoutSeconds;
       std::this_thread::sleep_for(kPollInterval / 10)) {
    if (const std::optional<std::string> value = read(group_id_ + "/" + key)) return *value;
  }
  throw PeerError("another machine has stopped taking part");
}

}  // namespace grappe
