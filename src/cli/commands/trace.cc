// `grappe trace`: trace one step of a live run on all ranks, for Perfetto.
#include <cstdint>
#include <optional>

#include "base/text.h"
#include "cli/command_line.h"
#include "cli/find_run.h"
#include "cli/live_run.h"
#include "cli/run_options.h"
#include "io/console.h"

namespace grappe::cli {
namespace {

struct TraceArguments {
  RunDirArguments run;
  std::optional<int64_t> step;
};

void add_trace_options(CLI::App& command, TraceArguments& arguments) {
  add_run_dir(command, arguments.run);
  add_number(command, "--step", arguments.step, INT64_MAX,
             "A step that is still to come (default: the next)");
}

ExitCode trace(const TraceArguments& arguments) {
  const RunDirectory run = require_run(arguments.run);
  RunStatus status = require_live(run);
  const int64_t wanted = arguments.step.value_or(0);
  const int64_t done = status.step;
  if (arguments.step && (wanted <= done || wanted > status.steps.value_or(INT64_MAX))) {
    reject(
        "the run is at step {} of {}, so step {} is not to come. Leave --step out to take the next",
        done, to_text(status.steps), wanted);
  }
  StatusLine line;
  const std::optional<int64_t> step = ControlFolder(run).ask_for_trace(wanted, [&] {
    status = confirm_status(run);
    if (line.due()) line.show(fmt::format("waiting: the run is at step {}", to_text(status.step)));
    return status.is_live();
  });
  if (!step) fail("no step was traced: the run {}", condition_of(status));
  if (!run.trace_file(*step).exists())
    fail("the trace could not be written. The run's own output says why");
  if (arguments.step && *step != wanted)
    note("step {} had already begun, so step {} was traced", wanted, *step);
  write_result(run.trace_file(*step).string() + "\n");
  return ExitCode::done;
}

}  // namespace

void add_trace(CommandLine& line) {
  line.add({.name = "trace",
            .summary = "Trace one step of a live run on all ranks, for Perfetto",
            .example = "runs/demo --step 1200"},
           add_trace_options, trace);
}

}  // namespace grappe::cli
