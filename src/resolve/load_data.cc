// The part of RunResolver that loads the data. It tokenizes first, since the sequence length, the
// batch, the phases and the schedule may depend on that.
#include <algorithm>
#include <atomic>

#include "base/parallel.h"
#include "checkpoint/branch.h"
#include "config/run_file.h"
#include "interop/hub/datasets.h"
#include "interop/tokenizer_files.h"
#include "io/console.h"
#include "io/system.h"
#include "resolve/auto_settings.h"
#include "resolve/phase_evaluation.h"
#include "resolve/resume_checks.h"
#include "resolve/run_resolver.h"

namespace grappe {
namespace {

constexpr int64_t kQuickToTokenize = 64'000'000;  // bytes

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

// The cache goes beside the run directory, the only place that all machines are known to share.
// With a bucket, each machine has its own.
CacheOptions cache_for(const RunConfig& config) {
  if (config.cluster.store.endpoints.empty() || !environment("GRAPPE_CACHE").empty() ||
      is_in_bucket(config.run.dir))
    return {};
  return {(std::filesystem::absolute(config.run.dir) / "..").lexically_normal()};
}

void warn_of_plain_prompts(const Corpora& corpora, const ModelDescription& model) {
  const auto plain = std::ranges::find_if(corpora.train, &Corpus::is_plain);
  if (plain == corpora.train.end() || chat_format_in(model.files).source.empty()) return;
  note(
      "warning: {} has plain prompts, and the chat template is not used for them. To train them "
      "as a user's and an assistant's turns, call {}",
      plain->files[0].string(),
      plain->has_pairs() ? R"(the prompt's field "instruction", and leave out data.prompt_field)"
                         : R"(the fields "instruction" and "output", and leave out )"
                           "data.prompt_field and data.completion_field");
}

// A later phase keeps the batch before it, and the length too unless its records need more.
void decide_later_shape(const RunConfig& before, int64_t longest_record, const ModelConfig& model,
                        RunConfig& config) {
  if (config.open.batch) config.train.batch = before.train.batch;
  config.open.batch = false;
  if (!config.open.seq_len) return;
  decide_seq_len(false, longest_record, model, config);
  config.data.seq_len = std::max(before.data.seq_len, longest_record > 0 ? config.data.seq_len : 0);
}

DataSpec spec_of(const TrainingPhase& phase) {
  return data_spec(phase.config, phase.data.train.id());
}

}  // namespace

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
ParentData RunResolver::load_parent(const DataSection& own,
                                    std::span<const TokenizedPart> own_parts) {
  constexpr std::string_view kKey = "the parent's data";
  const Location file = parent_settings_file(RunDirectory(config.run.dir));
  const bool has_settings = file.exists();
  DataSection section = own;
  if (has_settings) {
    const RunConfig parent = parse_run_file(
        file.read(kMaxJsonBytes), file.is_in_bucket() ? file.path().filename() : file.path(), {});
    section =
        settings_in_phase(parent, std::min<size_t>(stored.spec->phase, parent.phases.size())).data;
  }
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

std::vector<TokenizedPart> RunResolver::cut_phase(TrainingPhase& phase) {
  RunConfig& own = phase.config;
  std::vector<TokenizedPart> train = tokenize(phase.corpora.train, own.data, "data.train");
  std::vector<TokenizedPart> eval = tokenize(phase.corpora.eval, own.data, "data.eval");
  warn_of_plain_prompts(phase.corpora, model);
  int64_t longest = 0;
  for (const std::vector<TokenizedPart>* parts : {&train, &eval}) {
    grow_vocabulary(*parts);
    for (const TokenizedPart& part : *parts) longest = std::max(longest, part.longest);
  }
  if (stored.is_new_branch && stored.spec->data.held_out == 0) own.data.holds_out_documents = true;
  if (phase.index > 0) {
    decide_later_shape(phases[phase.index - 1].config, longest, model.config, own);
  } else {
    if (!stored.is_new_branch || has_tokens_of(stored, train)) restore_batch_shape(stored, own);
    decide_seq_len(!std::ranges::all_of(train, &TokenizedPart::has_answers), longest, model.config,
                   own);
  }
  auto [rest, held_out] = cut_into_samples(train, own.data, own.data.held_out, "data.train");
  phase.data = {std::move(rest), eval.empty()
                                     ? std::move(held_out)
                                     : cut_into_samples(eval, own.data, 0, "data.eval").rest};
  decide_batch(phase.data.train.samples(), own);
  return train;
}

// Returns whether it is a new branch whose samples are not its parent's.
bool RunResolver::order_current_phase(TrainingPhase& phase, std::span<const TokenizedPart> parts,
                                      bool checks) {
  TrainingData& data = phase.data;
  const DataSpec spec = spec_of(phase);
  const bool differs = stored.exists() && stored.spec->data != spec;
  if (checks && differs && !stored.is_new_branch)
    require_same_data(RunDirectory(config.run.dir), stored.step, *stored.spec, spec);
  const bool is_changed = differs && stored.is_new_branch && data.train.samples() > 0;
  data.order = is_changed ? branch_order(stored, phase.config, data.train, spec, seen_files,
                                         [&] { return load_parent(phase.config.data, parts); })
                          : stored_order(differs ? StoredRun() : stored, data.train);
  return is_changed;
}

// A later phase goes on as a branch from the end of the one before would. An earlier one stays only
// if the checkpoint knows it, in case the run must go back to it.
void RunResolver::order_other_phases(size_t current) {
  for (size_t i = current + 1; i < phases.size(); ++i) {
    const TrainingPhase& before = phases[i - 1];
    TrainingPhase& phase = phases[i];
    StoredRun parent;
    parent.spec = {.data = spec_of(before), .order = before.data.order};
    parent.step = phase.start;
    phase.data.order =
        branch_order(parent, phase.config, phase.data.train, spec_of(phase), seen_files, [&] {
          return ParentData{before.data.train, before.config.data};
        });
  }
  for (; current > 0 && !stored.is_new_branch; --current) {
    TrainingPhase& phase = phases[current - 1];
    const std::vector<PhaseSpec>& known = stored.spec->earlier_phases;
    const auto found = std::ranges::find(known, phase.index, &PhaseSpec::index);
    if (found == known.end() || found->data != spec_of(phase)) break;
    phase.data.order = found->order;
  }
  first_phase_ = current;
}

void RunResolver::settle_length(int64_t samples, bool has_only_answers) {
  config = phases.front().config;
  if (phases.size() == 1) return;
  std::optional<int64_t> steps;
  if (!config.open.steps) {
    steps = config.train.steps;
  } else if (config.train.tokens > 0) {
    planned_tokens = config.train.tokens;
  } else if (config.train.epochs == 0 && stored.exists()) {
    planned_tokens = stored.spec->planned_tokens;
    if (planned_tokens == 0) steps = stored.spec->schedule.steps;
  } else {
    const double epoch_tokens =
        static_cast<double>(samples) * static_cast<double>(config.data.seq_len);
    planned_tokens =
        std::llround(std::min(1e18, epochs_of(config, has_only_answers) * epoch_tokens));
  }
  config.train.steps = place_phases(phases, stored, {.steps = steps, .tokens = planned_tokens});
  config.open.steps = false;
}

void RunResolver::share_schedule() {
  for (TrainingPhase& phase : phases) {
    phase.config.optimizer = config.optimizer;
    phase.config.train.steps = config.train.steps;
    phase.config.open = {};
  }
}

void RunResolver::load_data(bool checks) {
  std::vector<std::vector<TokenizedPart>> parts;
  for (TrainingPhase& phase : phases) {
    in_phase(phase.index, [&] {
      parts.push_back(cut_phase(phase));
      if (!checks && phases.size() == 1) return;
      phase.data.train.require_samples("data.train");
      phase.data.eval.require_samples("data.eval");
    });
  }
  require_untrained_evaluation(phases);
  const bool has_only_answers = std::ranges::all_of(parts[0], &TokenizedPart::has_answers);
  settle_length(phases[0].data.train.samples(), has_only_answers);

  if (stored.is_new_branch && phases.size() > 1 && were_open.steps && config.train.tokens == 0 &&
      spec_of(phase_of_step(phases, stored.step)) != stored.spec->data) {
    reject(
        "a branch that has [[phase]] and changes its parent's data or batch needs train.steps or "
        "train.tokens, which count from the parent's start");
  }

  TrainingPhase& current = phase_of_step(phases, stored.step + (stored.is_new_branch ? 1 : 0));
  bool is_changed = false;
  in_phase(current.index,
           [&] { is_changed = order_current_phase(current, parts[current.index], checks); });
  order_other_phases(current.index);
  for (TrainingPhase& phase : std::span(phases).subspan(first_phase_))
    phase.data.starts =
        starts_of(phase.data.order, phase.data.train, phase.config.data, seen_files);

  const TrainingData& data = current.data;
  decide_schedule(
      stored,
      {.samples = data.train.samples(),
       .tokens_per_sample = data.train.tokens_per_sample,
       .has_only_answers = has_only_answers,
       .first_step = data.order.step,
       .samples_before = data.order.samples_after(data.order.step, 0),
       .tokens_before = data.order.tokens,
       .is_changed = is_changed,
       .has_new_data = stored.is_new_branch && !has_tokens_of(stored, parts[current.index])},
      model.config, config);
  share_schedule();
}

void RunResolver::estimate_settings() {
  constexpr int64_t kBytesPerToken = 4;
  RunConfig& first = phases.front().config;
  restore_batch_shape(stored, first);
  decide_seq_len(true, 0, model.config, first);
  const int64_t samples = bytes_of(corpora().train) / kBytesPerToken / first.data.seq_len;
  decide_batch(corpora().train.empty() ? INT32_MAX : samples, first);
  for (size_t i = 1; i < phases.size(); ++i)
    decide_later_shape(phases[i - 1].config, 0, model.config, phases[i].config);
  const bool has_only_answers = std::ranges::all_of(corpora().train, &Corpus::has_answers);
  settle_length(samples, has_only_answers);
  decide_schedule(stored,
                  {.samples = samples,
                   .tokens_per_sample = config.data.seq_len,
                   .has_only_answers = has_only_answers},
                  model.config, config);
  share_schedule();
}

void RunResolver::decide_quickly() {
  const bool needs_data = !is_shape_decided() || config.open.steps;
  const auto is_small = [&] {
    int64_t bytes = 0;
    for (const TrainingPhase& phase : phases)
      bytes += bytes_of(phase.corpora.train) + bytes_of(phase.corpora.eval);
    return bytes <= kQuickToTokenize;
  };
  if (needs_data && !corpora().train.empty() && is_small()) return load_data(false);
  const UnresolvedSettings guessed{
      .seq_len = config.open.seq_len, .steps = config.open.steps, .batch = config.open.batch};
  estimate_settings();
  if (needs_data)
    note("estimated without tokenizing the data: {}", describe_decisions(guessed, config));
}

}  // namespace grappe
