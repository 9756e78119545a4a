// All but the loading of the data, which is in load_data.cc.
#include "resolve/run_resolver.h"

#include <algorithm>

#include "base/text.h"
#include "base/version.h"
#include "config/run_file.h"
#include "config/settings_text.h"
#include "interop/hub/datasets.h"
#include "interop/tokenizer_files.h"
#include "resolve/auto_settings.h"
#include "resolve/balancing.h"
#include "resolve/lora_settings.h"
#include "resolve/resume_checks.h"

namespace grappe {
namespace {

std::vector<DataSource> as_sources(std::span<const Corpus> corpora) {
  std::vector<DataSource> sources;
  for (const Corpus& corpus : corpora) {
    sources.push_back(
        {.paths = {}, .weight = corpus.weight, .field = corpus.names.text, .name = corpus.name});
    for (const Path& file : corpus.files) sources.back().paths.push_back(absolute_location(file));
  }
  return sources;
}

template <class Read>
void for_key(std::string_view key, const Read& read) {
  try {
    read();
  } catch (const InputError& error) {
    reject("{}: {}", key, error.what());
  }
}

void require_same_tokens(const ModelDescription& student, const ModelDescription& teacher) {
  if (!student.files.contains(kTokenizerFile) || !teacher.files.contains(kTokenizerFile)) return;
  if (have_same_vocabulary(student.files, teacher.files)) return;
  reject(
      "{} has another tokenizer than {}, and distillation needs the same "
      "vocabulary. Take a teacher of the same family, or set data.tokenizer to the teacher",
      teacher.name, student.name);
}

std::vector<TrainingPhase> find_phases(const RunConfig& config, HubPins& pins) {
  std::vector<TrainingPhase> phases;
  for (int index = 0; index <= std::ssize(config.phases); ++index) {
    const DataSection& data = index == 0 ? config.data : config.phases[index - 1].data;
    TrainingPhase& phase = phases.emplace_back();
    phase.index = index;
    in_phase(index,
             [&] { phase.corpora = find_corpora(data_locations(config.folder, pins), data); });
  }
  return phases;
}

}  // namespace

RunResolver::RunResolver(RunConfig written, bool resumes)
    : config(std::move(written)),
      were_open(config.open),
      stored(resumes ? StoredRun(RunDirectory(config.run.dir)) : StoredRun()),
      pins(stored.exists() ? stored.spec->commits : HubPins()),
      seen_files(RunDirectory(config.run.dir)),
      phases(find_phases(config, pins)),
      model(describe_model(config, has_text(), pins)) {
  check_objective();
  if (corpora().has_pairs() && !config.dpo) config.dpo.emplace();
  if (config.lora && !config.lora->from.empty())
    for_key("lora.from", [&] { open_earlier_adapter(); });
  if (config.distill) {
    for_key("distill.teacher", [&] {
      teacher = describe_model(config.folder, config.distill->teacher, "model", pins);
      require_same_tokens(model, *teacher);
    });
  }
  config.moe = resolve_balancing(config, model.config);
  restore_data_settings(stored, config);
  if (!stored.is_new_branch) restore_batch_shape(stored, config);
  const int64_t grown =
      stored.exists() ? member_or<int64_t>(stored.spec->model.architecture, "vocab_size", 0) : 0;
  if (grown > model.config.vocabulary && grown <= largest_vocabulary()) model.set_vocabulary(grown);
  if (model.tokens.end_id >= model.config.vocabulary &&
      model.tokens.end_id < largest_vocabulary() && has_text())
    model.set_vocabulary(largest_vocabulary());
  for (TrainingPhase& phase : phases) phase.config = settings_in_phase(config, phase.index);
}

void RunResolver::open_earlier_adapter() {
  ModelFolder folder(config.folder, config.lora->from, kAdapterConfigFile, &pins);
  // It was trained with that tokenizer's added tokens and chat template.
  if (config.data.tokenizer == "model" && folder.has(kTokenizerFile)) {
    config.data.tokenizer = config.lora->from;
    model = describe_model(config, has_text(), pins);
  }
  fit_to_adapter(model, adapter.emplace(open_adapter(folder)));
  if (has_text() && adapter->adapter.lora.added_tokens.end > model.tokens.tokenizer_size) {
    reject("the adapter has added tokens that {} lacks. Name its tokenizer in data.tokenizer",
           model.tokenizer_origin);
  }
}

void RunResolver::check_objective() const {
  const auto has_pairs = [](const TrainingPhase& phase) { return phase.corpora.has_pairs(); };
  if (phases.size() > 1 && std::ranges::any_of(phases, has_pairs)) {
    reject(
        "[[phase]] cannot be combined with preference pairs. Train on those in a run of their own, "
        "whose model.from is this one's export");
  }
  if (config.dpo && !corpora().has_pairs() && !corpora().train.empty()) {
    reject(
        "[dpo] is for records with \"chosen\" and \"rejected\", and {} is not read as such. Remove "
        "the table. Or for DPO, leave out data.field and data.completion_field, and any field "
        "\"text\" or \"completion\"",
        corpora().train[0].files[0].string());
  }
  if (config.distill && corpora().has_pairs()) {
    reject(
        "[distill] cannot be combined with preference pairs. Remove it, or set "
        "data.completion_field = \"chosen\"");
  }
}

bool RunResolver::has_text() const {
  return std::ranges::any_of(phases, [](const TrainingPhase& phase) {
    return std::ranges::any_of(phase.corpora.train, &Corpus::needs_tokenizer) ||
           std::ranges::any_of(phase.corpora.eval, &Corpus::needs_tokenizer);
  });
}

// A vocab_size that the run file states never grows.
int64_t RunResolver::largest_vocabulary() const {
  const bool is_stated = Json::parse(config.model.config_json).contains("vocab_size");
  return std::max(model.config.vocabulary, is_stated ? 0 : model.tokens.tokenizer_size);
}

void RunResolver::check_tokenizer() const {
  if (has_text()) model.text_encoding();
}

std::optional<LoraSpec> RunResolver::lora() const {
  return config.lora ? std::optional(resolve_lora(config, model, adapter)) : std::nullopt;
}

std::optional<Distillation> RunResolver::distillation() const {
  if (!teacher) return std::nullopt;
  ModelConfig used = teacher->config;
  // Models of one family pad their vocabularies differently. The teacher's padding is left out.
  const int64_t tokens = teacher->tokens.tokenizer_size;
  if (tokens > 0 && tokens <= model.config.vocabulary)
    used.vocabulary = std::min(used.vocabulary, model.config.vocabulary);
  if (used.vocabulary != model.config.vocabulary) {
    reject(
        "distill.teacher has a vocabulary of {}, and the model one of {}. They must be the same, "
        "so add tokens to neither or to both",
        used.vocabulary, model.config.vocabulary);
  }
  return Distillation{used, config.distill->weight, config.distill->temperature};
}

std::string RunResolver::location_of(const std::string& written) const {
  const Path path = resolve_location(config.folder, written);
  return is_in_bucket(path) || std::filesystem::exists(path) ? absolute_location(path).string()
                                                             : pinned_id(written, pins, written);
}

Workload RunResolver::workload(const TrainingPhase& phase) const {
  const DataSection& data = phase.config.data;
  return {
      .model = model.config,
      .seq_len = sequence_length_for(data.seq_len, config.dpo.has_value()),
      .batch = phase.config.train.batch,
      .optimizer = make_optimizer(config.optimizer, config.parallel.sync_every, config.run.seed),
      .matrix_optimizer = make_matrix_optimizer(config.optimizer, config.parallel.sync_every),
      .evaluates = data.evaluates(),
      .masks_documents = config.dpo || needs_document_mask(phase.corpora.train, data) ||
                         needs_document_mask(phase.corpora.eval, data),
      .audits = config.health.audit > 0,
      .balance_weight = config.moe.balance_weight.value_or(0),
      .bias_step = config.moe.balance == Balance::bias ? kRoutingBiasStep : 0,
      .lora = lora(),
      .dpo_beta = config.dpo ? std::optional(config.dpo->beta) : std::nullopt,
      .distillation = distillation()};
}

EvaluationDefaults RunResolver::evaluation_defaults() const {
  const auto defaults_of = [](const TrainingPhase& phase) {
    DataSection data = phase.config.data;
    data.train.clear();
    data.eval = as_sources(data.held_out > 0 ? phase.corpora.train : phase.corpora.eval);
    return data;
  };
  EvaluationDefaults defaults{.first = defaults_of(phases.front())};
  for (const TrainingPhase& phase : std::span(phases).subspan(1))
    defaults.later_phases.push_back({phase.start, defaults_of(phase)});
  return defaults;
}

std::string RunResolver::settings() const {
  RunConfig all = config;
  all.data.train = as_sources(corpora().train);
  all.data.eval = as_sources(corpora().eval);
  for (std::string* name : {&all.data.tokenizer, &all.data.chat_template}) {
    if (*name != "model" && *name != "bytes" && *name != "none") *name = location_of(*name);
  }
  if (!all.model.from.empty()) all.model.from = location_of(all.model.from);
  if (teacher) all.distill->teacher = location_of(all.distill->teacher);
  if (adapter) all.lora->from = location_of(all.lora->from);
  if (const std::optional<LoraSpec> spec = lora())
    all.lora = {spec->rank, spec->alpha, spec->targets, all.lora->from, spec->base};
  for (const TrainingPhase& phase : std::span(phases).subspan(1)) {
    PhaseSection& section = all.phases[phase.index - 1];
    section.start_step = phase.start;
    section.batch = phase.config.train.batch;
    section.data.seq_len = phase.config.data.seq_len;
    section.data.train = as_sources(phase.corpora.train);
    section.data.eval = as_sources(phase.corpora.eval);
    section.data.tokenizer = all.data.tokenizer;
    section.data.chat_template = all.data.chat_template;
  }
  Json provenance = {{"version", build_description()}};
  if (!pins.empty()) provenance["commits"] = pins;
  return settings_text(all, provenance);
}

bool needs_document_mask(std::span<const Corpus> corpora, const DataSection& data) {
  return data.isolate || std::ranges::any_of(corpora, &Corpus::has_answers);
}

LayoutConstraints layout_constraints(const RunConfig& config, int workers) {
  return {.workers = workers,
          .parallel = config.parallel,
          .micro_batch = config.train.micro_batch,
          .precision = config.train.precision,
          .exact = config.train.exact};
}

void check_for_any_size(const RunConfig& config, const Workload& work) {
  const int64_t min_workers = std::min<int64_t>(config.parallel.worker_unit(), 1 << 20);
  candidate_layouts(work, layout_constraints(config, static_cast<int>(min_workers)), {});
}

}  // namespace grappe
