#include "cluster/local_workers.h"

#include <unistd.h>

#include <thread>

#include "cluster/process/agent_link.h"
#include "cluster/process/child.h"
#include "cluster/shared_board.h"
#include "comm/tcp/tcp_transport.h"

namespace grappe {
namespace {

using Work = std::function<void(const WorkerEnvironment&)>;

constexpr double kCulpritSeconds = 5;  // after a worker has lost a peer, for that one's end to show

std::string error_key(size_t rank) { return fmt::format("error-{}", rank); }

int work_as(int rank, const Hardware& hardware, SharedBoard& board, const Work& work) {
  const auto leave_together = [&] { board.leave_together(rank, hardware.workers); };
  const auto abandon = [&] {
    const Ending ending = ending_by_error(fmt::format("worker {}", rank));
    board.put(error_key(rank), ending.reason.substr(0, 4000));
    ::_exit(static_cast<int>(ending.kind));
  };
  try {
    if (hardware.workers > 1) hardware.prepare_for_peers();
    const std::unique_ptr<Transport> host = make_tcp_transport(board);
    const std::unique_ptr<Transport> own =
        hardware.make_transport ? hardware.make_transport(board) : nullptr;
    work({rank, *hardware.backend, *host, own ? *own : *host, [] { return false; }, leave_together,
          abandon});
  } catch (...) {
    abandon();
  }
  return 0;
}

}  // namespace

void run_workers(const Hardware& hardware, const Work& work) {
  // Each member of a group posts an address for each other member.
  const size_t workers = hardware.workers;
  SharedBoard board(workers * (workers * 2048 + 16384));
  std::vector<Child> children;
  children.reserve(workers);
  for (int rank = 0; rank < hardware.workers; ++rank)
    children.push_back(Child::fork([&] { return work_as(rank, hardware, board, work); }));

  Ending worst;
  Stopwatch since_trouble;
  for (bool all_ended = false; !all_ended && worst.kind <= Ending::Kind::lost_peer &&
                               since_trouble.seconds() < kCulpritSeconds;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (worst.kind == Ending::Kind::none) since_trouble = {};
    all_ended = true;
    for (size_t rank = 0; rank < workers; ++rank) {
      const std::optional<int> status = children[rank].status();
      all_ended = all_ended && status;
      if (status.value_or(0) == 0) continue;
      const std::optional<std::string> reason = board.find(error_key(rank));
      const Ending ending =
          reason && WIFEXITED(*status)
              ? Ending{static_cast<Ending::Kind>(WEXITSTATUS(*status)), *reason}
              : Ending{Ending::Kind::crashed,
                       fmt::format("worker {} {}", rank, describe_status(*status))};
      if (ending.kind > worst.kind) worst = ending;
    }
  }
  if (worst.kind == Ending::Kind::bad_input) throw InputError(worst.reason);
  if (worst.kind != Ending::Kind::none) throw std::runtime_error(worst.reason);
}

}  // namespace grappe
