#include "cluster/worker/agent_link.h"

#include <pthread.h>
#include <unistd.h>

#include <thread>

#include "base/stopwatch.h"

namespace grappe {
namespace {

constexpr size_t kMaxReasonBytes = 2000;

int64_t nanoseconds_on(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

AgentLink::AgentLink(Channel& channel, const HeldSignals& signals, std::string name,
                     double timeout_s)
    : channel_(channel),
      signals_(signals),
      name_(std::move(name)),
      timeout_s_(timeout_s),
      beat_s_(std::min(0.2, timeout_s / 8)) {
  ::pthread_getcpuclockid(::pthread_self(), &main_clock_);
  std::thread([this] { serve(); }).detach();  // the process ends in end(), with this object alive
}

void AgentLink::set_exit_snapshotter(ExitSnapshotter exit_snapshotter) {
  const std::scoped_lock lock(mutex_);
  exit_snapshotter_ = std::move(exit_snapshotter);
}

void AgentLink::beat() {
  if (age_.seconds() - last_beat_s_ < beat_s_ / 2) return;
  last_beat_s_ = age_.seconds();
  send(messages::Alive{});
}

void AgentLink::serve() {
  Watchdog watch(timeout_s_);
  bool interrupts_after_save = false;
  for (int64_t used_ns = 0;;) {
    const Stopwatch lap;
    if (const std::optional<Channel::Message> order = channel_.receive(beat_s_)) {
      const AgentCommand command = order->body;
      if (command == AgentCommand::interrupt) end({ExitReason::Kind::interrupted});
      interrupts_after_save |= command == AgentCommand::interrupt_after_save;
      request_ = std::max(request(), command == AgentCommand::pause ? PauseRequest::pause
                                                                    : PauseRequest::save_and_pause);
    }
    if (interrupts_after_save && !heartbeat_->is_saving) end({ExitReason::Kind::interrupted});
    if (channel_.is_closed()) ::_exit(1);
    if (const int signal = signals_.take_stop()) send(messages::SignalReceived{passed_on(signal)});
    beat();
    const int64_t used_before_ns = std::exchange(used_ns, nanoseconds_on(main_clock_));
    // Time in which the whole process was suspended is not the main thread's fault.
    if (const auto verdict = watch.look(*heartbeat_, std::min(lap.seconds(), 2 * beat_s_),
                                        used_ns != used_before_ns))
      end({verdict->kind, name_ + " " + verdict->reason});
  }
}

void AgentLink::end(const ExitReason& exit_reason) {
  ExitReason shortened = exit_reason;
  shortened.reason.resize(std::min(shortened.reason.size(), kMaxReasonBytes));
  send(messages::Exiting{shortened});
  std::unique_lock lock(mutex_);
  const ExitSnapshotter exit_snapshotter = exit_snapshotter_;
  lock.unlock();
  if (exit_snapshotter && exit_reason.takes_snapshot()) {
    try {
      // The other thread may be here too, and be the one that copies.
      const auto on_progress = [this] {
        last_copied_s_ = age_.seconds();
        beat();
      };
      for (on_progress();
           !exit_snapshotter(on_progress) && age_.seconds() - last_copied_s_ < 3 * timeout_s_;) {
        beat();
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      }
    } catch (const std::exception& error) {
      note("warning: {} could not leave its state behind: {}", name_, error.what());
    }
  }
  send(messages::Exited{});
  ::_exit(0);
}

}  // namespace grappe
