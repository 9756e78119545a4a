#pragma once

#include "cluster/snapshots/peer_client.h"
#include "cluster/store/etcd_store.h"
#include "resolve/resolved_run.h"
#include "runtime/hardware.h"

// How a machine gets into a run that has a store of its own.

namespace grappe {

// Set in the jobs of `submit` that bring their own store, which starts when the machines do.
constexpr const char* kStoreStartsVariable = "GRAPPE_STORE_STARTS";

// Empty for a run on one machine.
std::string key_prefix(const RunConfig& config);

// Waits for the store to answer, and chooses the interface on which peers reach this machine.
NetworkInterface reach_store(EtcdClient& client, const ClusterSection& cluster);

// What all machines of a run must agree on.
Json identity_of(const ResolvedRun& run, const Hardware& hardware, const std::string& directory_id);

// Rejects a machine that differs from those of the live run. Fails where it and the leader cannot
// reach each other. Both wait first for the leases of dead machines to end. Returns false if
// `is_cancelled` meanwhile.
bool enter_run(EtcdStore& store, PeerClient& peers, const Member& self, double timeout_s,
               const std::function<bool()>& is_cancelled);

}  // namespace grappe
