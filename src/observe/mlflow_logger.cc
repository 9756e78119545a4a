// After any error it drops its MlflowMirror, and begins anew from what the server has.
#include "observe/mlflow_logger.h"

#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/stopwatch.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {
namespace {

// Most recoveries lose less than this, and so take back nothing that was sent.
constexpr double kLagSeconds = 15;
constexpr std::chrono::seconds kPause(2);
constexpr double kPatienceSeconds = 10;  // at the end

}  // namespace

struct MlflowLogger::Mailbox {
  std::string url;
  std::function<TrackedRun()> describe;

  std::mutex mutex;  // guards the rest
  std::condition_variable_any changed;
  bool is_active = false;
  std::string end_status;  // set once the run has ended
  int64_t sends = 0;
  std::optional<bool> has_sent_all;
};

MlflowLogger::MlflowLogger(const std::string& url, std::function<TrackedRun()> describe)
    : mailbox_(std::make_shared<Mailbox>()) {
  if (url.empty()) return;
  mailbox_->url = url;
  mailbox_->describe = std::move(describe);
  thread_.emplace([mailbox = mailbox_](const std::stop_token& stop) { work(*mailbox, stop); });
}

void MlflowLogger::set_active(bool is_active) {
  const std::scoped_lock lock(mailbox_->mutex);
  mailbox_->is_active = is_active;
}

void MlflowLogger::work(Mailbox& mailbox, const std::stop_token& stop) {
  std::optional<MlflowMirror> mirror;
  std::string page;
  bool has_warned = false;
  bool has_more = false;
  std::unique_lock lock(mailbox.mutex);
  while (!stop.stop_requested() && !mailbox.has_sent_all) {
    if (!has_more)
      mailbox.changed.wait_for(lock, stop, kPause, [&] { return !mailbox.end_status.empty(); });
    const std::string end_status = mailbox.end_status;
    has_more = false;
    if (!mailbox.is_active && end_status.empty()) {
      mirror.reset();  // another leader may send meanwhile
      continue;
    }
    lock.unlock();
    try {
      if (!mirror) mirror.emplace(mailbox.url, mailbox.describe()).set_status("RUNNING");
      has_more = mirror->send(end_status.empty() ? unix_seconds() - kLagSeconds : INFINITY);
      if (!has_more && !end_status.empty()) mirror->set_status(end_status);
      if (std::exchange(page, mirror->page()) != mirror->page() || has_warned)
        note("mlflow: {}", page);
      has_warned = false;
    } catch (const std::exception& error) {
      mirror.reset();
      if (!std::exchange(has_warned, true))
        note("warning: MLflow at {} gets no metrics for now: {}", mailbox.url, error.what());
    }
    lock.lock();
    ++mailbox.sends;
    if (!has_more && !end_status.empty()) mailbox.has_sent_all = mirror.has_value();
    mailbox.changed.notify_all();
  }
}

void MlflowLogger::finish(ExitCode outcome, const std::function<bool()>& is_interrupted) {
  if (!thread_) return;
  Mailbox& mailbox = *mailbox_;
  std::unique_lock lock(mailbox.mutex);
  mailbox.end_status = outcome == ExitCode::stopped ? "KILLED" : "FAILED";
  if (outcome == ExitCode::done) mailbox.end_status = "FINISHED";
  mailbox.changed.notify_all();
  int64_t sends = mailbox.sends;
  Stopwatch since_progress;
  while (!mailbox.has_sent_all && since_progress.seconds() < kPatienceSeconds &&
         !is_interrupted()) {
    mailbox.changed.wait_for(lock, std::chrono::milliseconds(100));
    if (std::exchange(sends, mailbox.sends) != mailbox.sends) since_progress = {};
  }
  if (mailbox.has_sent_all != true)
    note("warning: MLflow lacks the last steps. The same command sends them, if it answers");
}

}  // namespace grappe
