#include "cli/commands.h"
#include "cli/store_option.h"
#include "cluster/supervisor/machine.h"
#include "config/run_file.h"
#include "dashboard/page_server.h"

namespace grappe::cli {

ExitCode train(const RunArguments& arguments) {
  const RunConfig config = load_run_file(
      arguments.file, with_store(arguments.overrides, arguments.store), arguments.folder);
  check_listen_address(config.observe.listen);
  const auto open_dashboard = [&](const RunDirectory& directory, const std::string& agent_address) {
    return std::make_unique<PageServer>(config, directory, agent_address);
  };
  return run_machine(config, arguments.workers, open_dashboard);
}

}  // namespace grappe::cli
