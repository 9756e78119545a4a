// Tokenizes the data first, since the sequence length, batch size and schedule may depend on it.
#include "resolve/run_resolver.h"

#include <algorithm>

#include <atomic>
#include "base/parallel.h"
#include "base/text.h"
#include "base/version.h"
#include "checkpoint/branch.h"
#include "config/run_file.h"
#include "config/settings_text.h"
#include "interop/hub/datasets.h"
#include "interop/tokenizer_files.h"
#include "io/console.h"
#include "io/system.h"
#include "resolve/auto_settings.h"
#include "resolve/balancing.h"
#include "resolve/lora_settings.h"
#include "resolve/resume_checks.h"

namespace grappe {
namespace {

constexpr int64_t kQuickToTokenize = 64'000'000;  // bytes

std::vector<DataSource> as_sources(std::span<const Corpus> corpora) {
  std::vector<DataSource> sources;
  for (const Corpus& corpus : corpora) {
    sources.push_back(
        {.paths = {}, .weight = corpus.weight, .field = corpus.names.text, .name = corpus.name});
    for (const Path& file : corpus.files) sources.back().paths.push_back(absolute_location(file));
  }
  return sources;
}

int64_t bytes_of(std::span<const Corpus> corpora) {
  std::atomic<int64_t> bytes = 0;
  for (const Corpus& corpus : corpora) {
    const std::vector<Location> files = locations_of(corpus.files);
    for_each_index(std::ssize(files), concurrency_of(files),
                   [&](int64_t index) { bytes += files[index].open()->size(); });
  }
  return bytes;
}

bool has_tokens_of(const StoredRun& stored, std::span<const TokenizedPart> parts) {
  int64_t tokens = 0;
  for (const TokenizedPart& part : parts) tokens += part.stream->size();
  return stored.spec->data.tokens.count == tokens;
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

// The cache goes beside the run directory, the only place that all machines are known to share.
// With a bucket, each machine has its own.
CacheOptions cache_for(const RunConfig& config) {
  if (config.cluster.store.endpoints.empty() || !environment("GRAPPE_CACHE").empty() ||
      is_in_bucket(config.run.dir))
    return {};
  return {(std::filesystem::absolute(config.run.dir) / "..").lexically_normal()};
}

}  // namespace

Sampler TrainingData::sampler(const RunConfig& config) const {
  return {train, config.data.shuffle ? std::optional<uint64_t>(config.run.seed) : std::nullopt,
          starts};
}

RunResolver::RunResolver(RunConfig written, bool resumes)
    : config(std::move(written)),
      were_open(config.open),
      stored(resumes ? StoredRun(RunDirectory(config.run.dir)) : StoredRun()),
      pins(stored.exists() ? stored.spec->commits : HubPins()),
      corpora(find_corpora(data_locations(config.folder, pins), config.data)),
      model(describe_model(config, has_text(), pins)) {
  check_objective();
  if (corpora.has_pairs() && !config.dpo) config.dpo.emplace();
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
  if (config.dpo && !corpora.has_pairs() && !corpora.train.empty()) {
    reject(
        "[dpo] is for records with \"chosen\" and \"rejected\", and {} is not read as such. Remove "
        "the table. Or for DPO, leave out data.field and data.completion_field, and any field "
        "\"text\" or \"completion\"",
        corpora.train[0].files[0].string());
  }
  if (config.distill && corpora.has_pairs()) {
    reject(
        "[distill] cannot be combined with preference pairs. Remove it, or set "
        "data.completion_field = \"chosen\"");
  }
}

bool RunResolver::has_text() const {
  return std::ranges::any_of(corpora.train, &Corpus::needs_tokenizer) ||
         std::ranges::any_of(corpora.eval, &Corpus::needs_tokenizer);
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

Workload RunResolver::workload() const {
  return {
      .model = model.config,
      .seq_len = sequence_length_for(config.data.seq_len, config.dpo.has_value()),
      .batch = config.train.batch,
      .optimizer = make_optimizer(config.optimizer, config.parallel.sync_every, config.run.seed),
      .evaluates = config.data.evaluates(),
      .masks_documents = config.dpo || needs_document_mask(corpora.train, config.data) ||
                         needs_document_mask(corpora.eval, config.data),
      .audits = config.health.audit > 0,
      .balance_weight = config.moe.balance_weight.value_or(0),
      .bias_step = config.moe.balance == Balance::bias ? kRoutingBiasStep : 0,
      .lora = lora(),
      .dpo_beta = config.dpo ? std::optional(config.dpo->beta) : std::nullopt,
      .distillation = distillation()};
}

std::vector<TokenizedPart> RunResolver::tokenize(std::span<const Corpus> inputs,
                                                 const DataSection& section,
                                                 std::string_view key) const {
  ModelTokenInfo space = model.token_space();
  space.fixed_vocabulary = space.vocabulary;
  space.vocabulary = largest_vocabulary();
  return grappe::tokenize(inputs, section, space, cache_for(config), key);
}

void RunResolver::grow_vocabulary(std::span<const TokenizedPart> parts) {
  for (const TokenizedPart& part : parts) {
    if (part.largest_id < model.config.vocabulary) continue;
    note(
        "model: the data has tokens that were added to the tokenizer, so vocab_size grows from {} "
        "to {}",
        model.config.vocabulary, largest_vocabulary());
    model.set_vocabulary(largest_vocabulary());
  }
}

// Rebuilds the parent's samples from its settings.toml. Without that file, it cuts this run's
// tokens as the parent did.
ParentData RunResolver::load_parent(std::span<const TokenizedPart> own_parts) {
  constexpr std::string_view kKey = "the parent's data";
  const Location file = parent_settings_file(RunDirectory(config.run.dir));
  const bool has_settings = file.exists();
  DataSection section =
      has_settings ? parse_run_file(file.read(kMaxJsonBytes),
                                    file.is_in_bucket() ? file.path().filename() : file.path(), {})
                         .data
                   : config.data;
  const DataSpec& before = stored.spec->data;
  section.eval.clear();
  section.seq_len = before.seq_len;
  section.skips_overlong = before.skips_overlong;
  section.holds_out_documents = stored.spec->holds_out_documents;
  section.template_time = config.data.template_time;
  const std::vector<TokenizedPart> parts =
      has_settings ? tokenize(find_corpora(data_locations("", pins), section).train, section, kKey)
                   : std::vector(own_parts.begin(), own_parts.end());
  return {cut_into_samples(parts, section, before.held_out, kKey).rest, section};
}

TrainingData RunResolver::load_data(bool checks) {
  const std::vector<TokenizedPart> train = tokenize(corpora.train, config.data, "data.train");
  const std::vector<TokenizedPart> eval = tokenize(corpora.eval, config.data, "data.eval");
  if (const auto plain = std::ranges::find_if(corpora.train, &Corpus::is_plain);
      plain != corpora.train.end() && !chat_format_in(model.files).source.empty()) {
    note(
        "warning: {} has plain prompts, and the chat template is not used for them. To train them "
        "as a user's and an assistant's turns, call {}",
        plain->files[0].string(),
        plain->has_pairs() ? R"(the prompt's field "instruction", and leave out data.prompt_field)"
                           : R"(the fields "instruction" and "output", and leave out )"
                             "data.prompt_field and data.completion_field");
  }
  int64_t longest = 0;
  for (const std::vector<TokenizedPart>* parts : {&train, &eval}) {
    grow_vocabulary(*parts);
    for (const TokenizedPart& part : *parts) longest = std::max(longest, part.longest);
  }
  const bool has_only_answers = std::ranges::all_of(train, &TokenizedPart::has_answers);
  const bool has_new_data = stored.is_new_branch && !has_tokens_of(stored, train);
  if (!has_new_data) restore_batch_shape(stored, config);
  if (stored.is_new_branch && stored.spec->data.held_out == 0)
    config.data.holds_out_documents = true;
  decide_seq_len(!has_only_answers, longest, model.config, config);

  auto [rest, held_out] = cut_into_samples(train, config.data, config.data.held_out, "data.train");
  TrainingData data{std::move(rest),
                    eval.empty() ? std::move(held_out)
                                 : cut_into_samples(eval, config.data, 0, "data.eval").rest};
  decide_batch(data.train.samples(), config);
  const DataSpec spec = data_spec(config, data.train.id());
  const bool differs = stored.exists() && stored.spec->data != spec;
  if (checks) {
    data.train.require_samples("data.train");
    data.eval.require_samples("data.eval");
    if (differs && !stored.is_new_branch)
      require_same_data(RunDirectory(config.run.dir), stored.step, *stored.spec, spec);
  }
  const bool is_changed = differs && stored.is_new_branch && data.train.samples() > 0;
  data.order = is_changed ? branch_order(stored, config, data.train, spec,
                                         [&] { return load_parent(train); })
                          : stored_order(differs ? StoredRun() : stored, data.train);
  data.starts = starts_of(data.order, data.train, config.data, RunDirectory(config.run.dir));
  decide_schedule(stored,
                  {.samples = data.train.samples(),
                   .tokens_per_sample = data.train.tokens_per_sample,
                   .has_only_answers = has_only_answers,
                   .first_step = data.order.step,
                   .samples_before = data.order.samples_after(data.order.step, 0),
                   .tokens_before = data.order.tokens,
                   .is_changed = is_changed,
                   .has_new_data = has_new_data},
                  model.config, config);
  return data;
}

void RunResolver::estimate_settings() {
  constexpr int64_t kBytesPerToken = 4;
  restore_batch_shape(stored, config);
  decide_seq_len(true, 0, model.config, config);
  const int64_t samples = bytes_of(corpora.train) / kBytesPerToken / config.data.seq_len;
  decide_batch(corpora.train.empty() ? INT32_MAX : samples, config);
  decide_schedule(stored,
                  {.samples = samples,
                   .tokens_per_sample = config.data.seq_len,
                   .has_only_answers = std::ranges::all_of(corpora.train, &Corpus::has_answers)},
                  model.config, config);
}

void RunResolver::decide_quickly() {
  const bool needs_data = !is_shape_decided() || config.open.steps;
  if (needs_data && !corpora.train.empty() &&
      bytes_of(corpora.train) + bytes_of(corpora.eval) <= kQuickToTokenize) {
    load_data(false);
    return;
  }
  const UnresolvedSettings guessed{
      .seq_len = config.open.seq_len, .steps = config.open.steps, .batch = config.open.batch};
  estimate_settings();
  if (needs_data)
    note("estimated without tokenizing the data: {}", describe_decisions(guessed, config));
}

DataSection RunResolver::evaluation_defaults() const {
  DataSection defaults = config.data;
  defaults.train.clear();
  defaults.eval = as_sources(config.data.held_out > 0 ? corpora.train : corpora.eval);
  return defaults;
}

std::string RunResolver::settings() const {
  RunConfig all = config;
  all.data.train = as_sources(corpora.train);
  all.data.eval = as_sources(corpora.eval);
  for (std::string* name : {&all.data.tokenizer, &all.data.chat_template}) {
    if (*name != "model" && *name != "bytes" && *name != "none") *name = location_of(*name);
  }
  if (!all.model.from.empty()) all.model.from = location_of(all.model.from);
  if (teacher) all.distill->teacher = location_of(all.distill->teacher);
  if (adapter) all.lora->from = location_of(all.lora->from);
  if (const std::optional<LoraSpec> spec = lora())
    all.lora = {spec->rank, spec->alpha, spec->targets, all.lora->from, spec->base};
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
