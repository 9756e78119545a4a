// Runs the quick checks first, and creates the run directory only after all input has passed.
#include "resolve/resolved_run.h"

#include "base/text.h"
#include "io/console.h"
#include "models/config_json.h"
#include "resolve/auto_settings.h"
#include "resolve/balancing.h"
#include "resolve/resume_checks.h"
#include "resolve/start_weights.h"

namespace grappe {
namespace {

void announce_data(const ResolvedRun& run) {
  const RunConfig& config = run.config;
  const Dataset& data = run.data.train;
  const int64_t first = std::max(run.data.order.step, run.spec.phase_start);
  const int64_t steps =
      std::max<int64_t>(0, (config.phases.empty() ? config.train.steps : run.end) - first);
  if (!config.phases.empty()) {
    note("phase {}: steps {} to {}, with {} of {} tokens", run.spec.phase + 1,
         run.spec.phase_start + 1, run.end, count_of(config.train.batch, "sequence"),
         config.data.seq_len);
  }
  const auto batch = static_cast<double>(config.train.batch);
  const double samples = static_cast<double>(steps) * batch;
  note("data: {} tokens; {} of {}: {:.2f} epochs", format_count(static_cast<double>(data.tokens)),
       count_of(steps, "step"),
       data.has_pairs ? count_of(config.train.batch, "pair")
                      : format_count(batch * static_cast<double>(data.seq_len)) + " tokens",
       samples / static_cast<double>(data.samples()));
  if (data.sources.size() == 1) return;
  double total = 0;
  for (const Dataset::Source& source : data.sources) total += source.weight;
  for (const Dataset::Source& source : data.sources) {
    note("data: {:.3g}% from {}, which is {:.2f} epochs", 100 * source.weight / total, source.name,
         samples * source.weight / total / static_cast<double>(source.samples->size()));
  }
}

void announce_frozen_parts(const Workload& work, const RunResolver& inputs) {
  if (work.lora) {
    const LoraSpec& lora = *work.lora;
    note("lora: rank {} and alpha {:g} on {}; {} parameters train{}", lora.rank, lora.alpha,
         lora.targets.size() > 8 ? count_of(std::ssize(lora.targets), "target")
                                 : join(lora.targets, ", "),
         format_count(static_cast<double>(trained_parameter_count(work))),
         lora.added_tokens.empty()
             ? ""
             : ", with the rows of " + count_of(lora.added_tokens.size(), "added token"));
  }
  if (inputs.adapter && inputs.adapter->dropout > 0)
    note("warning: lora.from has lora_dropout = {}, and Grappe trains without dropout",
         inputs.adapter->dropout);
  if (inputs.teacher) {
    note("teacher: {}, {} parameters", inputs.teacher->name,
         format_count(static_cast<double>(inputs.teacher->config.parameter_count())));
  }
}

}  // namespace

RunLog open_log(const RunDirectory& directory, int64_t generation) {
  return {directory.metrics_file(), directory.events_file(),
          [directory, generation] { directory.check_logs(generation); }};
}

ResolvedRun resolve_run(RunResolver& inputs, const std::string& cluster,
                        const std::function<void(std::vector<PhaseWork>)>& check) {
  // Quick checks come first, so that a mistake is reported before any download or tokenizing.
  const RunConfig& config = inputs.config;
  ModelDescription& model = inputs.model;
  const bool was_decided = inputs.is_shape_decided() && config.phases.empty();
  if (was_decided) check(work_of_phases(inputs));
  RunDirectory directory(config.run.dir);
  std::optional<File> lock;
  // A new directory is made only once all input has passed.
  if (directory.exists()) lock.emplace(directory.claim(cluster));
  RunSpec spec;
  StartWeights weights = open_start_weights(inputs, spec);
  const int64_t vocabulary = model.config.vocabulary;
  inputs.load_data();
  const bool has_grown = model.config.vocabulary != vocabulary;
  if (has_grown) weights = open_start_weights(inputs, spec);
  if (has_grown || !was_decided) check(work_of_phases(inputs));
  spec.commits = inputs.pins;
  spec.planned_tokens = inputs.planned_tokens;
  store_decisions(config, spec);

  if (!lock) lock.emplace(directory.claim(cluster));
  const auto shared_lock = std::make_shared<const File>(std::move(*lock));
  const ModelFiles files = model.folder_files(DType::f32);
  const std::string settings = inputs.settings();
  std::vector<ResolvedRun> phases;
  for (const TrainingPhase& phase : inputs.live_phases()) {
    if (!phases.empty()) {
      if (phase.start >= std::max(config.train.last_step(), inputs.stored.step)) break;
      phases.back().end = phase.start;
      spec.earlier_phases.push_back({spec.phase, spec.phase_start, spec.data, spec.order});
    }
    spec.data = data_spec(phase.config, phase.data.train.id());
    spec.order = phase.data.order;
    spec.phase = phase.index;
    spec.phase_start = phase.start;
    phases.push_back({.config = phase.config,
                      .work = inputs.workload(phase),
                      .data = phase.data,
                      .initial_weights = weights.tensors,
                      .untrained = weights.untrained,
                      .spec = spec,
                      .model_files = phases.empty() ? files : ModelFiles(),
                      .evaluation_defaults = inputs.evaluation_defaults(),
                      .settings = settings,
                      .seen_files = phases.empty() ? inputs.seen_files : SeenFiles(directory),
                      .directory = directory,
                      .lock = shared_lock,
                      .end = config.train.last_step()});
  }
  ResolvedRun run = std::move(phases.front());
  run.later_phases.assign(std::move_iterator(phases.begin() + 1), std::move_iterator(phases.end()));
  return run;
}

const ResolvedRun& ResolvedRun::phase_of(int64_t step) const {
  const ResolvedRun* found = this;
  for (const ResolvedRun& phase : later_phases) {
    if (phase.spec.phase_start < step) found = &phase;
  }
  return *found;
}

std::vector<PhaseWork> work_of_phases(const RunResolver& inputs) {
  std::vector<PhaseWork> all;
  for (const TrainingPhase& phase : inputs.live_phases())
    all.push_back({phase.index, phase.start, phase.config, inputs.workload(phase)});
  return all;
}

void check_ahead(const RunResolver& inputs) {
  inputs.check_tokenizer();
  for (const TrainingPhase& phase : inputs.phases)
    in_phase(phase.index, [&] { check_for_any_size(phase.config, inputs.workload(phase)); });
  const StoredRun& stored = inputs.stored;
  if (!stored.exists()) return;
  const RunDirectory directory(inputs.config.run.dir);
  const RunSpec& before = *stored.spec;
  ModelSpec now = model_spec(inputs, std::nullopt);
  now.initial_weights = before.model.initial_weights;
  require_same_model(directory, stored.step, before, now);
  require_same_optimizer(directory, stored, inputs.config.optimizer.name);
  if (stored.is_new_branch || !inputs.config.phases.empty()) return;
  require_same_data(directory, stored.step, before, data_spec(inputs.config, before.data.tokens));
}

void fetch_ahead(RunResolver& inputs) {
  RunSpec unused;
  open_start_weights(inputs, unused);
}

LayoutConstraints constraints_at_next_start(const RunConfig& config, const Backend& backend,
                                            int workers) {
  LayoutConstraints constraints = layout_constraints(config, workers);
  if (const std::optional<Manifest> newest = RunDirectory(config.run.dir).newest_manifest())
    keep_earlier_choices(newest->run.numerics, backend.traits(), constraints);
  return constraints;
}

void announce(const ResolvedRun& run, const RunResolver& inputs) {
  const RunConfig& config = run.config;
  const ModelDescription& model = inputs.model;
  const int64_t parameters = model.config.parameter_count();
  const char* origin = "pretrained";
  if (inputs.stored.is_branch) {
    origin = "a branch";
  } else if (config.model.random_init) {
    origin = "from random weights";
  }
  note("model: {}, {} parameters, {}", model.name, format_count(static_cast<double>(parameters)),
       origin);
  if (const ExpertsSpec* experts = model.config.experts()) {
    note("experts: {} of {} for each token, in {}; {} active parameters; {}",
         experts->router.choices, experts->router.experts,
         count_of(model.config.sparse_layers(), "layer"),
         format_count(static_cast<double>(model.config.active_parameter_count())),
         describe(config.moe));
  } else if (model.config_json.contains("num_experts_per_tok")) {
    note(
        "warning: all layers of this {} are dense. For experts, see first_k_dense_replace, "
        "decoder_sparse_step or mlp_only_layers in its config",
        model.config.family);
  }
  if (!run.untrained.empty())
    note("the text model trains; an export passes on {} unchanged, such as {}",
         count_of(std::ssize(run.untrained), "other tensor"), run.untrained.back().name);
  announce_frozen_parts(run.work, inputs);
  if (const std::string decided = describe_decisions(inputs.were_open, inputs.config);
      !decided.empty())
    note("auto: {}", decided);
  announce_data(run);
  int64_t longest = config.data.seq_len;
  for (const ResolvedRun& phase : run.later_phases) {
    announce_data(phase);
    longest = std::max(longest, phase.config.data.seq_len);
  }
  if (const ExtensionRamp& ramp = config.optimizer.ramp;
      ramp.step > 0 && ramp.step == inputs.stored.step)
    note("the learning rate climbs from {:.2e} to that of the new schedule", ramp.rate);
  for (const int64_t step : config.observe.trace_steps) {
    if (step > config.train.last_step())
      note("warning: observe.trace_steps has {}, which is after the last step", step);
  }
  if (!config.model.random_init && longest > model.config.max_positions) {
    note("warning: data.seq_len is above the {} positions that the model was made for",
         model.config.max_positions);
  }
  if (!config.model.random_init && model.has_other_vocabulary) {
    note("warning: pretrained weights suit only their own tokenizer, and data.tokenizer names {}",
         config.data.tokenizer);
  }
}

}  // namespace grappe
