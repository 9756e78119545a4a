// A log that cannot be written keeps its lines, so a short outage costs nothing.
#include "train/step_recorder.h"

#include "io/console.h"
#include "train/snapshot_buffer.h"

namespace grappe {
namespace {

// A machine that dies may take unsynced lines with it, and the others remember only RecentSteps.
constexpr int64_t kSharedSyncSteps = 128;
constexpr int64_t kLoneSyncSteps = 16'384;
constexpr int64_t kMaxUnwrittenSteps = std::tuple_size_v<RecentSteps> - 2 * kSharedSyncSteps;

}  // namespace

StepRecorder::StepRecorder(RunLog log, bool shares_directory, int64_t last_step,
                           Heartbeat& heartbeat, AgentClient& agent)
    : log_(std::move(log)),
      sync_steps_(shares_directory ? kSharedSyncSteps : kLoneSyncSteps),
      heartbeat_(heartbeat),
      agent_(agent),
      progress_(last_step, [&heartbeat] {
        return TrainingProgress::StepUnderWay{heartbeat.step, heartbeat.fraction_done};
      }) {}

void StepRecorder::record(const StepMetrics& metrics) {
  log_.add_step(metrics);
  try {
    if (metrics.step % sync_steps_ == 0) log_.sync_metrics();
  } catch (const StorageFault&) {  // NOLINT(bugprone-empty-catch): the log keeps the lines
  }
  report(log_.problem(), false);
  progress_.add(metrics);
}

bool StepRecorder::is_too_far_behind() const {
  return !problem_.empty() &&
         heartbeat_.waiting([&] { return log_.waiting_steps(); }) >= kMaxUnwrittenSteps;
}

bool StepRecorder::flush(int64_t step) {
  const bool are_written = log_.flush();
  const std::string problem = log_.problem();
  report(problem.empty() ? "" : fmt::format("{}. Training waits at step {}", problem, step), true);
  return are_written;
}

void StepRecorder::report(const std::string& problem, bool warns) {
  if (problem_ == problem) return;
  problem_ = problem;
  if (warns && !problem.empty()) note("warning: {}", problem);
  agent_.report_outage(Outage::logs, problem);
}

}  // namespace grappe
