// The thread wakes for each command, and at least once in each heartbeat interval.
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
      heartbeat_interval_s_(std::min(0.2, timeout_s / 8)) {
  ::pthread_getcpuclockid(::pthread_self(), &main_clock_);
  std::thread([this] { serve(); }).detach();  // the process ends in end(), with this object alive
}

void AgentLink::set_exit_snapshotter(ExitSnapshotter exit_snapshotter) {
  const std::scoped_lock lock(mutex_);
  exit_snapshotter_ = std::move(exit_snapshotter);
}

void AgentLink::send_heartbeat() {
  if (age_.seconds() - last_heartbeat_s_ < heartbeat_interval_s_ / 2) return;
  last_heartbeat_s_ = age_.seconds();
  send(messages::Alive{});
}

void AgentLink::serve() {
  Watchdog watchdog(timeout_s_);
  bool interrupts_after_save = false;
  for (int64_t cpu_ns = 0;;) {
    const Stopwatch lap;
    if (const std::optional<Channel::Message> message = channel_.receive(heartbeat_interval_s_)) {
      const AgentCommand command = message->body;
      if (command == AgentCommand::interrupt) end({ExitReason::Kind::interrupted});
      interrupts_after_save |= command == AgentCommand::interrupt_after_save;
      const PauseRequest requested =
          command == AgentCommand::pause ? PauseRequest::pause : PauseRequest::save_and_pause;
      request_ = std::max(request(), requested);
    }
    if (interrupts_after_save && !heartbeat_->is_saving) end({ExitReason::Kind::interrupted});
    if (channel_.is_closed()) ::_exit(1);
    if (const int signal = signals_.take_stop()) send(messages::SignalReceived{passed_on(signal)});
    send_heartbeat();
    const int64_t previous_cpu_ns = std::exchange(cpu_ns, nanoseconds_on(main_clock_));
    // Time in which the whole process was suspended is not the main thread's fault.
    const double elapsed_s = std::min(lap.seconds(), 2 * heartbeat_interval_s_);
    const bool has_run = cpu_ns != previous_cpu_ns;
    if (const auto verdict = watchdog.look(*heartbeat_, elapsed_s, has_run))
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
      // The other thread may be in end() too, and be the one that takes the snapshot.
      const auto on_progress = [this] {
        last_snapshot_progress_s_ = age_.seconds();
        send_heartbeat();
      };
      const auto is_progressing = [this] {
        return age_.seconds() - last_snapshot_progress_s_ < 3 * timeout_s_;
      };
      on_progress();
      while (!exit_snapshotter(on_progress) && is_progressing()) {
        send_heartbeat();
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
