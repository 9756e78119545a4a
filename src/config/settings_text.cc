// Builds each section as an ordered list of JSON values, and prints those in TOML syntax.
#include "config/settings_text.h"

#include "base/text.h"
#include "config/run_file.h"
#include "config/setting.h"
#include "config/spellings.h"
#include "config/toml_text.h"
#include "io/location.h"

namespace grappe {
namespace {

// A null value leaves its key out.
using Table = std::vector<std::pair<std::string, Json>>;

std::string toml_key(const std::string& key) {
  const auto is_bare = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !key.empty() && std::ranges::all_of(key, is_bare) ? key : toml_string(key);
}

std::string toml_value(const Json& value) {
  if (value.is_string()) return toml_string(value);
  if (value.is_primitive()) return to_text(value);
  std::vector<std::string> items;
  for (const auto& [key, item] : value.items())
    items.push_back((value.is_object() ? toml_key(key) + " = " : "") + toml_value(item));
  if (value.is_object()) return "{ " + join(items, ", ") + " }";
  const std::string line = "[" + join(items, ", ") + "]";
  return line.size() <= 80 ? line : "[\n  " + join(items, ",\n  ") + ",\n]";
}

std::string toml_table(std::string_view name, const Table& table) {
  std::string text = fmt::format("\n[{}]\n", name);
  for (const auto& [key, value] : table) {
    if (!value.is_null()) text += fmt::format("{} = {}\n", toml_key(key), toml_value(value));
  }
  return text;
}

Table members_of(const Json& object) {
  Table table;
  for (const auto& [key, value] : object.items()) table.emplace_back(key, value);
  return table;
}

template <class Choice, size_t N>
Json choice_value(Choice choice, const Spellings<N>& names) {
  return names.at(static_cast<size_t>(choice));
}

template <class Choice, size_t N>
Json choice_value(std::optional<Choice> choice, const Spellings<N>& names) {
  return choice ? choice_value(*choice, names) : "auto";
}

Json count_or_word(std::optional<int> count, const char* word) {
  return count ? Json(*count) : word;
}
Json or_auto(const std::string& text) { return text.empty() ? "auto" : text; }
Json limit_value(double limit) { return limit > 0 ? Json(limit) : "none"; }
Json path_value(const Path& path) { return path.empty() ? Json() : Json(absolute_location(path)); }

Json sources_value(const std::vector<DataSource>& sources) {
  Json list = Json::array();
  for (const auto& [paths, weight, field, name] : sources) {
    Json entry = {{"path", paths}};
    if (weight > 0) entry["weight"] = weight;
    if (!field.empty()) entry["field"] = field;
    if (!name.empty()) entry["name"] = name;
    list.push_back(entry.size() == 1 && paths.size() == 1 ? Json(paths[0]) : entry);
  }
  return list;
}

Table lora_table(const LoraSection& lora) {
  const bool has_all = lora.targets && lora.targets->empty();
  return {{"rank", lora.rank},
          {"alpha", lora.alpha},
          {"targets", has_all ? Json("all") : Json(lora.targets)},
          {"from", lora.from.empty() ? Json() : Json(lora.from)},
          {"base", choice_value(lora.base, kBaseTypes)}};
}

std::string optional_tables(const RunConfig& config) {
  std::string text;
  if (config.lora) text += toml_table("lora", lora_table(*config.lora));
  if (const MoeSection& moe = config.moe; moe.balance) {
    text += toml_table(
        "moe", {{"balance", choice_value(moe.balance, kBalances)},
                {"balance_weight", moe.balance_weight ? Json(*moe.balance_weight) : Json("auto")}});
  }
  if (config.dpo) text += toml_table("dpo", {{"beta", config.dpo->beta}});
  if (const auto& distill = config.distill) {
    text += toml_table("distill", {{"teacher", distill->teacher},
                                   {"weight", distill->weight},
                                   {"temperature", distill->temperature}});
  }
  return text;
}

Table data_table(const DataSection& data) {
  return {{"train", sources_value(data.train)},
          {"eval", sources_value(data.eval)},
          {"tokenizer", data.tokenizer},
          {"chat_template", data.chat_template},
          {"encoding", data.encoding},
          {"seq_len", data.seq_len},
          {"shuffle", data.shuffle},
          {"field", or_auto(data.field)},
          {"prompt_field", data.prompt_field},
          {"completion_field", data.completion_field},
          {"held_out", data.held_out},
          {"isolate", data.isolate},
          {"skip_broken", data.skip_broken},
          {"overlong", choice_value(data.skips_overlong, kOverlongPolicies)}};
}

Table train_table(const TrainSection& train) {
  return {{"steps", train.steps},
          {"stop_at", train.stop_at == INT64_MAX ? Json("end") : Json(train.stop_at)},
          {"batch", train.batch},
          {"micro_batch", count_or_word(train.micro_batch, "auto")},
          {"precision", choice_value(train.precision, kPrecisions)},
          {"exact", train.exact}};
}

Table optimizer_table(const OptimizerSection& optimizer) {
  return {{"name", choice_value(optimizer.name, kOptimizers)},
          {"lr", optimizer.lr},
          {"min_lr", optimizer.min_lr},
          {"schedule", choice_value(optimizer.schedule, kSchedules)},
          {"warmup_steps", optimizer.warmup_steps},
          {"betas", Json::array({optimizer.beta1, optimizer.beta2})},
          {"eps", optimizer.eps},
          {"weight_decay", optimizer.weight_decay},
          {"clip_norm", optimizer.clip_norm},
          {"moments", choice_value(optimizer.moments, kMoments)},
          {"outer_lr", optimizer.outer_lr},
          {"outer_momentum", optimizer.outer_momentum}};
}

Table parallel_table(const ParallelSection& parallel) {
  return {{"tensor", count_or_word(parallel.tensor, "auto")},
          {"pipeline", count_or_word(parallel.pipeline, "auto")},
          {"context", count_or_word(parallel.context, "auto")},
          {"expert", count_or_word(parallel.expert, "auto")},
          {"schedule", choice_value(parallel.schedule, kPipelineSchedules)},
          {"shard", choice_value(parallel.shard, kShards)},
          {"shard_group", count_or_word(parallel.shard_group, "auto")},
          {"recompute", choice_value(parallel.recompute, kRecomputes)},
          {"offload", choice_value(parallel.offload, kOffloads)},
          {"sync_every", parallel.sync_every}};
}

Json interval_value(const Interval& every) {
  if (every.steps > 0) return every.steps;
  return every.seconds > 0 ? fmt::format("{:f}s", every.seconds) : "auto";
}

Table cluster_table(const ClusterSection& cluster) {
  const StoreAddress& store = cluster.store;
  const std::string url =
      fmt::format("etcd{}://{}{}{}", store.uses_tls ? "s" : "", join(store.endpoints, ","),
                  store.prefix.empty() || store.prefix.starts_with('/') ? "" : "/", store.prefix);
  return {{"store", store.endpoints.empty() ? "embedded" : url},
          {"min_workers", cluster.min_workers},
          {"max_workers", count_or_word(cluster.max_workers, "all")},
          {"max_restarts", cluster.max_restarts},
          {"timeout_s", cluster.timeout_s},
          {"interface", or_auto(cluster.interface)},
          {"tls_ca", path_value(cluster.tls_ca)},
          {"tls_cert", path_value(cluster.tls_cert)},
          {"tls_key", path_value(cluster.tls_key)},
          {"credentials", path_value(cluster.credentials)}};
}

Table health_table(const HealthSection& health) {
  return {{"self_test", health.self_test},
          {"balance", health.balance},
          {"replace_after_s", health.replace_after_s},
          {"audit", health.audit},
          {"max_crashes", health.max_crashes},
          {"spike", health.spike},
          {"on_spike", choice_value(health.on_spike, kStepPolicies)},
          {"on_non_finite", choice_value(health.on_non_finite, kStepPolicies)},
          {"max_skips", health.max_skips}};
}

Table power_table(const PowerSection& power) {
  return {{"budget_w", limit_value(power.budget_w)},
          {"max_temperature_c", limit_value(power.max_temperature_c)},
          {"ramp_w_per_s", limit_value(power.ramp_w_per_s)},
          {"set_gpu_limits", power.set_gpu_limits}};
}

Table observe_table(const ObserveSection& observe) {
  const auto& [host, port, is_auto] = observe.listen;
  const bool is_ipv6 = host.find(':') != std::string::npos;
  std::string address = fmt::format("{}:{}", is_ipv6 ? "[" + host + "]" : host, port);
  if (host.empty()) {
    address = "none";
  } else if (is_auto) {
    address = "auto";
  }
  return {{"listen", address},
          {"tensorboard", observe.tensorboard},
          {"trace_steps", observe.trace_steps},
          {"mlflow", observe.mlflow.empty() ? "none" : observe.mlflow}};
}

// Each lists only what it changes.
std::string phase_tables(const RunConfig& config) {
  std::string text;
  for (size_t index = 1; index <= config.phases.size(); ++index) {
    const RunConfig before = settings_in_phase(config, index - 1);
    const RunConfig now = settings_in_phase(config, index);
    text += fmt::format("\n[[phase]]\nstart = {}\n", config.phases[index - 1].start_step);
    const auto add_changes = [&](std::string_view section, const Table& old, const Table& table) {
      for (size_t i = 0; i < table.size(); ++i) {
        if (table[i] != old[i])
          text += fmt::format("{}.{} = {}\n", section, table[i].first, toml_value(table[i].second));
      }
    };
    add_changes("data", data_table(before.data), data_table(now.data));
    add_changes("train", train_table(before.train), train_table(now.train));
    add_changes("parallel", parallel_table(before.parallel), parallel_table(now.parallel));
  }
  return text;
}

void flatten(const std::string& key, const Json& value, Json& flat) {
  if (!value.is_object() && key != "phase") {
    flat[key] = value.is_array() ? Json(to_text(value)) : value;
    return;
  }
  int phase = 1;
  for (const auto& [name, member] : value.items()) {
    const std::string last = value.is_array() ? std::to_string(++phase) : name;
    flatten(key.empty() ? last : fmt::format("{}.{}", key, last), member, flat);
  }
}

}  // namespace

// All of JSON's escapes are valid in TOML, but TOML also needs DEL escaped.
std::string toml_string(const std::string& text) {
  return replaced(to_text(text), "\x7f", "\\u007f");
}

std::string settings_text(const RunConfig& config, const Json& provenance) {
  const RunSection& run = config.run;
  const ModelSection& model = config.model;
  return "# The settings of the run's latest start. It is a run file, and Grappe writes it "
         "anew.\n" +
         toml_table(kProvenanceTable, members_of(provenance)) +
         toml_table("run", {{"dir", path_value(run.dir)},
                            {"seed", run.seed},
                            {"device", choice_value(run.device, kDevices)},
                            {"threads", count_or_word(run.threads, "auto")}}) +
         toml_table("model", {{"from", model.from.empty() ? Json() : Json(model.from)},
                              {"init", choice_value(model.random_init, kInits)}}) +
         toml_table("model.config", members_of(Json::parse(model.config_json))) +
         optional_tables(config) + toml_table("data", data_table(config.data)) +
         toml_table("train", train_table(config.train)) +
         toml_table("optimizer", optimizer_table(config.optimizer)) +
         toml_table("parallel", parallel_table(config.parallel)) +
         toml_table("eval", {{"every", config.eval.every},
                             {"samples", count_or_word(config.eval.samples, "all")}}) +
         toml_table("checkpoint", {{"every", interval_value(config.checkpoint.every)},
                                   {"keep", config.checkpoint.keep}}) +
         toml_table("cluster", cluster_table(config.cluster)) +
         toml_table("health", health_table(config.health)) +
         toml_table("power", power_table(config.power)) +
         toml_table("observe", observe_table(config.observe)) + phase_tables(config);
}

Json flat_settings(std::string_view text) {
  const toml::table table = parse_toml(text, "settings.toml");
  Json flat = Json::object();
  flatten("", Json::parse(Setting(table, "").table_as_json()), flat);
  return flat;
}

}  // namespace grappe
