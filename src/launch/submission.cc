// Checks on the submitting machine that the nodes requested can hold the run.
#include "launch/submission.h"

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/text.h"
#include "config/run_file.h"
#include "resolve/resolved_run.h"

namespace grappe {
namespace {

void check_size(const Submission& submission, const RunConfig& config) {
  const int workers = submission.max_nodes * submission.workers_per_machine();
  if (suitable_workers(config, workers) >= config.cluster.min_workers) return;
  reject(
      "{} can run {}, and the run needs a multiple of {} for [parallel], and at least {} for "
      "cluster.min_workers. Raise --nodes, --gpus or --workers, or lower those",
      count_of(submission.max_nodes, "node"), count_of(workers, "worker"),
      config.parallel.worker_unit(), config.cluster.min_workers);
}

// Slurm's --mem is in megabytes, or has the suffix K, M, G or T. GPU runs are not checked, since a
// GPU's memory is known only on its node.
void check_memory(const Submission& submission, const RunConfig& config, const Workload& work) {
  if (submission.memory.empty() || submission.gpus) return;
  const size_t unit = std::string_view("kmgt").find(to_lower(submission.memory).back());
  const bool has_unit = unit != std::string::npos;
  const int64_t count =
      parse_integer(submission.memory.substr(0, submission.memory.size() - (has_unit ? 1 : 0)))
          .value_or(0);
  if (count <= 0) return;
  const int unit_bits = has_unit ? 10 * static_cast<int>(unit + 1) : 20;
  const double bytes = std::ldexp(static_cast<double>(count) * submission.max_nodes, unit_bits);
  const int workers =
      suitable_workers(config, submission.max_nodes * submission.workers_per_machine());
  // The nodes' processors may differ from this one.
  const auto backend = make_cpu_backend(1, cpu::Bf16Instructions::none);
  try {
    choose_layout(work, layout_constraints(config, workers),
                  plan_target(*backend, {std::llround(std::min(bytes, 1e18)), INT64_MAX},
                              submission.workers_per_machine()));
  } catch (const InputError& error) {
    reject("{} with --memory {} cannot hold the run: {}", count_of(submission.max_nodes, "node"),
           submission.memory, error.what());
  }
}

}  // namespace

int suitable_workers(const RunConfig& config, int limit) {
  limit = std::min(limit, config.cluster.max_workers.value_or(limit));
  return static_cast<int>(limit - limit % config.parallel.worker_unit());
}

std::string name_of(Scheduler scheduler) { return scheduler == Scheduler::slurm ? "slurm" : "k8s"; }

Command set_options(std::span<const std::string> settings) {
  Command words;
  for (const std::string& setting : settings) words.push_back("--set=" + setting);
  return words;
}

void Submission::set_nodes(const std::string& text) {
  constexpr int64_t kMaxNodes = 100'000;
  const size_t colon = text.find(':');
  const int64_t min = parse_integer(text.substr(0, colon)).value_or(0);
  const int64_t max = parse_integer(text.substr(colon + 1)).value_or(0);
  if (min < 1 || max < min || max > kMaxNodes)
    reject("--nodes {} is neither N nor MIN:MAX, from 1 to {} and in that order", text, kMaxNodes);
  min_nodes = static_cast<int>(min);
  max_nodes = static_cast<int>(max);
}

Command Submission::train_options() const {
  Command words;
  if (folder) words.push_back("--relative-to=" + *folder);
  if (workers) words.push_back(fmt::format("--workers={}", *workers));
  return words + set_options(overrides);
}

RunConfig Submission::load() const {
  RunConfig config = load_run_file(std::filesystem::absolute(file), overrides, folder);
  config.run.dir = (absolute_location(config.run.dir) / "").parent_path();
  return config;
}

RunConfig Submission::settle() {
  if (gpus && !load().run.device) overrides.emplace_back("run.device=cuda");
  RunConfig config = load();
  if (gpus && workers > gpus) reject("--workers is above --gpus, and each needs a GPU of its own");
  if (min_nodes == max_nodes && !(extra_partition + extra_qos).empty())
    reject("--extra-partition and --extra-qos need --nodes MIN:MAX");
  // With a store of the user's own, machines from outside this job may join.
  const bool has_all_nodes = config.cluster.store.endpoints.empty();
  if (has_all_nodes) check_size(*this, config);
  // A pod's files may be on a volume that this machine does not have.
  if (scheduler != Scheduler::slurm) return config;
  const RunResolver inputs(config);
  check_ahead(inputs);
  if (has_all_nodes) check_memory(*this, config, inputs.workload());
  return config;
}

}  // namespace grappe
