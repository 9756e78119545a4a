// A local trial is a child `grappe train` with its own GPUs; a scheduled trial is a submitted job.
#include "launch/sweep/runners.h"

#include "base/stopwatch.h"
#include "base/text.h"
#include "cluster/control/status.h"
#include "io/console.h"
#include "io/system.h"
#include "launch/jobs.h"
#include "launch/k8s/manifests.h"
#include "launch/sweep/space.h"
#include "runtime/hardware.h"

namespace grappe::sweep {
namespace {

class LocalAttempt : public Attempt {
 public:
  LocalAttempt(const Command& command, CommandOptions options, const Path& log)
      : log_(log, File::Mode::append), log_begin_(log_.size()) {
    options.output = options.errors = &log_;
    child_.emplace(start_command(command, options));
  }

  bool has_ended() override { return child_->status().has_value(); }
  std::string failure_reason() const override {
    const std::string text = log_.read_text_at(log_begin_, log_.size() - log_begin_);
    constexpr std::string_view kPrefix = "error: ";
    const size_t error = text.rfind(kPrefix);
    if (error == std::string::npos) return "it ended early. See " + log_.name();
    const size_t begin = error + kPrefix.size();
    return text.substr(begin, text.size() - begin - 1);  // without the final newline
  }
  bool interrupt() override {
    child_->kill(SIGTERM);
    return true;
  }

 private:
  File log_;
  int64_t log_begin_;
  std::optional<ChildProcess> child_;
};

class LocalRunner : public Runner {
 public:
  LocalRunner(Submission each, const RunConfig& config, std::optional<int> parallel)
      : common_(std::move(each)), workers_(common_.workers.value_or(1)) {
    gpus_ = choose_hardware(config.run, workers_).gpu_uuids;
    slots_ = parallel.value_or(std::max<size_t>(1, gpus_.size() / workers_));
    if (!gpus_.empty() && slots_ * workers_ > gpus_.size()) {
      reject("--parallel times --workers is {}, and this machine has {}", slots_ * workers_,
             count_of(std::ssize(gpus_), "GPU"));
    }
    common_.workers = workers_;
    if (!config.run.threads && slots_ > 1)
      thread_overrides_ = {
          fmt::format("run.threads={}", std::max<size_t>(1, usable_cores() / (slots_ * workers_)))};
  }

  size_t slots() const override { return slots_; }

  std::unique_ptr<Attempt> start(const std::vector<std::string>& overrides, const Path& run_dir,
                                 size_t slot) override {
    CommandOptions options;
    if (!gpus_.empty()) {
      options.environment["CUDA_VISIBLE_DEVICES"] =
          join(std::span(gpus_).subspan(slot * workers_, workers_), ",");
    }
    return std::make_unique<LocalAttempt>(Command{own_program(), "train", common_.file} +
                                              set_options(thread_overrides_) +
                                              common_.train_options() + set_options(overrides),
                                          options, Path(run_dir) += ".log");
  }

 private:
  Submission common_;
  int workers_;
  std::vector<std::string> gpus_;
  std::vector<std::string> thread_overrides_;
  size_t slots_;
};

class JobAttempt : public Attempt {
 public:
  JobAttempt(JobRecord record, RunDirectory directory)
      : record_(std::move(record)), directory_(std::move(directory)) {}

  // Polls less often as the job ages. The scheduler is not asked while the run is live.
  bool has_ended() override {
    constexpr double kAskSeconds = 1;
    const double interval_s = std::max(kAskSeconds, std::min(age_.seconds() / 20, 30.0));
    if (since_asked_.seconds() < interval_s) return false;
    since_asked_ = {};
    return !read_status(directory_).is_live() && state_of(record_, directory_) == JobState::gone;
  }
  std::string failure_reason() const override {
    return fmt::format("its job, {}, ended early. See `grappe status {}`", record_.id,
                       directory_.path().string());
  }
  bool interrupt() override { return false; }

 private:
  JobRecord record_;
  RunDirectory directory_;
  Stopwatch age_;
  Stopwatch since_asked_;
};

class SchedulerRunner : public Runner {
 public:
  SchedulerRunner(Submission each, size_t slots) : common_(std::move(each)), slots_(slots) {}

  size_t slots() const override { return slots_; }

  std::unique_ptr<Attempt> start(const std::vector<std::string>& overrides, const Path& run_dir,
                                 size_t /*slot*/) override {
    const RunDirectory directory(run_dir);
    // An earlier run of this sweep may have left the job running.
    std::optional<JobRecord> record = JobRecord::read(directory);
    if (!record || state_of(*record, directory) == JobState::gone) {
      Submission submission = common_;
      submission.overrides = common_.overrides + overrides;
      record = submit(submission);
    }
    return std::make_unique<JobAttempt>(*record, directory);
  }

 private:
  Submission common_;
  size_t slots_;
};

}  // namespace

std::unique_ptr<Runner> make_local_runner(const Submission& each, const RunConfig& config,
                                          std::optional<int> parallel) {
  return std::make_unique<LocalRunner>(each, config, parallel);
}

std::unique_ptr<Runner> make_scheduler_runner(const Submission& each, std::optional<int> parallel) {
  if (each.scheduler == Scheduler::k8s &&
      (!k8s::make_manifests(each, each.load()).is_directory_here || each.volume.empty()))
    reject("a sweep reads its trials' results, so the run file must lie on the volume");
  return std::make_unique<SchedulerRunner>(each, parallel.value_or(kMaxTrials));
}

}  // namespace grappe::sweep
