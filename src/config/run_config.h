// The parsed run file, with one struct for each TOML section. docs/run-file.md describes the keys.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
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
enum class OptimizerName { adamw, muon };
enum class Moments { fp32, bf16, eight_bit };
enum class BaseType { fp32, bf16, nf4 };
enum class Offload { none, optimizer, all };
enum class Balance { loss, bias, none };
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
  std::string config_json = "{}";                         // [model.config]
  std::map<std::string, std::string> config_locations{};  // "run.toml:12", by key
  bool operator==(const ModelSection&) const = default;
};

// What the run file leaves out comes from the adapter in `from`, or else from the defaults.
struct LoraSection {
  std::optional<int> rank{};
  std::optional<double> alpha{};
  std::optional<std::vector<std::string>> targets{};  // an empty list stands for "all"
  std::string from{};                                 // as written: a folder, or a hub id
  std::optional<BaseType> base{};

  bool operator==(const LoraSection&) const = default;
};

struct MoeSection {
  std::optional<Balance> balance{};
  std::optional<double> balance_weight{};

  bool operator==(const MoeSection&) const = default;
};

struct DpoSection {
  double beta = 0.1;

  bool operator==(const DpoSection&) const = default;
};

struct DistillSection {
  std::string teacher{};  // as written: a folder, or a hub id
  double weight = 0.5;
  double temperature = 1;

  bool operator==(const DistillSection&) const = default;
};

// An entry of data.train or data.eval.
struct DataSource {
  std::vector<std::string> paths;  // files, folders or glob patterns, as written
  double weight = 0;               // 0 if it is not part of a mixture
  std::string field{};             // overrides data.field
  std::string name{};              // set if an evaluation set is also reported separately
  bool operator==(const DataSource&) const = default;
};

struct FieldNames {
  std::string text{};  // empty means "text", unless the records have completions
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
  bool isolate = false;  // document masking
  bool skip_broken = false;
  bool skips_overlong = false;
  // These two are not run file keys. They are stored with a run.
  bool holds_out_documents = true;  // false holds out samples instead
  int64_t template_time = 0;        // the chat template's date, in seconds since 1970

  bool evaluates() const { return !eval.empty() || held_out > 0; }
  bool operator==(const DataSection&) const = default;
};

struct TrainSection {
  int64_t steps = 1000;
  double epochs = 0;   // set if the run file gives the length in epochs
  int64_t tokens = 0;  // set if the run file gives the length in tokens
  int64_t batch = 32;
  std::optional<int> micro_batch{};
  std::optional<Precision> precision{};
  bool exact = false;
  int64_t stop_at = INT64_MAX;

  // `steps` is the length of the schedule.
  int64_t last_step() const { return stop_at < steps ? stop_at : steps; }
  bool operator==(const TrainSection&) const = default;
};

// After a run is extended, the learning rate ramps up from `rate`, which it had at `step`.
struct ExtensionRamp {
  int64_t step = 0;  // 0 means no ramp
  double rate = 0;

  bool operator==(const ExtensionRamp&) const = default;
};

struct OptimizerSection {
  OptimizerName name = OptimizerName::adamw;
  double lr = 3e-4;
  double min_lr = 0;
  Schedule schedule = Schedule::cosine;
  int64_t warmup_steps = 0;
  double warmup_fraction = 0;  // set if the run file gives the warmup as a fraction of the steps
  // `ramp` and `origin` are not run file keys.
  ExtensionRamp ramp{};
  int64_t origin = 0;  // the step after which a branch restarted the schedule
  double beta1 = 0.9;
  double beta2 = 0.95;
  double eps = 1e-8;
  double weight_decay = 0.1;
  double clip_norm = 1.0;  // 0: no clipping
  Moments moments = Moments::fp32;
  // DiLoCo's outer optimizer.
  double outer_lr = 0.7;
  double outer_momentum = 0.9;
  bool operator==(const OptimizerSection&) const = default;
};

struct ParallelSection {
  std::optional<int> tensor{};
  std::optional<int> pipeline{};
  std::optional<int> context{};
  std::optional<int> expert{};
  std::optional<PipelineSchedule> schedule{};
  std::optional<Shard> shard{};
  std::optional<int> shard_group{};
  std::optional<Recompute> recompute{};
  std::optional<Offload> offload{};
  int64_t sync_every = 1;  // above 1, the number of steps between DiLoCo's outer steps
  // The run can have only multiples of this many workers.
  int64_t worker_unit() const {
    const int64_t exchanging = std::lcm<int64_t>(context.value_or(1), expert.value_or(1));
    return int64_t{tensor.value_or(1)} * pipeline.value_or(1) *
           std::min<int64_t>(std::lcm(exchanging, shard_group.value_or(1)), 1 << 20);
  }

  bool operator==(const ParallelSection&) const = default;
};

// At most one of the two is set. With neither, the run chooses an interval in time itself.
struct Interval {
  int64_t steps = 0;
  double seconds = 0;
  bool operator==(const Interval&) const = default;
};

struct EvalSection {
  int64_t every = 500;
  std::optional<int> samples{};  // empty means "all"
  bool operator==(const EvalSection&) const = default;
};

struct CheckpointSection {
  Interval every{};
  int64_t keep = 3;
  bool operator==(const CheckpointSection&) const = default;
};

// The address of the etcd store. With no endpoints, the embedded store is used.
struct StoreAddress {
  std::vector<std::string> endpoints{};  // HOST:PORT
  bool uses_tls = false;
  std::string prefix{};  // if empty, it is derived from run.dir
  bool operator==(const StoreAddress&) const = default;
};

struct ClusterSection {
  StoreAddress store;
  int min_workers = 1;
  std::optional<int> max_workers{};  // empty means "all"
  int max_restarts = 5;
  double timeout_s = 10;
  std::string interface {};  // if empty, the interface of the route to the store
  Path tls_ca{};
  Path tls_cert{};
  Path tls_key{};
  Path credentials{};
  bool operator==(const ClusterSection&) const = default;
};

struct HealthSection {
  bool self_test = true;
  bool balance = true;
  double replace_after_s = 60;  // 0 means that a straggler is never evicted
  double audit = 0.01;          // the fraction of the time spent on audits
  int max_crashes = 3;          // 0 means no limit
  double spike = 1.5;           // 0 turns spike detection off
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
  std::string host = "127.0.0.1";  // if empty, nothing is served
  int port = 9470;                 // 0 means any free port
  bool is_auto = true;             // use another port if this one is taken
  bool operator==(const ListenAddress&) const = default;
};

struct ObserveSection {
  ListenAddress listen;
  bool tensorboard = true;
  std::vector<int64_t> trace_steps;
  std::string mlflow;  // the tracking server's URL, or empty
  bool operator==(const ObserveSection&) const = default;
};

// Marks the settings that are still to be resolved from the model, the data or the run's
// checkpoint. Until then, each holds a placeholder value.
struct UnresolvedSettings {
  bool seq_len = false;
  bool steps = false;
  bool batch = false;
  bool lr = false;
  bool warmup_steps = false;

  bool operator==(const UnresolvedSettings&) const = default;
};

// A [[phase]], with all that it keeps from the tables before it.
struct PhaseSection {
  int64_t start_step = 0;  // one of these two is set
  double start_share = 0;
  DataSection data{};
  int64_t batch = 0;
  std::optional<int> micro_batch{};
  ParallelSection parallel{};
  UnresolvedSettings open{};

  bool operator==(const PhaseSection&) const = default;
};

struct RunConfig {
  Path folder;  // the run file's folder, where its relative paths start
  RunSection run;
  ModelSection model;
  MoeSection moe;
  // These three are set if the run file has their tables.
  std::optional<LoraSection> lora;
  std::optional<DpoSection> dpo;
  std::optional<DistillSection> distill;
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
  std::vector<PhaseSection> phases;
  UnresolvedSettings open;
  // The settings that all machines of a run must agree on, by key and as written.
  std::map<std::string, std::string> common;
  bool operator==(const RunConfig&) const = default;
};

// The settings of one phase. Those of index 0 are the ones before the first [[phase]].
RunConfig settings_in_phase(RunConfig config, size_t index);

// These return the run file's spellings.
std::string name_of(Shard shard);
std::string name_of(Recompute recompute);
std::string name_of(PipelineSchedule schedule);
std::string name_of(StepPolicy policy);
std::string name_of(Moments moments);
std::string name_of(Offload offload);

constexpr int kMaxSkips = 30;
constexpr int kDefaultLoraRank = 16;
constexpr int kMaxLoraRank = 4096;

}  // namespace grappe
