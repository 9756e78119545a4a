// `grappe sweep`: try many settings, and stop the poor ones early.
#include <memory>
#include <optional>
#include <string>

#include "base/text.h"
#include "cli/command_line.h"
#include "cli/display.h"
#include "cli/launch_options.h"
#include "cli/run_options.h"
#include "config/run_file.h"
#include "io/console.h"
#include "io/location.h"
#include "launch/sweep/results.h"

namespace grappe::cli {
namespace {

struct SweepArguments {
  LaunchArguments launch;
  sweep::Space space;
  int halving = 2;
  std::optional<int> parallel;
  std::string folder;
  bool csv = false;
};

void add_sweep_options(CLI::App& command, SweepArguments& arguments) {
  add_repeated(command, "--grid", arguments.space.grid, "KEY=A,B", "Try each of the values");
  add_repeated(command, "--random", arguments.space.random, "KEY=RANGE",
               "Draw from LOW:HIGH, log:LOW:HIGH or A,B");
  command
      .add_option("--trials", arguments.space.draws,
                  "Draws, for each point of the grid (default: 8)")
      ->transform(whole_number(1, grappe::sweep::kMaxTrials))
      ->needs("--random")
      ->type_name("N");
  command.add_option("--seed", arguments.space.seed, "The seed of the random draws (default: 0)")
      ->transform(whole_number(0, INT64_MAX))
      ->type_name("N");
  command
      .add_option("--halving", arguments.halving,
                  "Each round keeps one in N; 1 runs all in full (default: 2)")
      ->transform(whole_number(1, 100))
      ->type_name("N");
  add_number(command, "--parallel", arguments.parallel, 10'000, "Trials at a time");
  command.add_option("--dir", arguments.folder, "The sweep's folder (default: run.dir and -sweep)")
      ->type_name("PATH");
  command.add_flag("--csv", arguments.csv, "Print the ranking as CSV");
  add_scheduler_choice(command, "--on", arguments.launch,
                       "Submit each trial (default: run it here)");
  add_launch_options(command, arguments.launch);
}

ExitCode run_sweep(const SweepArguments& arguments) {
  const Submission submission = arguments.launch.to_submission();
  const bool is_scheduled = arguments.launch.scheduler.has_value();
  const auto first = sweep::trials_of(arguments.space).front();
  const RunConfig config = load_run_file(submission.file, submission.overrides + first);
  if (is_in_bucket(arguments.folder.empty() ? config.run.dir : Path(arguments.folder)))
    reject(
        "a sweep cannot be kept in a bucket. Give a folder with --dir; its data and model can be "
        "in one");
  reject_url(arguments.folder);
  Path folder = arguments.folder;
  if (arguments.folder.empty()) {
    folder = (config.run.dir / "").parent_path();  // without a trailing slash
    folder += "-sweep";
  }
  const std::unique_ptr<sweep::Runner> runner =
      is_scheduled ? sweep::make_scheduler_runner(submission, arguments.parallel)
                   : sweep::make_local_runner(submission, config, arguments.parallel);
  sweep::Sweep search(submission, arguments.space, arguments.halving, folder);
  const sweep::SuccessiveHalving& halving = search.halving();
  note("sweep: {} in {}, in {}", count_of(std::ssize(halving.trials()), "trial"),
       count_of(halving.rounds(), "round"), folder.string());
  const bool is_over = search.run(*runner);

  const sweep::Results results = sweep::results_of(search);
  write_file_atomically(folder / "results.csv", sweep::as_csv(results));
  write_result(arguments.csv ? sweep::as_csv(results) : printable(sweep::as_table(results)));
  if (!is_over) {
    note("stopped{}. The same command resumes", is_scheduled ? ", and the jobs go on" : "");
    return ExitCode::stopped;
  }
  const sweep::Trial& best = halving.trials()[halving.ranking().front()];
  if (std::ssize(best.losses) < halving.rounds()) fail("no trial has finished");
  return ExitCode::done;
}

}  // namespace

void add_sweep(CommandLine& line) {
  line.add({.name = "sweep",
            .summary = "Try many settings, and stop the poor ones early",
            .example = "run.toml --grid optimizer.lr=1e-3,3e-3 --grid train.batch=16,32"},
           add_sweep_options, run_sweep);
}

}  // namespace grappe::cli
