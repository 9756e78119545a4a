// Each option is in the group of the scheduler that it is for.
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
  Submission& s = arguments.submission;
  const auto add = [&](const char* name, std::string& value, const char* type, const char* help) {
    command.add_option(name, value, help)->type_name(type);
  };
  command.add_option("RUN.toml", s.file, "The run file")->required()->type_name("");
  add_overrides(command, s.overrides);
  add_number(command, "--workers", s.workers, kMaxLocalWorkers,
             "Workers on each node, or of each local trial");

  command.option_defaults()->group(kEitherGroup);
  add("--nodes", arguments.nodes, "N|MIN:MAX", "Nodes; with a range, as many as are idle");
  add_number(command, "--gpus", s.gpus, kMaxLocalWorkers, "GPUs of each node");
  add_number(command, "--cpus", s.cpus, 4096, "Processors of each node");
  add("--memory", s.memory, "SIZE", "Memory of each node, as the scheduler spells it");
  command
      .add_option("--grace", s.grace_s, "Seconds that a step and a save may take (default: 300)")
      ->transform(whole_number(1, 65'535))
      ->type_name("S");
  add("--image", s.image, "IMAGE", "With grappe on its PATH. Slurm runs it with Apptainer");
  add_store(command, arguments.store);

  command.option_defaults()->group(kSlurmGroup);
  add("--partition", s.partition, "NAME", "As for sbatch");
  add("--account", s.account, "NAME", "As for sbatch");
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

Submission LaunchArguments::to_submission() const {
  for (const CLI::Option* option : command->get_options()) {
    const std::string& group = option->get_group();
    if (option->count() == 0) continue;
    if ((group == kSlurmGroup && scheduler != Scheduler::slurm) ||
        (group == kK8sGroup && scheduler != Scheduler::k8s) ||
        (group == kEitherGroup && !scheduler)) {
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
