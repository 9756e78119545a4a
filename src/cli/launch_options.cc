#include "cli/launch_options.h"

#include "cli/store_option.h"
#include "runtime/hardware.h"

namespace grappe::cli {
namespace {

constexpr const char* kEitherGroup = "For either scheduler";
constexpr const char* kSlurmGroup = "For Slurm";
constexpr const char* kK8sGroup = "For Kubernetes";

std::map<std::string, Scheduler> schedulers() {
  return {{"slurm", Scheduler::slurm}, {"k8s", Scheduler::k8s}};
}

}  // namespace

void LaunchOptions::add_shared(CLI::App& command) {
  Submission& s = submit_.submission;
  const auto add = [&](const char* name, std::string& value, const char* type, const char* help) {
    command.add_option(name, value, help)->type_name(type);
  };
  command.add_option("RUN.toml", s.file, "The run file")->required()->type_name("");
  add_overrides(command, s.overrides);
  add_number(command, "--workers", s.workers, kMaxLocalWorkers,
             "Workers on each node, or of each local trial");

  command.option_defaults()->group(kEitherGroup);
  add("--nodes", nodes_, "N|MIN:MAX", "Nodes; with a range, as many as are idle");
  add_number(command, "--gpus", s.gpus, kMaxLocalWorkers, "GPUs of each node");
  add_number(command, "--cpus", s.cpus, 4096, "Processors of each node");
  add("--memory", s.memory, "SIZE", "Memory of each node, as the scheduler spells it");
  command
      .add_option("--grace", s.grace_s, "Seconds that a step and a save may take (default: 300)")
      ->transform(whole_number(1, 65'535))
      ->type_name("S");
  add("--image", s.image, "IMAGE", "With grappe on its PATH. Slurm runs it with Apptainer");
  add_store(command, store_);

  command.option_defaults()->group(kSlurmGroup);
  add("--partition", s.partition, "NAME", "As for sbatch");
  add("--account", s.telemetry, "NAME", "As for sbatch");
  add("--qos", s.qos, "NAME", "As for sbatch");
  add("--time", s.time, "TIME", "As for sbatch. At its end the job saves, and is queued again");
  add("--extra-partition", s.extra_partition, "NAME",
      "Of the nodes above MIN (default: --partition)");
  add("--extra-qos", s.extra_qos, "NAME", "Of the nodes above MIN (default: --qos)");
  add_repeated(command, "--option", s.options, "--NAME=VALUE", "One more for sbatch");

  command.option_defaults()->group(kK8sGroup);
  add("--volume", s.volume, "CLAIM[:PATH]",
      "The shared volume, and where pods have it (default: the run file's folder)");
  add("--namespace", s.name_space, "NAME", "The default is kubectl's");
  add("--priority-class", s.priority_class, "NAME", "Of all pods");
  add("--queue", s.queue, "NAME", "Kueue's local queue");
  add("--etcd-image", s.etcd_image, "IMAGE", "For the run's own store");
  add("--pod-patch", s.pod_patch, "FILE", "A strategic merge patch for the workers' pods");
  add_number(command, "--user", s.user, INT32_MAX,
             "The pods' user id (default: yours, or 1000 for root)");
}

void LaunchOptions::add_to_submit(CLI::App& command) {
  add_choice(command, "SCHEDULER", scheduler_, schedulers(), "Which one");
  command.get_option("SCHEDULER")->required();
  command.add_flag("--print", submit_.prints, "Print what would be sent, and send nothing");
  command.add_option("--role", submit_.role)
      ->check(CLI::IsMember({"batch", "node", "extra-batch", "extra-node", "worker", "watcher"}))
      ->group("");
  add_text(command, "--relative-to", submit_.submission.folder, "FOLDER", "");
  command.get_option("--relative-to")->group("");
  add_shared(command);
  command.get_option("--nodes")->required();
}

void LaunchOptions::add_to_sweep(CLI::App& command) {
  add_repeated(command, "--grid", sweep_.space.grid, "KEY=A,B", "Try each of the values");
  add_repeated(command, "--random", sweep_.space.random, "KEY=RANGE",
               "Draw from LOW:HIGH, log:LOW:HIGH or A,B");
  command
      .add_option("--trials", sweep_.space.draws, "Draws, for each point of the grid (default: 8)")
      ->transform(whole_number(1, grappe::sweep::kMaxTrials))
      ->needs("--random")
      ->type_name("N");
  command.add_option("--seed", sweep_.space.seed, "Of the draws (default: 0)")
      ->transform(whole_number(0, INT64_MAX))
      ->type_name("N");
  command
      .add_option("--halving", sweep_.halving,
                  "Each round keeps one in N; 1 runs all in full (default: 2)")
      ->transform(whole_number(1, 100))
      ->type_name("N");
  add_number(command, "--parallel", sweep_.parallel, 10'000, "Trials at a time");
  command.add_option("--dir", sweep_.folder, "The sweep's folder (default: run.dir and -sweep)")
      ->type_name("PATH");
  command.add_flag("--csv", sweep_.csv, "Print the ranking as CSV");
  add_choice(command, "--on", scheduler_, schedulers(), "Submit each trial (default: run it here)");
  add_shared(command);
}

void LaunchOptions::settle(const CLI::App& command) {
  for (const CLI::Option* option : command.get_options()) {
    const std::string& group = option->get_group();
    if (option->count() == 0) continue;
    if ((group == kSlurmGroup && scheduler_ != Scheduler::slurm) ||
        (group == kK8sGroup && scheduler_ != Scheduler::k8s) ||
        (group == kEitherGroup && !scheduler_)) {
      reject("{} is {}{}", option->get_name(), "f" + group.substr(1),
             scheduler_ ? " only" : ". Add --on");
    }
  }
  Submission& submission = submit_.submission;
  submission.scheduler = scheduler_.value_or(Scheduler::slurm);
  submission.overrides = with_store(submission.overrides, store_);
  submission.set_nodes(nodes_);
}

ExitCode LaunchOptions::submit(const CLI::App& command) {
  settle(command);
  return cli::submit(submit_);
}

ExitCode LaunchOptions::sweep(const CLI::App& command) {
  settle(command);
  sweep_.is_scheduled = scheduler_.has_value();
  return run_sweep(submit_.submission, sweep_);
}

}  // namespace grappe::cli
