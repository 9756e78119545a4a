// `grappe drain`: take a machine out of a live run.
#include <algorithm>
#include <string>
#include <vector>

#include "base/text.h"
#include "cli/command_line.h"
#include "cli/find_run.h"
#include "cli/live_run.h"
#include "cli/run_options.h"
#include "io/console.h"

namespace grappe::cli {
namespace {

struct DrainArguments {
  RunDirArguments run;
  std::string host;
};

void add_drain_options(CLI::App& command, DrainArguments& arguments) {
  add_run_dir(command, arguments.run);
  command.add_option("HOST", arguments.host, "As `grappe status` names it")
      ->required()
      ->type_name("");
}

std::vector<std::string> hosts_in(const RunStatus& status) {
  std::vector<std::string> hosts;
  hosts.reserve(status.machines.size());
  for (const MachineStatus& machine : status.machines) hosts.push_back(machine.host);
  return hosts;
}

ExitCode drain(const DrainArguments& arguments) {
  const RunDirectory run = require_run(arguments.run);
  const std::vector<std::string> hosts = hosts_in(require_live(run));
  if (std::ranges::count(hosts, arguments.host) == 0) {
    reject("{} is no machine of this run. {}", arguments.host,
           hosts.empty() ? "It is still starting" : "It has: " + join(hosts, ", "));
  }
  const RunStatus status = ask_until(
      run, {.kind = OwnerRequest::Kind::drain, .host = arguments.host}, [&](const RunStatus& now) {
        return (now.state == RunState::training || now.state == RunState::waiting) &&
               std::ranges::count(hosts_in(now), arguments.host) == 0;
      });
  note("{} has left, and the run {}", arguments.host, condition_of(status));
  return ExitCode::done;
}

}  // namespace

void add_drain(CommandLine& line) {
  line.add({.name = "drain",
            .summary = "Take a machine out of a live run",
            .example = "runs/demo node7"},
           add_drain_options, drain);
}

}  // namespace grappe::cli
