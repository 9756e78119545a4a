// `grappe status`: show a run's state, workers and goodput.
#include <unistd.h>

#include <thread>
#include <vector>

#include "cli/command_line.h"
#include "cli/find_run.h"
#include "cli/run_options.h"
#include "cli/status_text.h"
#include "cli/trends.h"
#include "io/console.h"

namespace grappe::cli {
namespace {

struct StatusArguments {
  RunDirArguments run;
  bool json = false;
  bool watch = false;
};

void add_status_options(CLI::App& command, StatusArguments& arguments) {
  add_run_dir(command, arguments.run);
  command.add_flag("--json", arguments.json, "Print it as JSON");
  command.add_flag("--watch", arguments.watch, "Print it every second, until the run ends");
}

constexpr size_t kWatchedRows = 16;

ExitCode status(const StatusArguments& arguments) {
  const RunDirectory run = require_run(arguments.run);
  const bool redraws = arguments.watch && !arguments.json && ::isatty(STDOUT_FILENO) == 1;
  History history(run.metrics_file());
  EventDigest events(run.events_file());
  while (true) {
    const RunStatus status = status_with_jobs(run, &history);
    const std::vector<SubmittedJob> jobs = jobs_of(run);
    events.refresh();
    if (arguments.json) {
      Json json = status;
      json["jobs"] = jobs;
      json["eval"] = events.last_evaluation();
      write_result(to_text(json) + "\n");
    } else if (arguments.watch) {
      write_result((redraws ? "\x1b[H\x1b[2J" : "") +
                   status_text(status, events.last_evaluation(), jobs, trends_text(history, events),
                               kWatchedRows));
    } else {
      write_result(status_text(status, events.last_evaluation(), jobs, "", SIZE_MAX));
    }
    if (!arguments.watch || !status.is_live()) return ExitCode::done;
    if (!redraws && !arguments.json) write_result("\n");
    std::this_thread::sleep_for(std::chrono::seconds(status.state == RunState::queued ? 5 : 1));
  }
}

}  // namespace

void add_status(CommandLine& line) {
  line.add({.name = "status",
            .summary = "Show a run's state, workers and goodput",
            .example = "runs/demo --watch"},
           add_status_options, status);
}

}  // namespace grappe::cli
