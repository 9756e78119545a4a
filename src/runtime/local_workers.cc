// A failing worker reports its kind of exit as its exit code, and its message in shared memory.
#include "runtime/local_workers.h"

#include <unistd.h>

#include <thread>

#include "base/stopwatch.h"
#include "comm/host/host_transport.h"
#include "io/child_process.h"
#include "runtime/exit_reason.h"
#include "runtime/shared_memory_rendezvous.h"

namespace grappe {
namespace {

using Work = std::function<void(const WorkerEnvironment&)>;

// After a worker has lost a peer, how long to wait for the peer's own exit reason.
constexpr double kRootCauseTimeoutSeconds = 5;

std::string error_key(size_t rank) { return fmt::format("error-{}", rank); }

int run_as_rank(int rank, const WorkerSetup& hardware, SharedMemoryRendezvous& rendezvous,
                const Work& work) {
  const auto exit_barrier = [&] { rendezvous.exit_barrier(rank, hardware.workers); };
  const auto abandon = [&] {
    const ExitReason exit_reason = exit_reason_of_exception(fmt::format("worker {}", rank));
    rendezvous.put(error_key(rank), exit_reason.reason.substr(0, 4000));
    ::_exit(static_cast<int>(exit_reason.kind));
  };
  try {
    if (hardware.workers > 1) hardware.prepare_for_peers();
    const std::unique_ptr<Transport> host = make_host_transport(rendezvous);
    const std::unique_ptr<Transport> device =
        hardware.make_transport ? hardware.make_transport(rendezvous) : nullptr;
    work({.rank = rank,
          .backend = *hardware.backend,
          .host_transport = *host,
          .device_transport = device ? *device : *host,
          .stop_requested = [] { return false; },
          .exit_barrier = exit_barrier,
          .abandon = abandon});
  } catch (...) {
    abandon();
  }
  return 0;
}

}  // namespace

void run_workers(const WorkerSetup& hardware, const Work& work,
                 const std::function<void()>& after_fork) {
  const size_t workers = hardware.workers;
  SharedMemoryRendezvous rendezvous(workers * 16384);
  std::vector<ChildProcess> children;
  children.reserve(workers);
  for (int rank = 0; rank < hardware.workers; ++rank)
    children.push_back(
        ChildProcess::fork([&] { return run_as_rank(rank, hardware, rendezvous, work); }));

  after_fork();

  ExitReason worst;
  Stopwatch since_failure;
  bool all_ended = false;
  while (!all_ended && worst.kind <= ExitReason::Kind::lost_peer &&
         since_failure.seconds() < kRootCauseTimeoutSeconds) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (worst.kind == ExitReason::Kind::none) since_failure = {};
    all_ended = true;
    for (size_t rank = 0; rank < workers; ++rank) {
      const std::optional<int> status = children[rank].status();
      all_ended = all_ended && status;
      if (status.value_or(0) == 0) continue;
      const std::optional<std::string> reason = rendezvous.find(error_key(rank));
      const ExitReason exit_reason =
          reason && WIFEXITED(*status)
              ? ExitReason{static_cast<ExitReason::Kind>(WEXITSTATUS(*status)), *reason}
              : ExitReason{ExitReason::Kind::crashed,
                           fmt::format("worker {} {}", rank, describe_status(*status))};
      if (exit_reason.kind > worst.kind) worst = exit_reason;
    }
  }
  if (worst.kind == ExitReason::Kind::bad_input) throw InputError(worst.reason);
  if (worst.kind != ExitReason::Kind::none) throw std::runtime_error(worst.reason);
}

}  // namespace grappe
