// `grappe power`: change a live run's power budget.
#include <string>

#include "base/text.h"
#include "cli/command_line.h"
#include "cli/find_run.h"
#include "cli/live_run.h"
#include "cli/run_options.h"
#include "io/console.h"

namespace grappe::cli {
namespace {

struct PowerArguments {
  RunDirArguments run;
  std::string budget;
};

void add_power_options(CLI::App& command, PowerArguments& arguments) {
  add_run_dir(command, arguments.run);
  command.add_option("WATTS", arguments.budget, "For all of the run's devices together, or none")
      ->required()
      ->type_name("");
}

ExitCode power(const PowerArguments& arguments) {
  const std::string& text = arguments.budget;
  const double budget_w = parse_number(text).value_or(0);
  if (text != "none" && budget_w <= 0)
    reject("the budget must be a number of watts above 0, or none, and not {}", text);
  const RunDirectory run = require_run(arguments.run);
  require_live(run);
  const RunStatus status = ask_until(
      run, {.kind = OwnerRequest::Kind::power, .budget_w = budget_w}, [&](const RunStatus& now) {
        return now.state != RunState::starting && now.power_budget_w.value_or(0) == budget_w;
      });
  if (!status.is_live()) fail("the run ended first: it {}", condition_of(status));
  note("the run has {}", budget_w > 0 ? fmt::format("a budget of {} W", budget_w) : "no budget");
  return ExitCode::done;
}

}  // namespace

void add_power(CommandLine& line) {
  line.add(
      {.name = "power", .summary = "Change a live run's power budget", .example = "runs/demo 5600"},
      add_power_options, power);
}

}  // namespace grappe::cli
