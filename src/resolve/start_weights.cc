// Weights are named by their hashes, so their folders may move.
#include "resolve/start_weights.h"

#include "base/hash.h"
#include "resolve/resume_checks.h"

namespace grappe {
namespace {

// A branch always has a checkpoint, unless that was removed under it.
SharedTensors no_weights() {
  return tensors_from(
      [](const std::string& /*name*/, const Box& /*box*/, std::span<float> /*out*/) {
        reject("the branch's checkpoints are gone. Make it again with `grappe branch`");
      });
}

SharedTensors random_weights(const ModelDescription& model, const InitialWeights& initial) {
  return std::make_shared<RandomTensors>(model.tensors(), initial.seed, initial.deviation);
}

SharedTensors with_teacher(const SharedTensors& student, const SharedTensors& teacher) {
  return tensors_from([=](const std::string& name, const Box& box, std::span<float> out) {
    if (!name.starts_with(kTeacherPrefix)) return student->read(name, box, out);
    teacher->read(name.substr(kTeacherPrefix.size()), box, out);
  });
}

Adapter initial_adapter_of(const RunSpec& spec, const ModelDescription& model,
                           const SharedTensors& base, uint64_t seed,
                           const std::optional<PeftAdapter>& earlier) {
  const LoraSpec& lora = spec.model.lora.value();
  return initial_adapter(base, lora, trained_tensors({.model = model.config, .lora = lora}), seed,
                         earlier ? std::optional(earlier->adapter) : std::nullopt);
}

}  // namespace

StartWeights open_start_weights(RunResolver& inputs, RunSpec& spec) {
  const RunConfig& config = inputs.config;
  const StoredRun& stored = inputs.stored;
  ModelDescription& model = inputs.model;
  const Workload work = inputs.workload();
  // Any other branch has all its weights in its checkpoint, whatever model.from holds.
  const bool needs_model = !stored.is_branch || work.lora || work.dpo_beta;
  std::optional<PretrainedWeights> pretrained;
  if (needs_model && model.folder && !config.model.random_init)
    pretrained = open_pretrained(*model.folder, model.config);

  spec.model =
      model_spec(inputs, pretrained ? std::optional(pretrained->fingerprint) : std::nullopt);
  if (stored.is_branch && !pretrained &&
      (!needs_model || stored.spec->model.initial_weights.pretrained_hash.empty()))
    spec.model.initial_weights = stored.spec->model.initial_weights;
  spec.objective = {.dpo_beta = work.dpo_beta};
  spec.origins = {.model = pretrained ? inputs.location_of(config.model.from) : "",
                  .adapter = inputs.adapter ? inputs.location_of(config.lora->from) : ""};

  SharedTensors weights = no_weights();
  if (needs_model)
    weights = pretrained ? pretrained->source : random_weights(model, spec.model.initial_weights);
  if (work.lora) {
    weights = weights_to_train(
        weights, initial_adapter_of(spec, model, weights, config.run.seed, inputs.adapter));
  }
  if (inputs.teacher) {
    const PretrainedWeights teacher =
        open_pretrained(inputs.teacher->folder.value(), inputs.teacher->config);
    spec.objective.teacher_hash = to_hex(teacher.fingerprint);
    weights = with_teacher(weights, teacher.source);
  }
  if (pretrained) weights = with_concurrency(weights, pretrained->source->concurrency());
  if (stored.exists()) {
    const RunDirectory directory(config.run.dir);
    require_same_objective(directory, stored, spec.objective);
    require_same_optimizer(directory, stored, config.optimizer.name);
    require_same_model(directory, stored.step, *stored.spec, spec.model);
  }
  return {.tensors = weights,
          .untrained = pretrained ? pretrained->untrained : std::vector<FileTensor>()};
}

SharedTensors open_base(const RunSpec& spec, const ModelDescription& model,
                        const std::optional<std::string>& location) {
  const InitialWeights& initial = spec.model.initial_weights;
  if (initial.pretrained_hash.empty()) return random_weights(model, initial);
  const std::string name = location.value_or(spec.origins.model);
  try {
    ModelFolder folder("", name, "config.json");
    const PretrainedWeights base = open_pretrained(folder, model.config);
    if (to_hex(base.fingerprint) == initial.pretrained_hash) return base.source;
    reject("{} has the hash {}", name, to_hex(base.fingerprint));
  } catch (const InputError& error) {
    reject(
        "this needs the model that the run started from, whose hash is {}, but {}. Give its folder "
        "or hub id with --base",
        initial.pretrained_hash, error.what());
  }
}

Adapter open_initial_adapter(const RunSpec& spec, const ModelDescription& model,
                             const SharedTensors& base) {
  std::optional<PeftAdapter> earlier;
  if (Path(spec.origins.adapter).is_absolute() && !std::filesystem::exists(spec.origins.adapter))
    reject("this needs the adapter in the run's lora.from. Put it back at {}",
           spec.origins.adapter);
  if (!spec.origins.adapter.empty()) {
    ModelFolder folder("", spec.origins.adapter, kAdapterConfigFile);
    earlier = open_adapter(folder);
    earlier->reorder_for(model.config);
    if (to_hex(earlier->fingerprint) != spec.model.initial_adapter_hash)
      reject("{} is no longer the adapter that the run started from", spec.origins.adapter);
  }
  return initial_adapter_of(spec, model, base, spec.data.seed, earlier);
}

}  // namespace grappe
