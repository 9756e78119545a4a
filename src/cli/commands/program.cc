// `grappe program`: print the instructions of one rank's step.
#include <optional>

#include "cli/command_line.h"
#include "cli/run_options.h"
#include "config/run_file.h"
#include "io/console.h"
#include "resolve/resolved_run.h"
#include "runtime/hardware.h"

namespace grappe::cli {
namespace {

struct ProgramArguments {
  RunFileArguments run;
  std::optional<int> workers;
  int rank = 0;
};

void add_program_options(CLI::App& command, ProgramArguments& arguments) {
  add_run_file(command, arguments.run);
  add_number(command, "--workers", arguments.workers, kMaxLocalWorkers,
             "Worker processes (default: one for each GPU, or 1)");
  command.add_option("--rank", arguments.rank, "The rank (default: 0)")
      ->transform(whole_number(0, kMaxLocalWorkers))
      ->type_name("N");
}

ExitCode print_program(const ProgramArguments& arguments) {
  const int rank = arguments.rank;
  const RunConfig config = load_run_file(arguments.run.file, arguments.run.overrides);
  const WorkerSetup hardware = choose_hardware(config.run, arguments.workers);
  if (rank >= hardware.workers) reject("--rank {} needs --workers {} or more", rank, rank + 1);
  RunResolver inputs(config);
  if (!inputs.is_shape_decided()) inputs.decide_quickly();
  const Workload work = inputs.workload();
  const PlanTarget target = plan_target(*hardware.backend, memory_limits(), hardware.workers);
  const Layout layout =
      choose_layout(work, constraints_at_next_start(config, *hardware.backend, hardware.workers),
                    target)
          .layout;
  const RankPlan plan = plan_rank(work, layout, rank);
  write_result(fmt::format("# rank {} of {}: {}\n", rank, hardware.workers, layout.describe()));
  write_result(to_text(plan.programs.at(ProgramKind::train)));
  if (work.has_outer_step())
    write_result("# DiLoCo's outer step\n" + to_text(plan.programs.at(ProgramKind::outer_step)));
  return ExitCode::done;
}

}  // namespace

void add_program(CommandLine& line) {
  line.add({.name = "program",
            .summary = "Print the instructions of one rank's step",
            .example = "run.toml --workers 4 --rank 3 --set parallel.pipeline=2"},
           add_program_options, print_program);
}

}  // namespace grappe::cli
