// How long a run tolerates each kind of trouble, in multiples of cluster.timeout_s. No outage ends
// the run while valid state is in any machine's memory: failed operations are retried, with the
// backoff of base/backoff.h.
#pragma once

namespace grappe::timeout {

// The leader waits this long for members to halt, since a just-in-time snapshot of a large state
// takes a while. A member that takes longer is left out.
constexpr double kWaitForHalt = 12;
// A machine that is leaving stays this long, so that others can fetch its snapshots.
constexpr double kStayForHandover = 3;

// Machines that lose the store together come back one by one, so the leader waits this long.
constexpr double kWaitForRejoin = 1;
// Before the run rolls back to a checkpoint, it waits for lost machines for as long as the steps
// since that checkpoint took, up to this limit.
constexpr double kWaitForLostMachines = 12;
// The wait before such a rollback if the machines are known to be alive, but cannot be reached.
constexpr double kWaitForUnreachableMachines = 60;

// A machine leaves if its storage fails for this long while another's works.
constexpr double kLeaveWithoutStorage = 3;
// A machine leaves if it cannot reach the leader for this long, while most can and the run trains
// without it.
constexpr double kLeaveWithoutNetwork = 12;

}  // namespace grappe::timeout
