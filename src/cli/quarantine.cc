#include "health/quarantine.h"

#include "cli/commands.h"
#include "cli/display.h"
#include "cli/find_run.h"
#include "io/console.h"

namespace grappe::cli {

ExitCode quarantine(const SteerArguments& arguments) {
  const Quarantine folder(require_run(arguments.run_dir, arguments.overrides).path());
  Json held = Json::array();
  bool has_cleared = false;
  for (const SickDevice& device : folder.list()) {
    const std::string name = device.host + ":" + device.device;
    const std::optional<std::string>& wanted = arguments.clear;
    if (wanted == "all" || wanted == device.host || wanted == name || wanted == device.key()) {
      folder.clear(device);
      note("{} is cleared", printable(name));
      has_cleared = true;
    } else {
      held.push_back(to_json(device));
    }
  }
  if (arguments.clear && arguments.clear != "all" && !has_cleared) {
    reject("{} is not quarantined, as a HOST:DEVICE, a HOST or a UUID. {}", *arguments.clear,
           held.empty() ? "No device is" : "These are:\n" + printable(quarantine_text(held)));
  }
  if (held.empty() && !arguments.json) note("no device is quarantined");
  write_result(arguments.json ? to_text(held) + "\n" : printable(quarantine_text(held)));
  return ExitCode::done;
}

}  // namespace grappe::cli
