#include "base/text.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "config/run_file.h"
#include "io/console.h"
#include "launch/sweep/results.h"

namespace grappe::cli {

ExitCode run_sweep(const Submission& each, const SweepArguments& arguments) {
  const auto first = sweep::trials_of(arguments.space).front();
  const RunConfig config = load_run_file(each.file, each.overrides + first);
  reject_url(arguments.folder);
  const Path folder = arguments.folder.empty()
                          ? Path((config.run.dir / "").parent_path()) += "-sweep"
                          : Path(arguments.folder);
  const std::unique_ptr<sweep::Runner> runner =
      arguments.is_scheduled ? sweep::make_scheduler_runner(each, arguments.parallel)
                             : sweep::make_local_runner(each, config, arguments.parallel);
  sweep::Sweep all(each, arguments.space, arguments.halving, folder);
  const sweep::Ledger& ledger = all.ledger();
  note("sweep: {} in {}, in {}", count_of(std::ssize(ledger.trials()), "trial"),
       count_of(ledger.rounds(), "round"), folder.string());
  const bool is_over = all.run(*runner);

  const sweep::Results results = sweep::results_of(all);
  write_file_atomically(folder / "results.csv", sweep::as_csv(results));
  write_result(arguments.csv ? sweep::as_csv(results) : printable(sweep::as_table(results)));
  if (!is_over) {
    note("stopped{}. The same command resumes",
         arguments.is_scheduled ? ", and the jobs go on" : "");
    return ExitCode::stopped;
  }
  const sweep::Trial& best = ledger.trials()[ledger.ranking().front()];
  if (std::ssize(best.losses) < ledger.rounds()) fail("no trial has finished");
  return ExitCode::done;
}

}  // namespace grappe::cli
