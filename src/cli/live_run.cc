// Requests go through the run directory's control/ folder.
#include "cli/live_run.h"

#include "io/console.h"
#include "launch/jobs.h"

namespace grappe::cli {

std::string condition_of(const RunStatus& status) {
  const std::string& reason = status.outages.empty() ? status.reason : status.outages[0].reason;
  const char* verb = status.is_live() ? "is" : "has";
  if (status.state == RunState::interrupted) verb = "was";
  return fmt::format("{} {}{}", verb, name_of(status.state), reason.empty() ? "" : ": " + reason);
}

RunStatus require_live(const RunDirectory& run) {
  RunStatus status = confirm_status(run);
  if (!status.is_live()) {
    if (status_with_jobs(run).state == RunState::queued)
      reject("{} is not live yet: its job is queued", run.path().string());
    reject("{} is not live: it {}. `grappe train` resumes it{}", run.path().string(),
           condition_of(status),
           status.state == RunState::finished ? ", once train.steps is raised" : "");
  }
  return status;
}

RunStatus ask_until(const RunDirectory& run, const OwnerRequest& request,
                    const std::function<bool(const RunStatus&)>& is_done) {
  RunStatus status;
  StatusLine line;
  ControlFolder(run).ask(request, [&] {
    // A directory that is briefly unreachable must not be mistaken for the run's end.
    if (!try_read_status(run) || !run.exists()) return false;
    status = confirm_status(run);
    if (line.due()) line.show(fmt::format("waiting: the run {}", condition_of(status)));
    return !status.is_live() || is_done(status);
  });
  if (status.state == RunState::failed || status.state == RunState::interrupted)
    fail("the run ended first: it {}", condition_of(status));
  return status;
}

}  // namespace grappe::cli
