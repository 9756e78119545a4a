// A run as it was resolved: what it trains, on what, and each "auto" that does not depend on the
// cluster. Every checkpoint stores it, and a resume compares its fields.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/json.h"
#include "base/token.h"
#include "compile/passes/add_lora.h"
#include "config/run_config.h"

namespace grappe {

struct InitialWeights {
  std::string pretrained_hash{};  // empty where they are random
  int64_t seed = 0;               // `seed` and `deviation` apply to random weights
  float deviation = 0;

  bool operator==(const InitialWeights&) const = default;
};

// A resume must not change any of these fields.
struct ModelSpec {
  Json architecture = Json::object();  // see ModelConfig
  InitialWeights initial_weights{};    // with LoRA, these are the frozen base
  std::optional<LoraSpec> lora{};
  std::string initial_adapter_hash{};  // of lora.from
};

// What decides the samples of each step. Only a new branch or a new phase may change it.
struct DataSpec {
  DataFingerprint tokens{};
  int64_t seq_len = 0;
  int64_t batch = 0;
  int64_t seed = 0;
  bool shuffle = true;
  double held_out = 0;
  bool isolate = false;
  bool skips_overlong = false;

  bool operator==(const DataSpec&) const = default;
};

// Which samples each step takes. A run has one order from its start, and a branch that changes the
// data or the batch begins another.
struct DataOrder {
  struct Source {
    DataFingerprint tokens{};
    double weight = 1;
    int64_t shuffle = 0;
    int64_t drawn = 0;     // samples drawn before the order's first position
    int64_t credited = 0;  // samples that were trained on in another form, and count in its epochs
    std::string seen{};    // the hash of the file that says which those are; or empty
  };

  int64_t step = 0;               // the order applies after this step
  int64_t position = 0;           // of the next step's first sample
  int64_t tokens = 0;             // that were trained on until then
  std::vector<Source> sources{};  // empty: those of the data, from their start

  int64_t position_after(int64_t later_step, int64_t batch) const {
    return position + (later_step - step) * batch;
  }
  int64_t samples_after(int64_t later_step, int64_t batch) const;
  int64_t tokens_after(int64_t later_step, int64_t each_step) const {
    return tokens + (later_step - step) * each_step;
  }
};

struct PhaseSpec {
  int index = 0;
  int64_t start = 0;
  DataSpec data{};
  DataOrder order{};
};

// The learning rate's schedule, on which the checkpoint's steps were taken.
struct ScheduleSpec {
  int64_t steps = 0;
  double lr = 0;
  double min_lr = 0;
  Schedule schedule = Schedule::cosine;
  int64_t warmup_steps = 0;
  double warmup_fraction = 0;
  ExtensionRamp ramp{};
  int64_t origin = 0;
};

// What the bits of exact mode depend on. The leader decides it for each generation.
struct ExactModeSettings {
  bool exact = false;
  int micro_batch = 1;
  Precision precision = Precision::fp32;
  int tensor = 1;
  int context = 1;
  std::string device{};
  std::string libraries{};
  std::string build{};
};

// Only a new branch may change the teacher, and none may begin or end training on pairs.
struct ObjectiveSpec {
  std::optional<double> dpo_beta{};
  std::string teacher_hash{};
};

// Where the weights that no checkpoint holds were last found: an absolute path, or a hub id with
// its commit. Each is empty if there are no such weights.
struct WeightOrigins {
  std::string model{};
  std::string adapter{};
};

struct RunSpec {
  ModelSpec model{};
  ObjectiveSpec objective{};
  WeightOrigins origins{};
  DataSpec data{};
  DataOrder order{};
  // `data` and `order` are those of this phase, in which the checkpoint's step was taken.
  int phase = 0;
  int64_t phase_start = 0;
  std::vector<PhaseSpec> earlier_phases{};
  int64_t planned_tokens = 0;  // the length of a run of phases, unless that is given in steps
  OptimizerName optimizer = OptimizerName::adamw;
  ScheduleSpec schedule{};
  ExactModeSettings numerics{};
  // Defaults that were decided at the run's start, and that a resume keeps.
  bool holds_out_documents = true;
  int64_t template_time = 0;
  int64_t checkpoint_every = 0;                  // in steps, where the run file is silent
  std::map<std::string, std::string> commits{};  // of its hub repositories

  // Not stored. Set for a checkpoint of format 1, which had no schedule, so `schedule` holds the
  // defaults of that release.
  bool is_migrated = false;
};

std::string describe(const DataFingerprint& tokens);

// Each changed field, as "KEY was A, and is now B", under the run file's or config.json's key.
std::vector<std::string> differences(const ModelSpec& before, const ModelSpec& now);
std::vector<std::string> differences(const DataSpec& before, const DataSpec& now);
std::vector<std::string> differences(const ExactModeSettings& before, const ExactModeSettings& now);

// For the JSON library.
void to_json(Json& json, const DataFingerprint& tokens);
void from_json(const Json& json, DataFingerprint& tokens);
void to_json(Json& json, const RunSpec& spec);
void from_json(const Json& json, RunSpec& spec);

// The form in which the leader's directive carries the numerics.
std::string encode_numerics(const ExactModeSettings& numerics);
ExactModeSettings decode_numerics(const std::string& text);

}  // namespace grappe
