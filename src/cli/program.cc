#include "cli/commands.h"
#include "config/run_file.h"
#include "io/console.h"
#include "resolve/resolved_run.h"
#include "runtime/hardware.h"

namespace grappe::cli {

ExitCode print_program(const RunArguments& arguments, int rank) {
  const RunConfig config = load_run_file(arguments.file, arguments.overrides);
  const Hardware hardware = choose_hardware(config.run, arguments.workers);
  if (rank >= hardware.workers) reject("--rank {} needs --workers {} or more", rank, rank + 1);
  RunResolver inputs(config);
  if (!inputs.is_shape_decided()) inputs.decide_quickly();
  const Workload work = inputs.workload();
  const PlanTarget target = plan_target(*hardware.backend, memory_limits(), hardware.workers);
  const Layout layout =
      choose_layout(work, constraints_at_next_start(config, hardware.workers), target).layout;
  const RankPlan plan = plan_rank(work, layout, rank);
  write_result(fmt::format("# rank {} of {}: {}\n", rank, hardware.workers, layout.describe()));
  write_result(to_text(plan.programs.at(ProgramKind::train)));
  if (layout.apart)
    write_result("# when the replicas meet\n" + to_text(plan.programs.at(ProgramKind::meet)));
  return ExitCode::done;
}

}  // namespace grappe::cli
