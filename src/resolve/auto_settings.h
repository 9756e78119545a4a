// Decides what a run file leaves open. A run keeps what was once decided for it.
#pragma once

#include "models/model_config.h"
#include "resolve/stored_run.h"

namespace grappe {

// Restores the stored settings that the data is read with, and the default checkpoint interval.
void restore_data_settings(const StoredRun& stored, RunConfig& config);
// Restores data.seq_len and train.batch where they are open. Not for a new branch with other data.
void restore_batch_shape(const StoredRun& stored, RunConfig& config);

// `longest_record` is 0 if no record has an answer.
void decide_seq_len(bool has_text, int64_t longest_record, const ModelConfig& model,
                    RunConfig& config);
void decide_batch(int64_t samples, RunConfig& config);

double epochs_of(const RunConfig& config, bool has_only_answers);

// Where a run stands in its data.
struct DataProgress {
  int64_t samples = 0;  // of an epoch
  int64_t tokens_per_sample = 1;
  bool has_only_answers = false;
  // The counts at the start of its sample order, which in a branch may be after step 0.
  int64_t first_step = 0;
  int64_t samples_before = 0;
  int64_t tokens_before = 0;
  bool is_changed = false;    // a new branch, whose samples or batch are not its parent's
  bool has_new_data = false;  // a new branch, with other tokens
};

// Decides the number of steps, the learning rate and its schedule.
void decide_schedule(const StoredRun& stored, const DataProgress& data, const ModelConfig& model,
                     RunConfig& config);

// Records the decisions in the spec, so that a resume finds them.
void store_decisions(const RunConfig& config, RunSpec& spec);
// "train.batch = 8, ...": those that were open in the run file.
std::string describe_decisions(const UnresolvedSettings& were_open, const RunConfig& config);

}  // namespace grappe
