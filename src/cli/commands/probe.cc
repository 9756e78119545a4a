// `grappe probe`: exit 0 if the agent that writes $GRAPPE_HEARTBEAT is alive.
#include <optional>

#include "cli/command_line.h"
#include "cli/run_options.h"
#include "cluster/supervisor/liveness_file.h"

namespace grappe::cli {
namespace {

struct ProbeArguments {
  int max_age_s = 30;
};

void add_probe_options(CLI::App& command, ProbeArguments& arguments) {
  command
      .add_option("--max-age", arguments.max_age_s,
                  "The greatest age of its heartbeat, in seconds (default: 30)")
      ->transform(whole_number(1, 1'000'000))
      ->type_name("S");
}

ExitCode probe(const ProbeArguments& arguments) {
  if (environment(kLivenessVariable).empty()) reject("{} names no file", kLivenessVariable);
  const std::optional<double> age_s = LivenessFile().age_s();
  if (!age_s) fail("the agent has not started yet");
  if (*age_s > arguments.max_age_s) fail("the agent has been silent for {:.0f} s", *age_s);
  return ExitCode::done;
}

}  // namespace

void add_probe(CommandLine& line) {
  line.add({.name = "probe",
            .summary = "Exit 0 if the agent that writes $GRAPPE_HEARTBEAT is alive",
            .example = "--max-age 60"},
           add_probe_options, probe);
}

}  // namespace grappe::cli
