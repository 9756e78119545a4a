#pragma once

// How long a run bears with each kind of trouble, in units of cluster.timeout_s. While sound state
// is in any machine's memory, no outage ends the run. What has failed is tried again, with the
// pauses of base/backoff.h.

namespace grappe::timeout {

// Parking a large state takes a while. A member that takes longer is left out.
constexpr double kHalt = 12;
// A machine that is leaving stays for this, so that others can take the state that it holds.
constexpr double kHandover = 3;

// Machines that lose the store together come back one by one.
constexpr double kRejoin = 1;
// Before the run goes back to a checkpoint, it waits for lost machines: for as long as the steps
// since then took, up to this.
constexpr double kLostState = 12;
// Likewise for machines that are known to be alive, and cannot be reached.
constexpr double kCutOffState = 60;

// A machine leaves if its storage fails for this long while another's works.
constexpr double kOwnStorage = 3;
// Likewise if it cannot reach the leader while most can, and the run trains without it.
constexpr double kOwnNetwork = 12;

}  // namespace grappe::timeout
