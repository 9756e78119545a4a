// The agent and the I/O thread share a mailbox, whose lock is never held during I/O.
#include "cluster/control/leader_files.h"

#include <condition_variable>

#include "base/stopwatch.h"
#include "cluster/control/status.h"
#include "cluster/control/status_writer.h"
#include "io/console.h"
#include "observe/run_log.h"

namespace grappe {

struct LeaderFiles::Mailbox {
  explicit Mailbox(RunDirectory run) : directory(std::move(run)) {}

  void serve(const std::stop_token& stop) {
    constexpr std::chrono::milliseconds kPause(50);
    for (std::unique_lock lock(mutex); !stop.stop_requested();) {
      exchange_requests(lock);
      const bool are_events_written = write_events(lock);
      const bool is_written = write_own_status(lock) && are_events_written;
      changed.notify_all();
      changed.wait_for(lock, stop, is_written && fence ? kPause : 5 * kPause,
                       [&] { return is_written && is_stale(); });
    }
  }

  bool is_stale() const { return fence && (written_version != version || !events.empty()); }

  // Runs `work` with the lock released. Returns false if it throws.
  static bool run_unlocked(std::unique_lock<std::mutex>& lock, const std::function<void()>& work) {
    bool succeeds = true;
    lock.unlock();
    try {
      work();
    } catch (const std::exception&) {
      succeeds = false;
    }
    lock.lock();
    return succeeds;
  }

  void exchange_requests(std::unique_lock<std::mutex>& lock) {
    std::vector<ControlFolder::Request> found;
    const auto answers = std::exchange(refusals, {});
    const ControlFolder control(directory);
    const bool reads_requests =
        since_requests.seconds() >= control.poll_every_s() && std::exchange(wants_requests, false);
    if (reads_requests) since_requests = {};
    run_unlocked(lock, [&] {
      for (const auto& [file, reason] : answers) file.write(reason);
      if (reads_requests) found = control.take_requests();
    });
    requests.insert(requests.end(), found.begin(), found.end());
  }

  bool write_events(std::unique_lock<std::mutex>& lock) {
    if (!fence || events.empty()) return true;
    const std::string lines = events;
    const bool succeeds = run_unlocked(lock, [&, own_fence = *fence] {
      directory.check_logs(own_fence.generation());
      File file(directory.events_file(), File::Mode::append);
      append_lines(file, lines);
      file.flush();
    });
    if (succeeds) events.erase(0, lines.size());
    return succeeds;
  }

  bool write_own_status(std::unique_lock<std::mutex>& lock) {
    if (!fence) return true;
    const bool is_fresh = written_version == version && since_status.seconds() < kStatusSeconds;
    if (is_fresh) return true;
    const int64_t version_to_write = version;
    if (!run_unlocked(lock, [&, own_fence = *fence, copy = status] {
          directory.upload_logs(own_fence.generation(), copy.has_left || !is_live(copy.run.state));
          write_status(directory, own_fence, copy);
        }))
      return false;
    written_version = version_to_write;
    since_status = {};
    return true;
  }

  const RunDirectory directory;
  std::mutex mutex;  // guards the rest
  std::condition_variable_any changed;
  std::optional<WriteFence> fence;  // set while this machine leads
  PublishedStatus status;
  int64_t version = 0;
  int64_t written_version = 0;
  Stopwatch since_status;
  std::string events;
  bool wants_requests = false;
  Stopwatch since_requests;
  std::vector<ControlFolder::Request> requests;
  std::vector<std::pair<Location, std::string>> refusals;
};

LeaderFiles::LeaderFiles(const RunDirectory& directory)
    : mailbox_(std::make_shared<Mailbox>(directory)),
      thread_([mailbox = mailbox_](const std::stop_token& stop) { mailbox->serve(stop); }) {}

void LeaderFiles::post_status(const WriteFence& fence, PublishedStatus status) {
  const std::scoped_lock lock(mailbox_->mutex);
  mailbox_->fence = fence;
  mailbox_->status = std::move(status);
  ++mailbox_->version;
  mailbox_->changed.notify_all();
}

void LeaderFiles::add_event(std::string_view kind, const Json& details) {
  const std::scoped_lock lock(mailbox_->mutex);
  mailbox_->events += event_line(kind, details);
}

void LeaderFiles::stop_leading() {
  const std::scoped_lock lock(mailbox_->mutex);
  mailbox_->fence.reset();
  mailbox_->requests.clear();
}

void LeaderFiles::await_written(double wait_s) {
  std::unique_lock lock(mailbox_->mutex);
  mailbox_->changed.wait_for(lock, std::chrono::duration<double>(wait_s),
                             [&] { return !mailbox_->is_stale(); });
}

std::vector<ControlFolder::Request> LeaderFiles::take_requests() {
  const std::scoped_lock lock(mailbox_->mutex);
  mailbox_->wants_requests = true;
  return std::exchange(mailbox_->requests, {});
}

void LeaderFiles::refuse(const ControlFolder::Request& request, const std::string& reason) {
  const std::scoped_lock lock(mailbox_->mutex);
  mailbox_->refusals.emplace_back(request.refusal_file, reason);
}

}  // namespace grappe
