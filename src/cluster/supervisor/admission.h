// Admits a machine to a run that has an external store, after checking that it matches the other
// machines and can reach their leader.
#pragma once

#include "cluster/snapshots/peer_client.h"
#include "cluster/store/etcd_store.h"
#include "resolve/resolved_run.h"
#include "runtime/hardware.h"

namespace grappe {

// Set in those jobs of `grappe submit` that start their own store together with the machines.
constexpr const char* kStoreStartsVariable = "GRAPPE_STORE_STARTS";

// The prefix of the run's keys in the store. Empty for a run on one machine.
std::string key_prefix(const RunConfig& config);

// Waits for the store to answer, and chooses the interface on which peers reach this machine.
NetworkInterface reach_store(EtcdClient& client, const ClusterSection& cluster);

// What all machines of a run must agree on.
Json identity_of(const ResolvedRun& run, const WorkerSetup& hardware,
                 const std::string& directory_id);

// Joins the run. Throws if this machine differs from those of the live run, or if it and the leader
// cannot reach each other, but first waits for the leases of dead machines to expire. Returns false
// if `is_cancelled` returns true meanwhile.
bool enter_run(EtcdStore& store, PeerClient& peers, const Member& self, double timeout_s,
               const std::function<bool()>& is_cancelled);

}  // namespace grappe
