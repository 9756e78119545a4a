// Each refusal says how to go on: undo the change, use another directory, or branch.
#include "resolve/resume_checks.h"

#include <string>
#include <vector>

#include "base/hash.h"
#include "base/text.h"
#include "base/version.h"

namespace grappe {

ModelSpec model_spec(const RunResolver& inputs, std::optional<uint64_t> weights_fingerprint) {
  const ModelConfig& model = inputs.model.config;
  ModelSpec spec{.architecture = model.architecture, .lora = inputs.lora()};
  if (inputs.adapter) spec.initial_adapter_hash = to_hex(inputs.adapter->fingerprint);
  if (weights_fingerprint) {
    spec.initial_weights = {.pretrained_hash = to_hex(*weights_fingerprint)};
  } else {
    spec.initial_weights = {.seed = inputs.config.run.seed, .deviation = model.init_deviation};
  }
  return spec;
}

DataSpec data_spec(const RunConfig& config, const DataFingerprint& tokens) {
  return {.tokens = tokens,
          .seq_len = config.data.seq_len,
          .batch = config.train.batch,
          .seed = config.run.seed,
          .shuffle = config.data.shuffle,
          .held_out = config.data.held_out,
          .isolate = config.data.isolate,
          .skips_overlong = config.data.skips_overlong};
}

ExactModeSettings numerics_of(const Layout& layout, const DeviceTraits& device) {
  return {.exact = layout.exact,
          .micro_batch = layout.micro_batch,
          .precision = layout.type == DType::bf16 ? Precision::bf16 : Precision::fp32,
          .tensor = layout.mesh.tensor,
          .context = layout.mesh.context,
          .device = device.model,
          .libraries = device.libraries,
          .build = build_description()};
}

void require_same_model(const RunDirectory& directory, int64_t step, const RunSpec& stored,
                        const ModelSpec& now) {
  const std::vector<std::string> changes = differences(stored.model, now);
  if (changes.empty()) return;
  reject(
      "cannot resume from {} with another model:\n  {}\nUndo the change, or choose another run.dir",
      directory.checkpoint_folder(step).string(), join(changes, "\n  "));
}

void require_same_objective(const RunDirectory& directory, const StoredRun& stored,
                            const ObjectiveSpec& now) {
  const ObjectiveSpec& before = stored.spec->objective;
  const std::string checkpoint = directory.checkpoint_folder(stored.step).string();
  // The reference model is the one that the run began with.
  if (before.dpo_beta.has_value() != now.dpo_beta.has_value()) {
    reject(
        "cannot go on from {}, which was trained {} preference pairs. Export that run, and begin a "
        "new one with the export as model.from, or its adapter as lora.from",
        checkpoint, before.dpo_beta ? "on" : "without");
  }
  if (stored.is_new_branch || before.teacher_hash == now.teacher_hash) return;
  const auto describe = [](const std::string& hash) {
    return hash.empty() ? "absent" : "a model with the hash " + hash;
  };
  reject(
      "cannot resume from {}: distill.teacher was {}, and is now {}. Undo the change, or go on in "
      "a copy that `grappe branch` makes",
      checkpoint, describe(before.teacher_hash), describe(now.teacher_hash));
}

void require_same_optimizer(const RunDirectory& directory, const StoredRun& stored,
                            OptimizerName now) {
  if (stored.spec->optimizer == now) return;
  const std::string checkpoint = directory.checkpoint_folder(stored.step).string();
  if (now == OptimizerName::adamw) {
    reject(
        "cannot go on from {} with AdamW: it was trained with Muon, which keeps no second moment. "
        "Set optimizer.name = \"muon\", or export that run and begin a new one from the export",
        checkpoint);
  }
  if (stored.is_new_branch) return;
  reject(
      "cannot resume from {}: optimizer.name was \"adamw\", and is now \"muon\". Undo the change, "
      "or "
      "go on in a copy that `grappe branch` makes",
      checkpoint);
}

void require_same_data(const RunDirectory& directory, int64_t step, const RunSpec& stored,
                       const DataSpec& now) {
  const std::vector<std::string> changes = differences(stored.data, now);
  if (changes.empty()) return;
  const char* remedy = "Undo the change, or choose another run.dir";
  if (stored.is_migrated && stored.data.tokens != now.tokens) {
    remedy =
        "If the files are as they were, this Grappe has corrected how they are read, which gives "
        "other samples (see CHANGELOG.md)";
  }
  const Path checkpoint = directory.checkpoint_folder(step).path();
  reject(
      "cannot resume from {0} with other data:\n  {1}\n{2}. To go on from these weights and "
      "optimizer state, run `grappe branch {3} {3}-2`, and train with that as run.dir",
      checkpoint.string(), join(changes, "\n  "), remedy,
      checkpoint.parent_path().parent_path().string());
}

void keep_earlier_choices(const ExactModeSettings& numerics, const DeviceTraits& device,
                          LayoutConstraints& constraints) {
  if (numerics.device.empty()) return;  // it has not started
  const bool stays_exact = constraints.exact && numerics.exact;
  const bool moves = numerics.device.starts_with("CPU") != device.model.starts_with("CPU");
  if (!constraints.precision && (stays_exact || !moves)) constraints.precision = numerics.precision;
  if (!stays_exact) return;
  if (!constraints.micro_batch) constraints.micro_batch = numerics.micro_batch;
  const int64_t model_parallel =
      int64_t{numerics.tensor} * constraints.parallel.pipeline.value_or(1);
  if (!constraints.parallel.tensor && constraints.workers % model_parallel == 0)
    constraints.parallel.tensor = numerics.tensor;
  if (!constraints.parallel.context &&
      constraints.workers % (model_parallel * numerics.context) == 0)
    constraints.parallel.context = numerics.context;
}

}  // namespace grappe
