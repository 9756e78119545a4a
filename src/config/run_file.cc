// One table, kKeys, lists every key with the code that validates and stores its value.
#include "config/run_file.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "config/key_hints.h"
#include "config/setting.h"
#include "config/spellings.h"
#include "config/toml_text.h"
#include "io/location.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr int64_t kMaxSteps = 1'000'000'000'000;
constexpr std::string_view kPhaseTable = "phase";
constexpr size_t kMaxPhases = 64;
constexpr int kMaxBatch = 1'000'000;
constexpr int kMaxWorkers = 1'000'000;

// Stores the value, or marks the setting as still to be resolved if it is "auto".
template <class Field, class Value>
void set_or_defer(Field& field, bool& is_open, std::optional<Value> value) {
  is_open = !value;
  if (value) field = *value;
}

void read_warmup(const Setting& value, RunConfig& config) {
  if (value.is("auto")) return;
  const std::optional<double> fraction = value.percentage();
  config.open.warmup_steps = fraction.value_or(0) > 0;
  config.optimizer.warmup_fraction = fraction.value_or(0);
  if (!fraction) config.optimizer.warmup_steps = value.integer(0, kMaxSteps);
}

// Any key of an optional table turns that table on.
template <class Section>
Section& present(std::optional<Section>& section) {
  if (!section) section.emplace();
  return *section;
}

double read_up_to(const Setting& value, double most) {
  if (value.positive() > most) value.expected(fmt::format("a number above 0, up to {}", most));
  return value.positive();
}

std::vector<std::string> read_targets(const Setting& value) {
  std::vector<std::string> names =
      value.names(R"("all", or a list of modules such as ["q_proj", "v_proj"])");
  if (names.size() == 1 && (names[0] == "all" || names[0] == "all-linear")) names.clear();
  return names;
}

struct Key {
  std::string_view name;
  void (*read)(const Setting& value, RunConfig& config);
};

// clang-format off
#define KEY(name, statement) Key{name, [](const Setting& v, [[maybe_unused]] RunConfig& c) { statement; }}
constexpr std::array kKeys = {
    KEY("run.dir", c.run.dir = resolve_location(c.folder, v.text())),
    KEY("run.seed", c.run.seed = v.integer(0, std::numeric_limits<int64_t>::max())),
    KEY("run.device", c.run.device = v.choice_or_auto<DeviceKind>(kDevices)),
    KEY("run.threads", c.run.threads = v.count_or("auto", 1024)),
    KEY("model.from", c.model.from = v.text()),
    KEY("model.init", c.model.random_init = v.choice<bool>(kInits)),
    KEY("model.config", c.model.config_json = v.table_as_json()),
    KEY("lora.rank", present(c.lora).rank = static_cast<int>(v.integer(1, kMaxLoraRank))),
    KEY("lora.alpha", present(c.lora).alpha = read_up_to(v, 1e6)),
    KEY("lora.targets", present(c.lora).targets = read_targets(v)),
    KEY("lora.from", present(c.lora).from = v.text()),
    KEY("lora.base", present(c.lora).base = v.choice_or_auto<BaseType>(kBaseTypes)),

    KEY("dpo.beta", present(c.dpo).beta = read_up_to(v, 100)),

    KEY("moe.balance", c.moe.balance = v.choice_or_auto<Balance>(kBalances)),
    KEY("moe.balance_weight", c.moe.balance_weight = v.is("auto") ? std::nullopt : std::optional(v.non_negative())),

    KEY("distill.teacher", present(c.distill).teacher = v.text()),
    KEY("distill.weight", present(c.distill).weight = read_up_to(v, 1)),
    KEY("distill.temperature", present(c.distill).temperature = read_up_to(v, 100)),

    KEY("data.train", c.data.train = v.data_sources(true)),
    KEY("data.eval", c.data.eval = v.data_sources(false)),
    KEY("data.tokenizer", c.data.tokenizer = v.text()),
    KEY("data.chat_template", c.data.chat_template = v.text()),
    KEY("data.encoding", c.data.encoding = v.text()),
    KEY("data.seq_len", set_or_defer(c.data.seq_len, c.open.seq_len, v.count_or("auto", 1 << 24))),
    KEY("data.shuffle", c.data.shuffle = v.boolean()),
    KEY("data.field", c.data.field = v.is("auto") ? "" : v.text()),
    KEY("data.prompt_field", c.data.prompt_field = v.names("a field's name in quotes, or a list of them")),
    KEY("data.completion_field", c.data.completion_field = v.text()),
    KEY("data.held_out", c.data.held_out = v.fraction()),
    KEY("data.isolate", c.data.isolate = v.boolean()),
    KEY("data.skip_broken", c.data.skip_broken = v.boolean()),
    KEY("data.overlong", c.data.skips_overlong = v.choice<bool>(kOverlongPolicies)),
    KEY("train.steps", if (!v.is("auto")) c.train.steps = v.integer(1, kMaxSteps);
                       c.open.steps = v.is("auto")),
    KEY("train.epochs", c.train.epochs = v.positive()),
    KEY("train.tokens", c.train.tokens = v.large_count()),
    KEY("train.stop_at", c.train.stop_at = v.is("end") ? INT64_MAX : v.integer(1, kMaxSteps)),
    KEY("train.batch", set_or_defer(c.train.batch, c.open.batch, v.count_or("auto", kMaxBatch))),
    KEY("train.micro_batch", c.train.micro_batch = v.count_or("auto", kMaxBatch)),
    KEY("train.precision", c.train.precision = v.choice_or_auto<Precision>(kPrecisions)),
    KEY("train.exact", c.train.exact = v.boolean()),
    KEY("optimizer.name", c.optimizer.name = v.choice<OptimizerName>(kOptimizers)),
    KEY("optimizer.lr", set_or_defer(c.optimizer.lr, c.open.lr, v.non_negative_or_auto())),
    KEY("optimizer.min_lr", c.optimizer.min_lr = v.non_negative()),
    KEY("optimizer.schedule", c.optimizer.schedule = v.choice<Schedule>(kSchedules)),
    KEY("optimizer.warmup_steps", read_warmup(v, c)),
    KEY("optimizer.betas", c.optimizer.beta1 = v.list(2)[0].fraction();
                           c.optimizer.beta2 = v.list(2)[1].fraction()),
    KEY("optimizer.eps", c.optimizer.eps = v.positive()),
    KEY("optimizer.weight_decay", c.optimizer.weight_decay = v.non_negative()),
    KEY("optimizer.clip_norm", c.optimizer.clip_norm = v.non_negative()),
    KEY("optimizer.moments", c.optimizer.moments = v.choice<Moments>(kMoments)),
    KEY("optimizer.outer_lr", c.optimizer.outer_lr = v.positive()),
    KEY("optimizer.outer_momentum", c.optimizer.outer_momentum = v.fraction()),
    KEY("parallel.tensor", c.parallel.tensor = v.count_or("auto", kMaxWorkers)),
    KEY("parallel.pipeline", c.parallel.pipeline = v.count_or("auto", kMaxWorkers)),
    KEY("parallel.context", c.parallel.context = v.count_or("auto", kMaxWorkers)),
    KEY("parallel.expert", c.parallel.expert = v.count_or("auto", kMaxWorkers)),
    KEY("parallel.schedule",
        c.parallel.schedule = v.choice_or_auto<PipelineSchedule>(kPipelineSchedules)),
    KEY("parallel.shard", c.parallel.shard = v.choice_or_auto<Shard>(kShards)),
    KEY("parallel.shard_group", c.parallel.shard_group = v.count_or("auto", kMaxWorkers)),
    KEY("parallel.recompute", c.parallel.recompute = v.choice_or_auto<Recompute>(kRecomputes)),
    KEY("parallel.offload", c.parallel.offload = v.choice_or_auto<Offload>(kOffloads)),
    KEY("parallel.sync_every", c.parallel.sync_every = v.integer(1, kMaxSteps)),
    KEY("eval.every", c.eval.every = v.integer(1, kMaxSteps)),
    KEY("eval.samples", c.eval.samples = v.count_or("all", 1'000'000'000)),
    KEY("checkpoint.every", c.checkpoint.every = v.is("auto") ? Interval() : v.interval()),
    KEY("checkpoint.keep", c.checkpoint.keep = v.integer(1, 1'000'000)),
    KEY("cluster.store", c.cluster.store = v.store_address()),
    KEY("cluster.min_workers", c.cluster.min_workers = static_cast<int>(v.integer(1, kMaxWorkers))),
    KEY("cluster.max_workers", c.cluster.max_workers = v.count_or("all", kMaxWorkers)),
    KEY("cluster.max_restarts", c.cluster.max_restarts = static_cast<int>(v.integer(0, 1'000'000))),
    KEY("cluster.timeout_s", c.cluster.timeout_s = std::min(v.positive(), 86'400.0)),
    KEY("cluster.interface", c.cluster.interface = v.is("auto") ? "" : v.text()),
    KEY("cluster.tls_ca", c.cluster.tls_ca = resolve_path(c.folder, v.text())),
    KEY("cluster.tls_cert", c.cluster.tls_cert = resolve_path(c.folder, v.text())),
    KEY("cluster.tls_key", c.cluster.tls_key = resolve_path(c.folder, v.text())),
    KEY("cluster.credentials", c.cluster.credentials = resolve_path(c.folder, v.text())),
    KEY("health.self_test", c.health.self_test = v.boolean()),
    KEY("health.balance", c.health.balance = v.boolean()),
    KEY("health.replace_after_s", c.health.replace_after_s = v.non_negative()),
    KEY("health.audit", c.health.audit = v.fraction()),
    KEY("health.max_crashes", c.health.max_crashes = static_cast<int>(v.integer(0, 1'000'000))),
    KEY("health.spike", c.health.spike = v.non_negative();
                        if (c.health.spike > 0 && c.health.spike <= 1) v.expected("0, or above 1")),
    KEY("health.on_spike", c.health.on_spike = v.choice<StepPolicy>(kStepPolicies)),
    KEY("health.on_non_finite",
        c.health.on_non_finite = v.choice<StepPolicy>(std::span(kStepPolicies).first(2))),
    KEY("health.max_skips", c.health.max_skips = static_cast<int>(v.integer(1, kMaxSkips))),
    KEY("power.budget_w", c.power.budget_w = v.limit()),
    KEY("power.max_temperature_c", c.power.max_temperature_c = v.limit()),
    KEY("power.ramp_w_per_s", c.power.ramp_w_per_s = v.limit()),
    KEY("power.set_gpu_limits", c.power.set_gpu_limits = v.boolean()),
    KEY("observe.listen", c.observe.listen = v.listen_address()),
    KEY("observe.tensorboard", c.observe.tensorboard = v.boolean()),
    KEY("observe.trace_steps", c.observe.trace_steps = v.integers(1, kMaxSteps)),
    KEY("observe.mlflow", c.observe.mlflow = v.is("none") ? "" : v.http_url()),
};
#undef KEY
// clang-format on

// Keys that may differ between the machines of a run: local settings, and paths whose contents are
// compared instead.
constexpr Spellings<19> kPerMachineKeys = {
    "lora.from",           "distill.teacher", "data.chat_template", "run.dir",
    "run.device",          "run.threads",     "model.from",         "model.config",
    "data.train",          "data.eval",       "data.tokenizer",     "cluster.store",
    "cluster.interface",   "cluster.tls_ca",  "cluster.tls_cert",   "cluster.tls_key",
    "cluster.credentials", "observe.listen",  "observe.mlflow"};

toml::table parse_override(const std::string& argument) {
  const std::string line =
      fmt::format("{}={}", argument.substr(0, argument.find('=')), override_value(argument));
  return toml::parse(std::string_view(line), std::string_view("--set " + argument));
}

// Moves the TOML nodes, so that they keep their source location for later errors.
void merge(toml::table& from, toml::table& into) {
  for (auto&& [key, node] : from) {
    toml::table* existing = into[key].as_table();
    if (existing != nullptr && node.is_table()) {
      merge(*node.as_table(), *existing);
    } else {
      into.insert_or_assign(key, std::move(node));
    }
  }
}

// A run length on the command line replaces the file's, whatever the unit of either.
void drop_other_lengths(const toml::table& change, toml::table& table) {
  constexpr Spellings<3> kLengths = {"steps", "epochs", "tokens"};
  const auto is_given = [&](std::string_view key) {
    return static_cast<bool>(change["train"][key]);
  };
  toml::table* train = table["train"].as_table();
  if (train == nullptr || std::ranges::none_of(kLengths, is_given)) return;
  for (const std::string_view key : kLengths) train->erase(key);
}

void read_table(const toml::table& table, const std::string& prefix, RunConfig& config) {
  for (const auto& [word, node] : table) {
    const std::string name = prefix + std::string(word.str());
    if (name == kProvenanceTable || name == kPhaseTable) continue;
    const auto* key = std::ranges::find(kKeys, name, &Key::name);
    const bool is_section = std::ranges::any_of(
        kKeys, [&](const Key& known) { return known.name.starts_with(name + "."); });
    if (key != kKeys.end()) {
      key->read(Setting(node, name), config);
      if (std::ranges::count(kPerMachineKeys, name) == 0)
        config.common[name] = Setting(node, name).written();
    } else if (node.is_table() && prefix.empty() && (is_section || !node.as_table()->empty())) {
      read_table(*node.as_table(), name + ".", config);
    } else {
      reject("{}: unknown key {}. {}", place_of(node), name, hint_for_key(name, run_file_keys()));
    }
  }
}

void check_cluster(const ClusterSection& cluster, const std::string& origin) {
  if (cluster.max_workers.value_or(cluster.min_workers) < cluster.min_workers)
    reject("{}: cluster.max_workers is below cluster.min_workers. Change one", origin);
  if (cluster.tls_cert.empty() != cluster.tls_key.empty())
    reject("{}: cluster.tls_cert and cluster.tls_key go together. Set both", origin);
  const bool is_etcd_without_tls = !cluster.store.endpoints.empty() && !cluster.store.uses_tls;
  const bool has_certificates = !cluster.tls_ca.empty() || !cluster.tls_cert.empty();
  if (is_etcd_without_tls && has_certificates) {
    reject(
        "{}: certificates are given, and the store's URL asks for no TLS. Begin it with etcds://",
        origin);
  }
}

void check_data(const DataSection& data, const std::string& origin) {
  if (data.train.empty()) {
    reject("{}: no data. Under [data], set train = [\"corpus/*.txt\"] or the like", origin);
  }
  if (data.held_out > 0 && !data.eval.empty())
    reject("{}: data.held_out is for a run without data.eval. Drop one of the two", origin);
}

void check_combinations(const RunConfig& config, const toml::table& table,
                        const std::string& origin) {
  if (config.model.from.empty() && !table["model"]["config"]) {
    reject("{}: no model. Set model.from to a folder or hub id, or describe one in [model.config]",
           origin);
  }
  if (config.model.from.empty() && table["model"]["init"] && !config.model.random_init) {
    reject("{}: model.init = \"pretrained\" needs model.from", origin);
  }
  if (config.distill && config.distill->teacher.empty())
    reject("{}: [distill] needs a teacher. Set distill.teacher to a folder or hub id", origin);
  check_data(config.data, origin);
  const TrainSection& train = config.train;
  const int lengths_given = int{!config.open.steps} + int{train.epochs > 0} + int{train.tokens > 0};
  if (lengths_given > 1)
    reject("{}: set only one of train.steps, train.epochs and train.tokens", origin);
  if (!config.open.lr && config.optimizer.min_lr > config.optimizer.lr) {
    reject("{}: optimizer.min_lr ({}) is above optimizer.lr ({})", origin, config.optimizer.min_lr,
           config.optimizer.lr);
  }
  if (config.train.exact && config.parallel.sync_every > 1) {
    reject(
        "{}: train.exact cannot be combined with parallel.sync_every above 1, whose result "
        "depends on the number of replicas. Drop one of the two",
        origin);
  }
}

bool may_change_in_phase(const std::string& key) {
  constexpr Spellings<3> kFixed = {"data.tokenizer", "data.chat_template", "parallel.sync_every"};
  if (std::ranges::count(kFixed, key) > 0) return false;
  return key.starts_with("data.") || key.starts_with("parallel.") || key == "train.batch" ||
         key == "train.micro_batch";
}

void check_phase_keys(const toml::table& phase) {
  const std::vector<std::string> known = run_file_keys();
  for (const auto& [section, keys] : phase) {
    if (!keys.is_table()) continue;
    for (const auto& [word, node] : *keys.as_table()) {
      const std::string key = fmt::format("{}.{}", section.str(), word.str());
      if (may_change_in_phase(key) || std::ranges::count(known, key) == 0) continue;
      reject(
          "{}: {} holds for the whole run, and cannot be set in a [[phase]]. A phase may change "
          "the data, train.batch, train.micro_batch and the layout. For all else there is "
          "`grappe branch`",
          place_of(node), key);
    }
  }
}

// `current` has the settings of the phase before, and gets this one's.
PhaseSection read_phase(toml::table& table, RunConfig& current) {
  const toml::node* start = table.get("start");
  if (start == nullptr)
    reject(R"({}: a [[phase]] needs a start, such as start = "80%" or start = 1000)",
           place_of(table));
  const auto [step, share] = Setting(*start, "phase.start").step_or_share(kMaxSteps);
  const std::string origin = place_of(*start);
  current.common = {{"start", Setting(*start, "").written()}};
  table.erase("start");
  if (table.contains(kPhaseTable)) reject("{}: a phase cannot hold another", origin);
  if (table.contains("name")) reject("{}: a phase has no name. Make it a comment", origin);
  check_phase_keys(table);
  if (table["data"]["eval"]) current.data.held_out = 0;
  if (table["data"]["held_out"]) current.data.eval.clear();
  read_table(table, "", current);
  check_data(current.data, origin);
  return {.start_step = step,
          .start_share = share,
          .data = current.data,
          .batch = current.train.batch,
          .micro_batch = current.train.micro_batch,
          .parallel = current.parallel,
          .open = current.open};
}

void read_phases(toml::node& node, RunConfig& config) {
  toml::array* list = node.as_array();
  if (list == nullptr || !(list->empty() || list->is_array_of_tables()))
    reject("{}: write each phase as [[phase]], with two brackets", place_of(node));
  if (list->size() > kMaxPhases)
    reject("{}: a run has at most {} of [[phase]]", place_of(node), kMaxPhases);
  RunConfig current = config;
  for (toml::node& table : *list) {
    config.phases.push_back(read_phase(*table.as_table(), current));
    for (const auto& [key, value] : current.common)
      config.common[fmt::format("{} of phase {}", key, config.phases.size() + 1)] = value;
  }
}

}  // namespace

RunConfig settings_in_phase(RunConfig config, size_t index) {
  if (index == 0) return config;
  const PhaseSection phase = config.phases.at(index - 1);
  const DataSection first = std::exchange(config.data, phase.data);
  config.data.holds_out_documents = first.holds_out_documents;
  config.data.template_time = first.template_time;
  config.train.batch = phase.batch;
  config.train.micro_batch = phase.micro_batch;
  config.parallel = phase.parallel;
  config.open.seq_len = phase.open.seq_len;
  config.open.batch = phase.open.batch;
  return config;
}

std::string name_of(Shard shard) { return std::string(kShards.at(static_cast<size_t>(shard))); }

std::string name_of(Recompute recompute) {
  return std::string(kRecomputes.at(static_cast<size_t>(recompute)));
}

std::string name_of(PipelineSchedule schedule) {
  return std::string(kPipelineSchedules.at(static_cast<size_t>(schedule)));
}

std::string name_of(StepPolicy policy) {
  return std::string(kStepPolicies.at(static_cast<size_t>(policy)));
}

std::string name_of(Moments moments) {
  return std::string(kMoments.at(static_cast<size_t>(moments)));
}

std::string name_of(Offload offload) {
  return std::string(kOffloads.at(static_cast<size_t>(offload)));
}

std::vector<std::string> run_file_keys() {
  std::vector<std::string> names;
  names.reserve(kKeys.size());
  for (const Key& key : kKeys) names.emplace_back(key.name);
  return names;
}

void reject_url(std::string_view written) {
  // Python's pathlib turns a URL into this.
  if (written.starts_with("s3:/") && !is_in_bucket(written))
    reject("a path begins with s3:/. Write s3:// for a bucket, or ./s3:/ for a local folder");
  const size_t end = written.find("://");
  const auto is_in_scheme = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '+' || c == '-';
  };
  if (end == std::string_view::npos || end == 0 ||
      !std::ranges::all_of(written.substr(0, end), is_in_scheme))
    return;
  // The message omits the part before the host, which may hold a password.
  const size_t host = written.substr(0, written.find('/', end + 3)).rfind('@');
  reject(
      "{}{} is a URL, and a path is needed here. Mount or copy it, and give that path. Data, "
      "models, exports and run directories may be in a bucket, as s3://BUCKET/KEY. A model on "
      "the hub is OWNER/NAME, and a data set there is hf://datasets/OWNER/NAME",
      written.substr(0, end + 3),
      written.substr(host == std::string_view::npos ? end + 3 : host + 1));
}

Path resolve_location(const Path& folder, std::string_view written) {
  return is_in_bucket(written) ? absolute_location(written) : resolve_path(folder, written);
}

Path checked_location(const std::string& written) {
  if (is_in_bucket(written)) return absolute_location(written);
  reject_url(written);
  return written;
}

Path resolve_path(const Path& folder, std::string_view written) {
  reject_url(written);
  if (written.starts_with("~/")) return Path(environment("HOME")) / written.substr(2);
  std::error_code absent;
  const Path as_on_windows = folder / replaced(written, "\\", "/");
  const bool is_from_windows = written.find('\\') != std::string_view::npos &&
                               !std::filesystem::exists(folder / written, absent) &&
                               std::filesystem::exists(as_on_windows.parent_path(), absent);
  return is_from_windows ? as_on_windows : folder / written;
}

RunConfig parse_run_file(std::string_view text, const Path& path,
                         std::span<const std::string> overrides) {
  toml::table table = parse_toml(text, path.string());
  for (const std::string& argument : overrides) {
    toml::table change = parse_override(argument);
    if (change[kPhaseTable].is_table()) {
      reject(
          "--set {}: edit the phase in the run file, or replace all with --set 'phase=[{{start = "
          "100, train.batch = 64}}]'",
          argument);
    }
    drop_other_lengths(change, table);
    merge(change, table);
  }
  RunConfig config;
  config.open = {.seq_len = true, .steps = true, .batch = true, .lr = true, .warmup_steps = true};
  config.folder = path.parent_path();
  config.run.dir = config.folder / "runs" / path.stem();
  read_table(table, "", config);
  if (table["lora"]) present(config.lora);
  if (table["dpo"]) present(config.dpo);
  if (table["distill"]) present(config.distill);
  if (const toml::table* model = table["model"]["config"].as_table()) {
    for (const auto& [key, node] : *model)
      config.model.config_locations.emplace(key.str(), place_of(node));
  }
  check_combinations(config, table, path.string());
  check_cluster(config.cluster, path.string());
  if (toml::node* phases = table.get(kPhaseTable)) read_phases(*phases, config);
  config.model.random_init |= config.model.from.empty();
  return config;
}

std::string override_value(const std::string& argument) {
  const std::string origin = "--set " + argument;
  const size_t equals = argument.find('=');
  if (equals == std::string::npos || equals == 0)
    reject("{}: expected KEY=VALUE, such as --set train.steps=100", origin);
  check_key_depth(argument, origin);
  const std::string written = argument.substr(equals + 1);
  std::string quoted;
  for (const char letter : written) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter;
  }
  for (const std::string& value : {written, '"' + quoted + '"'}) {
    try {
      std::ignore = toml::parse(std::string_view(argument.substr(0, equals + 1) + value));
      return value;
    } catch (const toml::parse_error&) {
      continue;
    }
  }
  reject("{}: expected KEY=VALUE, such as --set train.steps=100", origin);
}

RunConfig settings_without_run(std::span<const std::string> overrides) {
  RunConfig config;
  config.run.dir = ".";
  for (const std::string& argument : overrides) read_table(parse_override(argument), "", config);
  check_cluster(config.cluster, "--set");
  return config;
}

RunConfig load_run_file(const Path& path, std::span<const std::string> overrides,
                        const std::optional<Path>& folder) {
  if (std::filesystem::is_directory(path)) {
    reject("{} is a folder. Give a run file, such as run.toml", path.string());
  }
  reject_url(path.native());
  if (folder) reject_url(folder->native());
  return parse_run_file(read_file(path, kMaxRunFileBytes),
                        folder ? *folder / path.filename() : path, overrides);
}

}  // namespace grappe
