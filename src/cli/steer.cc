#include <algorithm>
#include <cmath>
#include <thread>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/find_run.h"
#include "cluster/control/control_folder.h"
#include "cluster/control/status.h"
#include "io/console.h"
#include "launch/k8s/kubectl.h"

namespace grappe::cli {
namespace {

// "is training", "has failed: WHY".
std::string condition_of(const Json& status) {
  const std::string state = status["state"];
  const std::string reason = (status["outages"].empty() ? status : status["outages"][0])["reason"];
  const char* verb = state == "interrupted" ? "was" : is_live(status) ? "is" : "has";
  return fmt::format("{} {}{}", verb, state, reason.empty() ? "" : ": " + reason);
}

Json require_live(const RunDirectory& run) {
  Json status = confirm_status(run);
  if (!is_live(status)) {
    if (status_with_jobs(run)["state"] == "queued")
      reject("{} is not live yet: its job is queued", run.path().string());
    reject("{} is not live: it {}. `grappe train` resumes it{}", run.path().string(),
           condition_of(status),
           status["state"] == "finished" ? ", once train.steps is raised" : "");
  }
  return status;
}

// Returns the status at which `is_done` held, or the run ended.
Json ask_until(const RunDirectory& run, const OwnerRequest& request,
               const std::function<bool(const Json&)>& is_done) {
  Json status;
  StatusLine line;
  ControlFolder(run).ask(request, [&] {
    // A directory that is away for a moment must not pass for the run's end.
    if (!run.exists() || try_read_status(run).is_null()) return false;
    status = confirm_status(run);
    if (line.due()) line.show(fmt::format("waiting: the run {}", condition_of(status)));
    return !is_live(status) || is_done(status);
  });
  if (status["state"] == "failed" || status["state"] == "interrupted")
    fail("the run ended first: it {}", condition_of(status));
  return status;
}

std::vector<std::string> hosts_in(const Json& status) {
  std::vector<std::string> hosts;
  for (const Json& machine : status["machines"]) hosts.push_back(machine["host"]);
  return hosts;
}

// Pods that are too many get SIGTERM, and leave as drained ones do.
void scale_job(const RunDirectory& run, const JobRecord& job, int workers) {
  const auto pods = static_cast<int>(ceil_div(workers, job.workers_per_machine));
  if (pods < job.min_nodes)
    reject("the run cannot have fewer than the {} that it was submitted with",
           count_of(job.min_nodes, "pod"));
  k8s::scale(job, pods);
  StatusLine line;
  for (Json status = confirm_status(run); is_live(status) && std::ssize(status["machines"]) != pods;
       status = confirm_status(run)) {
    if (line.due())
      line.show(fmt::format("waiting: the run has {} of {} pods", status["machines"].size(), pods));
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

}  // namespace

ExitCode trace(const SteerArguments& arguments) {
  const RunDirectory run = require_run(arguments.run_dir, arguments.overrides);
  Json status = require_live(run);
  const int64_t wanted = arguments.step.value_or(0);
  const int64_t done = status["step"];
  if (arguments.step &&
      (wanted <= done || wanted > member_or<int64_t>(status, "steps", INT64_MAX))) {
    reject(
        "the run is at step {} of {}, so step {} is not to come. Leave --step out to take the next",
        done, to_text(status["steps"]), wanted);
  }
  StatusLine line;
  const std::optional<int64_t> step = ControlFolder(run).ask_for_trace(wanted, [&] {
    status = confirm_status(run);
    if (line.due())
      line.show(fmt::format("waiting: the run is at step {}", to_text(status["step"])));
    return is_live(status);
  });
  if (!step) fail("no step was traced: the run {}", condition_of(status));
  if (!std::filesystem::exists(run.trace_file(*step)))
    fail("the trace could not be written. The run's own output says why");
  if (arguments.step && *step != wanted)
    note("step {} had already begun, so step {} was traced", wanted, *step);
  write_result(run.trace_file(*step).string() + "\n");
  return ExitCode::done;
}

ExitCode resize(const SteerArguments& arguments) {
  const RunDirectory run = require_run(arguments.run_dir, arguments.overrides);
  require_live(run);
  const int workers = arguments.workers.value();
  if (const auto job = JobRecord::read(run);
      job && !job->scalable_job.empty() && state_of(*job, run) == JobState::active)
    scale_job(run, *job, workers);
  // The wish must be known to the run even where it has that size now.
  const Json status = ask_until(run, {OwnerRequest::Kind::resize, workers}, [&](const Json& now) {
    return now["state"] == "training" && now["wanted_workers"] == workers &&
           std::ssize(now["workers"]) == workers;
  });
  if (!is_live(status)) fail("the run ended first: it {}", condition_of(status));
  note("the run goes on with {}: {}", count_of(workers, "worker"),
       status["layout"].get<std::string>());
  return ExitCode::done;
}

ExitCode drain(const SteerArguments& arguments) {
  const RunDirectory run = require_run(arguments.run_dir, arguments.overrides);
  const std::vector<std::string> hosts = hosts_in(require_live(run));
  if (std::ranges::count(hosts, arguments.host) == 0) {
    reject("{} is no machine of this run. {}", arguments.host,
           hosts.empty() ? "It is still starting" : "It has: " + join(hosts, ", "));
  }
  const Json status =
      ask_until(run, {OwnerRequest::Kind::drain, 0, arguments.host}, [&](const Json& now) {
        return (now["state"] == "training" || now["state"] == "waiting") &&
               std::ranges::count(hosts_in(now), arguments.host) == 0;
      });
  note("{} has left, and the run {}", arguments.host, condition_of(status));
  return ExitCode::done;
}

ExitCode power(const SteerArguments& arguments) {
  const std::string& text = arguments.budget;
  const double budget_w = parse_number(text).value_or(0);
  if (text != "none" && budget_w <= 0)
    reject("the budget must be a number of watts above 0, or none, and not {}", text);
  const RunDirectory run = require_run(arguments.run_dir, arguments.overrides);
  require_live(run);
  const Json status = ask_until(
      run, {.kind = OwnerRequest::Kind::power, .budget_w = budget_w}, [&](const Json& now) {
        return now["state"] != "starting" && member_or(now, "power_budget_w", 0.0) == budget_w;
      });
  if (!is_live(status)) fail("the run ended first: it {}", condition_of(status));
  note("the run has {}", budget_w > 0 ? fmt::format("a budget of {} W", budget_w) : "no budget");
  return ExitCode::done;
}

ExitCode stop(const SteerArguments& arguments) {
  const RunDirectory run = require_run(arguments.run_dir, arguments.overrides);
  const std::optional<JobRecord> job = JobRecord::read(run);
  if (job) set_stopped_by_owner(run);
  Json status = confirm_status(run);
  if (is_live(status))
    status = ask_until(run, {OwnerRequest::Kind::stop}, [](const Json& /*now*/) { return false; });
  if (const JobState state = job ? state_of(*job, run) : JobState::gone;
      state == JobState::active) {
    cancel(*job, run);
    note("the job {} is cancelled", job->id);
  } else if (state == JobState::unknown) {
    note("warning: the scheduler does not answer from here, so the job {} is left to it", job->id);
  }
  const int64_t step = run.checkpoints().newest_step();
  note("the run {}; {}", condition_of(status),
       step == 0 ? "no step is saved" : fmt::format("step {} is saved", step));
  return ExitCode::done;
}

}  // namespace grappe::cli
