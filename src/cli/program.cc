#include "base/console.h"
#include "cli/commands.h"
#include "cluster/hardware.h"
#include "config/run_file.h"
#include "train/training_run.h"

namespace grappe::cli {

ExitCode print_program(const RunArguments& arguments, int rank) {
  const RunConfig config = load_run_file(arguments.file, arguments.overrides);
  const Hardware hardware = choose_hardware(config.run, arguments.workers);
  if (rank >= hardware.workers) reject("--rank {} needs --workers {} or more", rank, rank + 1);
  TrainingInputs inputs(config);
  if (!inputs.is_shape_decided()) inputs.decide_quickly();
  const Workload work = inputs.workload();
  const Site site = site_of(*hardware.backend, memory_limits(), hardware.workers);
  const Layout layout =
      choose_layout(work, wishes_at_next_start(config, hardware.workers), site).layout;
  const RankPlan plan = plan_rank(work, layout, rank);
  write_result(fmt::format("# rank {} of {}: {}\n", rank, hardware.workers, layout.describe()));
  write_result(to_text(plan.programs.at(Routine::train)));
  if (layout.apart)
    write_result("# when the replicas meet\n" + to_text(plan.programs.at(Routine::meet)));
  return ExitCode::done;
}

}  // namespace grappe::cli
