// An option's help group also records which scheduler it is valid for.
#include "cli/launch_options.h"

#include "cli/store_option.h"
#include "runtime/hardware.h"

namespace grappe::cli {
namespace {

constexpr const char* kEitherGroup = "For either scheduler";
constexpr const char* kSlurmGroup = "For Slurm";
constexpr const char* kK8sGroup = "For Kubernetes";

}  // namespace

void add_scheduler_choice(CLI::App& command, const std::string& name, LaunchArguments& arguments,
                          const std::string& help) {
  add_choice<Scheduler>(command, name, arguments.scheduler,
                        {{"slurm", Scheduler::slurm}, {"k8s", Scheduler::k8s}}, help);
}

void add_launch_options(CLI::App& command, LaunchArguments& arguments) {
  arguments.command = &command;
  Submission& submission = arguments.submission;
  const auto add = [&](const char* name, std::string& value, const char* type, const char* help) {
    command.add_option(name, value, help)->type_name(type);
  };
  command.add_option("RUN.toml", submission.file, "The run file")->required()->type_name("");
  add_overrides(command, submission.overrides);
  add_number(command, "--workers", submission.workers, kMaxLocalWorkers,
             "Workers on each node (in a local sweep, of each trial)");

  command.option_defaults()->group(kEitherGroup);
  add("--nodes", arguments.nodes, "N|MIN:MAX", "Nodes; with a range, as many as are idle");
  add_number(command, "--gpus", submission.gpus, kMaxLocalWorkers, "GPUs of each node");
  add_number(command, "--cpus", submission.cpus, 4096, "Processors of each node");
  add("--memory", submission.memory, "SIZE", "Memory of each node, as the scheduler spells it");
  command
      .add_option("--grace", submission.grace_s,
                  "Seconds that a step and a save may take (default: 300)")
      ->transform(whole_number(1, 65'535))
      ->type_name("S");
  add("--image", submission.image, "IMAGE",
      "With grappe on its PATH. Slurm runs it with Apptainer");
  add_store(command, arguments.store);

  command.option_defaults()->group(kSlurmGroup);
  add("--partition", submission.partition, "NAME", "As for sbatch");
  add("--account", submission.account, "NAME", "As for sbatch");
  add("--qos", submission.qos, "NAME", "As for sbatch");
  add("--time", submission.time, "TIME",
      "As for sbatch. At its end the job saves, and is queued again");
  add("--extra-partition", submission.extra_partition, "NAME",
      "The partition of the nodes above MIN (default: --partition)");
  add("--extra-qos", submission.extra_qos, "NAME",
      "The QOS of the nodes above MIN (default: --qos)");
  add_repeated(command, "--option", submission.options, "--NAME=VALUE", "One more for sbatch");

  command.option_defaults()->group(kK8sGroup);
  add("--volume", submission.volume, "CLAIM[:PATH]",
      "The shared volume, and where pods have it (default: the run file's folder)");
  add("--namespace", submission.name_space, "NAME", "The default is kubectl's");
  add("--priority-class", submission.priority_class, "NAME", "The priority class of all pods");
  add("--queue", submission.queue, "NAME", "Kueue's local queue");
  add("--etcd-image", submission.etcd_image, "IMAGE", "The image of the run's own etcd");
  add("--pod-patch", submission.pod_patch, "FILE", "A strategic merge patch for the workers' pods");
  add_number(command, "--user", submission.user, INT32_MAX,
             "The pods' user id (default: yours, or 1000 for root)");
}

Submission LaunchArguments::to_submission() const {
  for (const CLI::Option* option : command->get_options()) {
    const std::string& group = option->get_group();
    if (option->count() == 0) continue;
    const bool needs_slurm = group == kSlurmGroup && scheduler != Scheduler::slurm;
    const bool needs_k8s = group == kK8sGroup && scheduler != Scheduler::k8s;
    const bool needs_either = group == kEitherGroup && !scheduler;
    if (needs_slurm || needs_k8s || needs_either) {
      reject("{} is {}{}", option->get_name(), "f" + group.substr(1),
             scheduler ? " only" : ". Add --on");
    }
  }
  Submission complete = submission;
  complete.scheduler = scheduler.value_or(Scheduler::slurm);
  complete.overrides = with_store(submission.overrides, store);
  complete.set_nodes(nodes);
  return complete;
}

}  // namespace grappe::cli
