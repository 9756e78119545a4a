// Finds the model and the data files that a run file names, loads the data, and decides the
// settings that the file leaves open.
#pragma once

#include <optional>

#include "interop/model_description.h"
#include "interop/peft.h"
#include "plan/choose_layout.h"
#include "resolve/data_order.h"
#include "resolve/phases.h"

namespace grappe {

// Its `config` holds the settings before the first [[phase]], as far as they are decided.
class RunResolver {
 public:
  // Tokenizes nothing. With `resumes`, settings are restored from the run's newest checkpoint.
  explicit RunResolver(RunConfig written, bool resumes = true);

  // Checks the tokenizer against the model, if the data has text.
  void check_tokenizer() const;

  // Decides all open settings, and may add rows to the vocabulary. With `checks`, it rejects data
  // that gives no sample, or that is not the checkpoint's.
  void load_data(bool checks = true);
  // Decides them without tokenizing: from the checkpoint, or else from the sizes of the data files.
  void estimate_settings();
  // Calls load_data if the data is small, and otherwise estimate_settings, with a note to the user.
  void decide_quickly();

  bool is_shape_decided() const { return !config.open.seq_len && !config.open.batch; }
  // It follows the vocabulary, which may still grow.
  std::optional<LoraSpec> lora() const;
  Workload workload(const TrainingPhase& phase) const;
  Workload workload() const { return workload(phases.front()); }
  const Corpora& corpora() const { return phases.front().corpora; }
  // Those that the run may still train in, once the data is loaded.
  std::span<const TrainingPhase> live_phases() const {
    return std::span(phases).subspan(first_phase_);
  }
  // For a folder or a hub id in the run file: its absolute path, or the id with its commit.
  std::string location_of(const std::string& written) const;

  // What `grappe eval` needs to find the same held-out samples.
  EvaluationDefaults evaluation_defaults() const;
  // The contents of settings.toml.
  std::string settings() const;

  RunConfig config;
  UnresolvedSettings were_open;
  StoredRun stored;
  HubPins pins;
  SeenFiles seen_files;
  std::vector<TrainingPhase> phases;
  int64_t planned_tokens = 0;  // see RunSpec
  ModelDescription model;
  std::optional<PeftAdapter> adapter;  // of lora.from
  std::optional<ModelDescription> teacher;

 private:
  bool has_text() const;
  void check_objective() const;
  void open_earlier_adapter();
  std::optional<Distillation> distillation() const;
  int64_t largest_vocabulary() const;
  std::vector<TokenizedPart> tokenize(std::span<const Corpus> inputs, const DataSection& section,
                                      std::string_view key) const;
  void grow_vocabulary(std::span<const TokenizedPart> parts);
  ParentData load_parent(const DataSection& own, std::span<const TokenizedPart> own_parts);
  // Decides the phase's shape and cuts its samples. Returns the tokens that they are cut from.
  std::vector<TokenizedPart> cut_phase(TrainingPhase& phase);
  void settle_length(int64_t samples, bool has_only_answers);
  bool order_current_phase(TrainingPhase& phase, std::span<const TokenizedPart> parts, bool checks);
  void order_other_phases(size_t current);
  void share_schedule();

  size_t first_phase_ = 0;
};

bool needs_document_mask(std::span<const Corpus> corpora, const DataSection& data);

LayoutConstraints layout_constraints(const RunConfig& config, int workers);
// Rejects [parallel] settings that no number of workers would suit.
void check_for_any_size(const RunConfig& config, const Workload& work);

}  // namespace grappe
