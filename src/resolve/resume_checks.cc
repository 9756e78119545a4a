#include "resolve/resume_checks.h"

#include "base/hash.h"
#include "base/text.h"
#include "base/version.h"
#include "models/config_json.h"

namespace grappe {
namespace {

constexpr const char* kInitialWeights = "the initial weights";

std::string pretrained_weights(uint64_t fingerprint) {
  return "pretrained, with the hash " + to_hex(fingerprint);
}

}  // namespace

bool started_from(const Checkpoint& checkpoint, uint64_t weights_fingerprint) {
  return member(member(checkpoint.record(), "model"), kInitialWeights) ==
         pretrained_weights(weights_fingerprint);
}

Json model_record(const RunConfig& config, const ModelConfig& model,
                  std::optional<uint64_t> weights_fingerprint) {
  Json record = architecture_of(model);
  record[kInitialWeights] = weights_fingerprint
                                ? pretrained_weights(*weights_fingerprint)
                                : fmt::format("random, from seed {} with deviation {}",
                                              config.run.seed, model.init_deviation);
  return record;
}

Json data_record(const RunConfig& config, const std::string& tokens) {
  return {{"data.train", tokens},
          {"data.seq_len", config.data.seq_len},
          {"data.shuffle", config.data.shuffle},
          {"data.held_out", config.data.held_out},
          {"data.isolate", config.data.isolate},
          {"data.overlong", config.data.skips_overlong ? "skip" : "truncate"},
          {"run.seed", config.run.seed},
          {"train.batch", config.train.batch}};
}

Json numerics_record(const Layout& layout, const DeviceTraits& device) {
  Json record = {{"train.exact", layout.exact},
                 {"train.micro_batch", layout.micro_batch},
                 {"train.precision", precision_name(layout.type)},
                 {"parallel.tensor", layout.tensor},
                 {"the device", device.model},
                 {"the build", build_description()}};
  if (!device.libraries.empty()) record["the set of the device's libraries"] = device.libraries;
  return record;
}

// Keys that a later release adds are not in `before`, and so do not count.
void check_same(const Checkpoint& checkpoint, const std::string& part, const Json& now) {
  const std::vector<std::string> found = differences(member(checkpoint.record(), part), now);
  if (found.empty()) return;
  const std::string refusal =
      fmt::format("cannot resume from {} with {}:\n  {}", checkpoint.folder().string(),
                  part == "model" ? "another model" : "other data", join(found, "\n  "));
  if (part == "model") reject("{}\nUndo the change, or choose another run.dir", refusal);
  const bool may_be_corrected =
      !checkpoint.record().contains("resolved") &&
      member(member(checkpoint.record(), part), "data.train") != now["data.train"];
  const std::string run = checkpoint.folder().parent_path().parent_path();
  reject(
      "{0}\n{1}. To go on from these weights and optimizer state, run `grappe branch {2} {2}-2`, "
      "and train with that as run.dir",
      refusal,
      may_be_corrected ? "If the files are as they were, this Grappe has corrected how they are "
                         "read, which gives other samples (see CHANGELOG.md)"
                       : "Undo the change, or choose another run.dir",
      run);
}

void keep_exact_choices(const Json& numerics, LayoutConstraints& constraints) {
  if (!constraints.exact || member(numerics, "train.exact") != true) return;
  if (!constraints.micro_batch)
    constraints.micro_batch = numerics.at("train.micro_batch").get<int>();
  if (!constraints.precision)
    constraints.precision =
        numerics.at("train.precision") == "bf16" ? Precision::bf16 : Precision::fp32;
  const int tensor = numerics.at("parallel.tensor");
  const int64_t each_copy = int64_t{tensor} * constraints.parallel.pipeline.value_or(1);
  if (!constraints.parallel.tensor && constraints.workers % each_copy == 0)
    constraints.parallel.tensor = tensor;
}

}  // namespace grappe
