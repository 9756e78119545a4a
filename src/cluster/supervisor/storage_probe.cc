// A probe that takes longer than the timeout counts as a hang.
#include "cluster/supervisor/storage_probe.h"

#include <condition_variable>
#include <mutex>

#include "base/stopwatch.h"
#include "cluster/coordinator/timeouts.h"
#include "io/console.h"

namespace grappe {

class StorageProbe::Prober {
 public:
  Prober(RunDirectory directory, double timeout_s)
      : directory_(std::move(directory)), timeout_s_(timeout_s) {}

  void run(const std::stop_token& stop) {
    std::condition_variable_any never;  // never notified: a sleep that a stop request ends
    for (std::unique_lock lock(mutex_); !stop.stop_requested();) {
      lock.unlock();
      probe(Outage::directory, [this] { write_to_directory(); });
      probe(Outage::data, [this] { read_file(); });
      lock.lock();
      const std::chrono::duration<double> pause(problems_.empty() ? timeout_s_ / 4 : 0.25);
      never.wait_for(lock, stop, pause, [] { return false; });
    }
  }

  Problems problems() const {
    const std::scoped_lock lock(mutex_);
    Problems all = problems_;
    if (reports_ >= kReportsOfABadFile &&
        since_report_.seconds() < 2 * timeout::kLeaveWithoutStorage * timeout_s_)
      all.emplace(Outage::data, reported_reason_);
    if (hangs_locked()) {
      const Path& path = current_probe_ == Outage::data ? file_ : directory_.path();
      all[*current_probe_] = path.string() + " does not answer";
    }
    return all;
  }

  bool hangs() const {
    const std::scoped_lock lock(mutex_);
    return hangs_locked();
  }

  int64_t holder() const { return holder_; }

  void watch_file(const Path& path, const std::string& reason) {
    const std::scoped_lock lock(mutex_);
    const double quiet_s = since_report_.seconds();
    since_report_ = {};
    if (quiet_s > kForgetReportsTimeouts * timeout_s_) reports_ = 0;
    ++reports_;
    reported_reason_ = reason;
    file_ = path;
  }

 private:
  // A file that is reported this often counts as bad even if the probe succeeds, since the probe
  // reads only its first byte.
  static constexpr int kReportsOfABadFile = 5;
  // The count of reports starts again after this many timeouts without one.
  static constexpr double kForgetReportsTimeouts = 12;

  // The caller must hold the mutex.
  bool hangs_locked() const { return current_probe_ && since_probe_began_.seconds() > timeout_s_; }

  void probe(Outage outage, const std::function<void()>& touch) {
    std::unique_lock lock(mutex_);
    current_probe_ = outage;
    since_probe_began_ = {};
    lock.unlock();
    std::string reason;
    try {
      touch();
    } catch (const std::exception& error) {
      reason = error.what();
    }
    lock.lock();
    current_probe_.reset();
    problems_[outage] = reason;
    if (reason.empty()) problems_.erase(outage);
  }

  void write_to_directory() {
    holder_ = directory_.fence(0).holder();
    directory_.probe();
  }

  void read_file() {
    std::unique_lock lock(mutex_);
    const Path path = file_;
    lock.unlock();
    if (path.empty()) return;
    const auto file = directory_.location().at(path).open();
    file->read_text_at(0, std::min<int64_t>(1, file->size()));
    lock.lock();
    if (file_ == path) file_.clear();
  }

  RunDirectory directory_;
  double timeout_s_;
  std::atomic<int64_t> holder_ = 0;

  mutable std::mutex mutex_;  // guards the rest
  Problems problems_;
  Path file_;
  int reports_ = 0;  // in quick succession
  std::string reported_reason_;
  Stopwatch since_report_;
  std::optional<Outage> current_probe_;
  Stopwatch since_probe_began_;
};

StorageProbe::StorageProbe(const RunDirectory& directory, double timeout_s)
    : prober_(std::make_shared<Prober>(directory, timeout_s)),
      thread_([prober = prober_](const std::stop_token& stop) { prober->run(stop); }) {}

Problems StorageProbe::problems() const { return prober_->problems(); }

int64_t StorageProbe::fence_holder() const { return prober_->holder(); }

void StorageProbe::watch_file(const Path& path, const std::string& reason) {
  prober_->watch_file(path, reason);
}

std::function<bool()> StorageProbe::hang_detector() const {
  return [prober = prober_] { return prober->hangs(); };
}

}  // namespace grappe
