#pragma once

#include <optional>

#include "interop/model_description.h"
#include "plan/choose_layout.h"
#include "resolve/data_order.h"

namespace grappe {

struct TrainingData {
  Dataset train;
  Dataset eval;  // without sources where the run does not evaluate
  DataOrder order{};
  std::vector<SourceStart> starts{};

  // It refers to this object.
  Sampler sampler(const RunConfig& config) const;
};

// The model and the data files that a run file names, and its settings as far as they are decided.
class RunResolver {
 public:
  // Nothing is tokenized yet. `resumes` lets the run directory's newest checkpoint count.
  explicit RunResolver(RunConfig written, bool resumes = true);

  // Against the model, where there is text.
  void check_tokenizer() const;

  // Decides all open settings, and may add rows to the vocabulary. With `checks`, it rejects data
  // that gives no sample, or that is not the checkpoint's.
  TrainingData load_data(bool checks = true);
  // Decides them without the data: from the checkpoint, or else from the sizes of its files.
  void estimate_settings();
  // By the first where the data is small, and by the second, with a note, where it is not.
  void decide_quickly();

  bool is_shape_decided() const { return !config.open.seq_len && !config.open.batch; }
  Workload workload() const;

  // What `grappe eval` needs to find the same held-out samples.
  DataSection evaluation_defaults() const;
  // The contents of settings.toml.
  std::string settings() const;

  RunConfig config;
  OpenSettings were_open;
  StoredRun stored;
  HubPins pins;
  Corpora corpora;
  ModelDescription model;

 private:
  bool has_text() const;
  int64_t largest_vocabulary() const;
  std::vector<TokenizedPart> tokenize(std::span<const Corpus> some, const DataSection& section,
                                      std::string_view key) const;
  void grow_vocabulary(std::span<const TokenizedPart> parts);
  ParentData load_parent(std::span<const TokenizedPart> own);
};

bool needs_document_mask(std::span<const Corpus> corpora, const DataSection& data);

LayoutConstraints layout_constraints(const RunConfig& config, int workers);
// Rejects [parallel] settings that no number of workers would suit.
void check_for_any_size(const RunConfig& config, const Workload& work);

}  // namespace grappe
