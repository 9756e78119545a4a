#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "io/file.h"

namespace grappe {

// In these sections an empty optional stands for "auto".

enum class DeviceKind { cpu, cuda };
enum class Precision { fp32, bf16 };
enum class Schedule { cosine, linear, wsd, constant };
enum class Shard { none, optimizer, all };
enum class Recompute { none, block };
enum class PipelineSchedule { one_f_one_b, interleaved, zero_bubble };
enum class StepPolicy { stop, skip, apply };

struct RunSection {
  Path dir;
  int64_t seed = 0;
  std::optional<DeviceKind> device{};
  std::optional<int> threads{};
  bool operator==(const RunSection&) const = default;
};

struct ModelSection {
  std::string from;  // as written: a folder, or a hub id
  bool random_init = false;
  std::string config_json = "{}";                      // [model.config]
  std::map<std::string, std::string> config_places{};  // "run.toml:12", by key
  bool operator==(const ModelSection&) const = default;
};

// An entry of data.train or data.eval.
struct DataSource {
  std::vector<std::string> paths;  // files, folders or glob patterns, as written
  double weight = 0;               // 0: it is not part of a mixture
  std::string field{};             // in place of data.field
  std::string name{};              // of an evaluation set that is also reported alone
  bool operator==(const DataSource&) const = default;
};

struct FieldNames {
  std::string text{};  // empty: "text", unless the records have answers
  std::vector<std::string> prompt = {"prompt"};
  std::string completion = "completion";

  std::string_view text_field() const { return text.empty() ? "text" : std::string_view(text); }
  bool names_answers() const {
    return prompt != FieldNames().prompt || completion != FieldNames().completion;
  }
};

struct DataSection {
  std::vector<DataSource> train{};
  std::vector<DataSource> eval{};
  std::string tokenizer = "model";
  int64_t seq_len = 1024;
  bool shuffle = true;
  std::string chat_template = "model";
  std::string encoding = "utf-8";
  std::string field{};
  std::vector<std::string> prompt_field = FieldNames().prompt;
  std::string completion_field = FieldNames().completion;
  double held_out = 0;
  bool isolate = false;
  bool skip_broken = false;
  bool skips_overlong = false;
  // No run file sets these two. They are stored with a run.
  bool holds_out_documents = true;  // or samples
  int64_t template_time = 0;        // the chat template's date, in seconds since 1970

  bool evaluates() const { return !eval.empty() || held_out > 0; }
  bool operator==(const DataSection&) const = default;
};

struct TrainSection {
  int64_t steps = 1000;
  double epochs = 0;   // where the run file gives the length so
  int64_t tokens = 0;  // likewise
  int64_t batch = 32;
  std::optional<int> micro_batch{};
  std::optional<Precision> precision{};
  bool exact = false;
  int64_t stop_at = INT64_MAX;

  // `steps` is the length of the schedule.
  int64_t last_step() const { return stop_at < steps ? stop_at : steps; }
  bool operator==(const TrainSection&) const = default;
};

// After a run was made longer, the rate climbs from the one that it had at this step.
struct RateRamp {
  int64_t step = 0;  // 0: there is none
  double rate = 0;

  bool operator==(const RateRamp&) const = default;
};

struct OptimizerSection {
  double lr = 3e-4;
  double min_lr = 0;
  Schedule schedule = Schedule::cosine;
  int64_t warmup_steps = 0;
  double warmup_share = 0;  // where the run file gives it so
  // No run file sets these two.
  RateRamp ramp{};
  int64_t origin = 0;  // the step after which a branch began the schedule anew
  double beta1 = 0.9;
  double beta2 = 0.95;
  double eps = 1e-8;
  double weight_decay = 0.1;
  double clip_norm = 1.0;  // 0: no clipping
  double outer_lr = 0.7;
  double outer_momentum = 0.9;
  bool operator==(const OptimizerSection&) const = default;
};

struct ParallelSection {
  std::optional<int> tensor{};
  std::optional<int> pipeline{};
  std::optional<PipelineSchedule> schedule{};
  std::optional<Shard> shard{};
  std::optional<int> shard_group{};
  std::optional<Recompute> recompute{};
  int64_t sync_every = 1;
  bool operator==(const ParallelSection&) const = default;
};

// At most one of the two is set. With neither, the run decides by time.
struct Interval {
  int64_t steps = 0;
  double seconds = 0;
  bool operator==(const Interval&) const = default;
};

struct EvalSection {
  int64_t every = 500;
  std::optional<int> samples{};  // "all"
  bool operator==(const EvalSection&) const = default;
};

struct CheckpointSection {
  Interval every{};
  int64_t keep = 3;
  bool operator==(const CheckpointSection&) const = default;
};

// Without endpoints, the store is embedded.
struct StoreAddress {
  std::vector<std::string> endpoints{};  // HOST:PORT
  bool uses_tls = false;
  std::string prefix{};  // empty: made from run.dir
  bool operator==(const StoreAddress&) const = default;
};

struct ClusterSection {
  StoreAddress store;
  int min_workers = 1;
  std::optional<int> max_workers{};  // "all"
  int max_restarts = 5;
  double timeout_s = 10;
  std::string interface {};  // empty: that of the route to the store
  Path tls_ca{};
  Path tls_cert{};
  Path tls_key{};
  Path credentials{};
  bool operator==(const ClusterSection&) const = default;
};

struct HealthSection {
  bool self_test = true;
  bool balance = true;
  double replace_after_s = 60;  // 0: never
  double audit = 0.01;          // its share of the time
  int max_crashes = 3;          // 0: any number
  double spike = 1.5;           // 0: nothing counts as one
  StepPolicy on_spike = StepPolicy::apply;
  StepPolicy on_non_finite = StepPolicy::stop;
  int max_skips = 10;
  bool operator==(const HealthSection&) const = default;
};

// 0 stands for no limit.
struct PowerSection {
  double budget_w = 0;
  double max_temperature_c = 0;
  double ramp_w_per_s = 0;
  bool set_gpu_limits = false;

  bool needs_watts() const { return budget_w > 0 || ramp_w_per_s > 0; }
  bool operator==(const PowerSection&) const = default;
};

struct ListenAddress {
  std::string host = "127.0.0.1";  // empty: nothing is served
  int port = 9470;                 // 0: any
  bool is_auto = true;             // any other port will do where that one is taken
  bool operator==(const ListenAddress&) const = default;
};

struct ObserveSection {
  ListenAddress listen;
  bool tensorboard = true;
  std::vector<int64_t> trace_steps;
  bool operator==(const ObserveSection&) const = default;
};

// The settings that are still to be decided from the model, the data or the run's checkpoint.
// Until then, each holds a stand-in.
struct OpenSettings {
  bool seq_len = false;
  bool steps = false;
  bool batch = false;
  bool lr = false;
  bool warmup_steps = false;

  bool operator==(const OpenSettings&) const = default;
};

struct RunConfig {
  Path folder;  // of the run file; its paths are relative to this
  RunSection run;
  ModelSection model;
  DataSection data;
  TrainSection train;
  OptimizerSection optimizer;
  ParallelSection parallel;
  EvalSection eval;
  CheckpointSection checkpoint;
  ClusterSection cluster;
  HealthSection health;
  PowerSection power;
  ObserveSection observe;
  OpenSettings open;
  // As written, by key: the settings that all machines of a run must agree on.
  std::map<std::string, std::string> common;
  bool operator==(const RunConfig&) const = default;
};

// The spellings of the run file.
std::string name_of(Shard shard);
std::string name_of(Recompute recompute);
std::string name_of(PipelineSchedule schedule);
std::string name_of(StepPolicy policy);

constexpr int kMaxSkips = 30;

}  // namespace grappe
