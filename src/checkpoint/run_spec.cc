// The JSON keys are the fields' names, so renaming a field changes the checkpoint format.
#include "checkpoint/run_spec.h"

#include <cmath>
#include <string_view>

namespace grappe {

NLOHMANN_JSON_SERIALIZE_ENUM(Precision, {{Precision::fp32, "fp32"}, {Precision::bf16, "bf16"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Schedule, {{Schedule::cosine, "cosine"},
                                        {Schedule::linear, "linear"},
                                        {Schedule::wsd, "wsd"},
                                        {Schedule::constant, "constant"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(InitialWeights, pretrained_hash, seed, deviation)
NLOHMANN_JSON_SERIALIZE_ENUM(BaseType, {{BaseType::fp32, "fp32"},
                                        {BaseType::bf16, "bf16"},
                                        {BaseType::nf4, "nf4"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Range, begin, end)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LoraSpec, rank, alpha, targets, added_tokens, base)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelSpec, architecture, initial_weights, lora,
                                   initial_adapter_hash)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ObjectiveSpec, dpo_beta, teacher_hash)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WeightOrigins, model, adapter)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataSpec, tokens, seq_len, batch, seed, shuffle, held_out,
                                   isolate, skips_overlong)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataOrder::Source, tokens, weight, shuffle, drawn, credited,
                                   seen)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataOrder, step, position, tokens, sources)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PhaseSpec, index, start, data, order)
NLOHMANN_JSON_SERIALIZE_ENUM(OptimizerName,
                             {{OptimizerName::adamw, "adamw"}, {OptimizerName::muon, "muon"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExtensionRamp, step, rate)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ScheduleSpec, steps, lr, min_lr, schedule, warmup_steps,
                                   warmup_fraction, ramp, origin)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExactModeSettings, exact, micro_batch, precision, tensor,
                                   context, device, libraries, build)

namespace {

class Changes {
 public:
  void compare(std::string_view key, const Json& before, const Json& now) {
    if (before != now) add(key, to_text(before), to_text(now));
  }

  // Compares key by key. Floats are equal if they agree to the six digits that every format keeps.
  void compare_tables(const std::string& prefix, const Json& before, const Json& now) {
    for (const auto& [key, old] : before.items()) {
      const Json& value = member(now, key);
      if (old.is_object()) {
        compare_tables(prefix + key + ".", old, value);
      } else if (!are_near(old, value)) {
        compare(prefix + key, old, value);
      }
    }
  }

  void add(std::string_view key, const std::string& before, const std::string& now) {
    found_.push_back(fmt::format("{} was {}, and is now {}", key, before, now));
  }

  std::vector<std::string> take() { return std::move(found_); }

 private:
  static bool are_near(const Json& a, const Json& b) {
    if (!a.is_number_float() || !b.is_number_float()) return false;
    return std::abs(a.get<double>() - b.get<double>()) <= 5e-6 * std::abs(b.get<double>());
  }

  std::vector<std::string> found_;
};

std::string describe(const InitialWeights& weights) {
  if (!weights.pretrained_hash.empty())
    return "pretrained, with the hash " + weights.pretrained_hash;
  return fmt::format("random, from seed {} with deviation {}", weights.seed, weights.deviation);
}

}  // namespace

std::string describe(const DataFingerprint& tokens) {
  return fmt::format("{} tokens with the hash {}", tokens.count, tokens.hash);
}

int64_t DataOrder::samples_after(int64_t later_step, int64_t batch) const {
  int64_t samples = position_after(later_step, batch);
  for (const Source& source : sources) samples += source.credited + source.drawn;
  return samples;
}

std::vector<std::string> differences(const ModelSpec& before, const ModelSpec& now) {
  Changes changes;
  changes.compare_tables("", before.architecture, now.architecture);
  if (before.initial_weights != now.initial_weights)
    changes.add("the initial state of the weights", describe(before.initial_weights),
                describe(now.initial_weights));
  if (before.lora && now.lora) {
    const Json lora = now.lora;
    for (const Json old = before.lora; const auto& [key, value] : old.items())
      changes.compare(key == "added_tokens" ? "the range of added tokens" : "lora." + key, value,
                      lora[key]);
    changes.compare("the hash of lora.from", before.initial_adapter_hash, now.initial_adapter_hash);
  } else if (before.lora || now.lora) {
    changes.add("[lora]", before.lora ? "there" : "absent", now.lora ? "there" : "absent");
  }
  return changes.take();
}

std::vector<std::string> differences(const DataSpec& before, const DataSpec& now) {
  const auto overlong = [](const DataSpec& data) {
    return data.skips_overlong ? "skip" : "truncate";
  };
  Changes changes;
  changes.compare("data.held_out", before.held_out, now.held_out);
  changes.compare("data.isolate", before.isolate, now.isolate);
  changes.compare("data.overlong", overlong(before), overlong(now));
  changes.compare("data.seq_len", before.seq_len, now.seq_len);
  changes.compare("data.shuffle", before.shuffle, now.shuffle);
  if (before.tokens != now.tokens)
    changes.add("data.train", describe(before.tokens), describe(now.tokens));
  changes.compare("run.seed", before.seed, now.seed);
  changes.compare("train.batch", before.batch, now.batch);
  return changes.take();
}

std::vector<std::string> differences(const ExactModeSettings& before,
                                     const ExactModeSettings& now) {
  Changes changes;
  changes.compare("parallel.context", before.context, now.context);
  changes.compare("parallel.tensor", before.tensor, now.tensor);
  changes.compare("the build", before.build, now.build);
  changes.compare("the device", before.device, now.device);
  if (!before.libraries.empty())
    changes.compare("the set of the device's libraries", before.libraries, now.libraries);
  changes.compare("train.exact", before.exact, now.exact);
  changes.compare("train.micro_batch", before.micro_batch, now.micro_batch);
  changes.compare("train.precision", before.precision, now.precision);
  return changes.take();
}

void to_json(Json& json, const DataFingerprint& tokens) {
  json = {{"count", tokens.count}, {"hash", tokens.hash}};
}

void from_json(const Json& json, DataFingerprint& tokens) {
  tokens = {.count = json.at("count"), .hash = json.at("hash")};
}

void to_json(Json& json, const RunSpec& spec) {
  json = {{"model", spec.model},
          {"objective", spec.objective},
          {"origins", spec.origins},
          {"data", spec.data},
          {"order", spec.order},
          {"phase", spec.phase},
          {"phase_start", spec.phase_start},
          {"earlier_phases", spec.earlier_phases},
          {"planned_tokens", spec.planned_tokens},
          {"optimizer", spec.optimizer},
          {"schedule", spec.schedule},
          {"numerics", spec.numerics},
          {"holds_out_documents", spec.holds_out_documents},
          {"template_time", spec.template_time},
          {"checkpoint_every", spec.checkpoint_every},
          {"commits", spec.commits}};
}

void from_json(const Json& json, RunSpec& spec) {
  json.at("model").get_to(spec.model);
  json.at("objective").get_to(spec.objective);
  json.at("origins").get_to(spec.origins);
  json.at("data").get_to(spec.data);
  json.at("order").get_to(spec.order);
  json.at("phase").get_to(spec.phase);
  json.at("phase_start").get_to(spec.phase_start);
  json.at("earlier_phases").get_to(spec.earlier_phases);
  json.at("planned_tokens").get_to(spec.planned_tokens);
  json.at("optimizer").get_to(spec.optimizer);
  json.at("schedule").get_to(spec.schedule);
  json.at("numerics").get_to(spec.numerics);
  json.at("holds_out_documents").get_to(spec.holds_out_documents);
  json.at("template_time").get_to(spec.template_time);
  json.at("checkpoint_every").get_to(spec.checkpoint_every);
  json.at("commits").get_to(spec.commits);
}

std::string encode_numerics(const ExactModeSettings& numerics) { return to_text(numerics); }

ExactModeSettings decode_numerics(const std::string& text) {
  return Json::parse(text).get<ExactModeSettings>();
}

}  // namespace grappe
