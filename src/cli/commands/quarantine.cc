// `grappe quarantine`: list a run's faulty devices, or clear them.
#include <optional>
#include <string>
#include <vector>

#include "cli/command_line.h"
#include "cli/display.h"
#include "cli/find_run.h"
#include "cli/run_options.h"
#include "health/quarantine.h"
#include "io/console.h"

namespace grappe::cli {
namespace {

struct QuarantineArguments {
  RunDirArguments run;
  bool json = false;
  std::optional<std::string> clear;
};

void add_quarantine_options(CLI::App& command, QuarantineArguments& arguments) {
  add_run_dir(command, arguments.run);
  command.add_flag("--json", arguments.json, "Print it as JSON");
  add_text(command, "--clear", arguments.clear, "WHICH", "HOST:DEVICE, HOST, a GPU's UUID, or all");
}

ExitCode quarantine(const QuarantineArguments& arguments) {
  const Quarantine folder(require_run(arguments.run).path());
  std::vector<FaultyDevice> remaining;
  Json listed = Json::array();
  bool has_cleared = false;
  for (const FaultyDevice& device : folder.list()) {
    const std::string name = device.host + ":" + device.device;
    const std::optional<std::string>& wanted = arguments.clear;
    if (wanted == "all" || wanted == device.host || wanted == name || wanted == device.key()) {
      folder.clear(device);
      note("{} is cleared", printable(name));
      has_cleared = true;
    } else {
      remaining.push_back(device);
      listed.push_back(to_json(device));
    }
  }
  if (arguments.clear && arguments.clear != "all" && !has_cleared) {
    reject("{} is not quarantined, as a HOST:DEVICE, a HOST or a UUID. {}", *arguments.clear,
           remaining.empty() ? "No device is"
                             : "These are:\n" + printable(quarantine_text(remaining)));
  }
  if (remaining.empty() && !arguments.json) note("no device is quarantined");
  write_result(arguments.json ? to_text(listed) + "\n" : printable(quarantine_text(remaining)));
  return ExitCode::done;
}

}  // namespace

void add_quarantine(CommandLine& line) {
  line.add({.name = "quarantine",
            .summary = "List a run's faulty devices, or clear them",
            .example = "runs/demo --clear node7:gpu3"},
           add_quarantine_options, quarantine);
}

}  // namespace grappe::cli
