#include "launch/submission.h"

#include "base/error.h"
#include "base/text.h"
#include "config/run_file.h"
#include "train/training_run.h"

namespace grappe {

std::string name_of(Scheduler scheduler) { return scheduler == Scheduler::slurm ? "slurm" : "k8s"; }

Command set_options(std::span<const std::string> settings) {
  Command words;
  for (const std::string& setting : settings) words.push_back("--set=" + setting);
  return words;
}

void Submission::set_nodes(const std::string& text) {
  constexpr int64_t kMaxNodes = 100'000;
  const size_t colon = text.find(':');
  const int64_t least = parse_integer(text.substr(0, colon)).value_or(0);
  const int64_t most = parse_integer(text.substr(colon + 1)).value_or(0);
  if (least < 1 || most < least || most > kMaxNodes)
    reject("--nodes {} is neither N nor MIN:MAX, from 1 to {} and in that order", text, kMaxNodes);
  min_nodes = static_cast<int>(least);
  max_nodes = static_cast<int>(most);
}

Command Submission::train_options() const {
  Command words;
  if (folder) words.push_back("--relative-to=" + *folder);
  if (workers) words.push_back(fmt::format("--workers={}", *workers));
  return words + set_options(overrides);
}

RunConfig Submission::load() const {
  RunConfig config = load_run_file(std::filesystem::absolute(file), overrides, folder);
  config.run.dir = (config.run.dir / "").lexically_normal().parent_path();
  return config;
}

RunConfig Submission::load_and_check() const {
  RunConfig config = load();
  if (gpus && workers > gpus) reject("--workers is above --gpus, and each needs a GPU of its own");
  if (min_nodes == max_nodes && !(extra_partition + extra_qos).empty())
    reject("--extra-partition and --extra-qos need --nodes MIN:MAX");
  // A pod's files may be on a volume that this machine does not have.
  if (scheduler == Scheduler::slurm) check_ahead(TrainingInputs(config));
  return config;
}

}  // namespace grappe
