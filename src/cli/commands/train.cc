// `grappe train`: start a run, resume it, or join it.
#include <memory>
#include <optional>
#include <string>

#include "cli/command_line.h"
#include "cli/run_options.h"
#include "cli/store_option.h"
#include "cluster/supervisor/machine.h"
#include "config/run_file.h"
#include "dashboard/page_server.h"
#include "runtime/hardware.h"

namespace grappe::cli {
namespace {

struct TrainArguments {
  RunFileArguments run;
  std::optional<int> workers;
  std::optional<std::string> store;
  std::optional<std::string> folder;
};

void add_train_options(CLI::App& command, TrainArguments& arguments) {
  add_run_file(command, arguments.run);
  add_number(command, "--workers", arguments.workers, kMaxLocalWorkers,
             "Worker processes (default: one for each GPU, or 1)");
  add_store(command, arguments.store);
  add_text(command, "--relative-to", arguments.folder, "FOLDER",
           "Read paths as if the run file lay there");
}

ExitCode train(const TrainArguments& arguments) {
  const RunConfig config = load_run_file(
      arguments.run.file, with_store(arguments.run.overrides, arguments.store), arguments.folder);
  check_listen_address(config.observe.listen);
  const auto open_dashboard = [&](const RunDirectory& directory, const std::string& agent_address) {
    return std::make_unique<PageServer>(config, directory, agent_address);
  };
  return run_machine(config, arguments.workers, open_dashboard);
}

}  // namespace

void add_train(CommandLine& line) {
  line.add({.name = "train",
            .summary = "Start a run, resume it, or join it",
            .example = "run.toml --workers 2 --set train.steps=100"},
           add_train_options, train);
}

}  // namespace grappe::cli
