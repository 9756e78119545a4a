// Which modules an adapter targets is read from its tensors, so PEFT's ways to select them all
// work.
#include "interop/peft.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/safetensors.h"
#include "interop/published_tensors.h"
#include "io/json_file.h"

namespace grappe {
namespace {

// Keys that are read, or that do not change what a stored adapter computes. Any other key must be
// unset, so an option of a later PEFT is refused too.
constexpr std::array<std::string_view, 23> kHandledKeys = {"auto_mapping",
                                                           "base_model_name_or_path",
                                                           "ensure_weight_tying",
                                                           "eva_config",
                                                           "exclude_modules",
                                                           "inference_mode",
                                                           "init_lora_weights",
                                                           "layers_pattern",
                                                           "layers_to_transform",
                                                           "lora_alpha",
                                                           "lora_dropout",
                                                           "megatron_core",
                                                           "peft_type",
                                                           "peft_version",
                                                           "qalora_group_size",
                                                           "r",
                                                           "revision",
                                                           "runtime_config",
                                                           "target_modules",
                                                           "target_parameters",
                                                           "task_type",
                                                           "trainable_token_indices",
                                                           "use_rslora"};

void refuse_other_options(const Json& config, const std::string& origin) {
  const auto refuse = [&](const std::string& key) {
    reject(
        "{} sets {} = {:.80}, which Grappe does not support. Merge the adapter with PEFT's "
        "merge_and_unload(), and use the result as the model",
        origin, key, to_text(member(config, key)));
  };
  if (member(config, "peft_type") != "LORA") refuse("peft_type");
  if (member_or<std::string>(config, "task_type", "CAUSAL_LM") != "CAUSAL_LM") refuse("task_type");
  // The other ways, such as PiSSA, also change the base's weights.
  const Json& init = member(config, "init_lora_weights");
  if (init.is_string() && init != "gaussian" && init != "eva" && init != "orthogonal")
    refuse("init_lora_weights");
  for (const auto& [key, value] : config.items()) {
    const bool is_unset = value.empty() || value == false || value == "none";
    if (!is_unset && std::ranges::count(kHandledKeys, key) == 0) refuse(key);
  }
}

Range added_tokens_in(const Json& config, const std::string& origin) {
  const Json& given = member(config, "trainable_token_indices");
  if (given.empty()) return {};
  // A table has one list for each module.
  const Json& list = given.is_object() ? given.front() : given;
  const auto ids = list.get<std::vector<int32_t>>();
  std::vector<int64_t> consecutive(ids.size());
  std::iota(consecutive.begin(), consecutive.end(), ids.empty() ? 0 : std::max(ids[0], 0));
  const bool are_alike = !given.is_object() || std::ranges::count(given, list) == std::ssize(given);
  if (ids.empty() || !are_alike || !std::ranges::equal(ids, consecutive)) {
    reject(
        "{}: Grappe supports trainable_token_indices only as one ascending run of ids, for both "
        "the embedding and the head",
        origin);
  }
  return {consecutive.front(), consecutive.back() + 1};
}

LoraSpec spec_in(const Json& config, const std::string& origin) {
  const int64_t rank = config.at("r");
  double alpha = config.at("lora_alpha");
  if (rank < 1 || rank > kMaxLoraRank || alpha <= 0)
    reject("{}: r must be from 1 to {}, and lora_alpha above 0", origin, kMaxLoraRank);
  // Its scale is alpha / sqrt(r).
  if (member_or(config, "use_rslora", false)) alpha *= std::sqrt(static_cast<double>(rank));
  return {.rank = static_cast<int>(rank),
          .alpha = alpha,
          .added_tokens = added_tokens_in(config, origin)};
}

// PEFT wraps a layer's experts once for each parameter that it adapts, gate_up_proj first. Its A is
// as Grappe's. Its B is [outputs, rank, experts], where Grappe's is [experts, outputs, rank].
constexpr std::string_view kExperts = ".experts";
constexpr std::string_view kInnerWrapper = ".experts.base_layer";
constexpr std::string_view kGateUp = ".experts.gate_up_proj";
constexpr std::string_view kDown = ".experts.down_proj";

// Before version 4.52, transformers held a wrapped text model so.
constexpr Wrapper kOlderWrapper{.model_prefix = "language_model.model.",
                                .head_prefix = "language_model.lm_head."};

// The name in the model that PEFT is given, which may be a multimodal one.
std::string name_in(const ModelDescription& model, const std::string& name) {
  return model.is_wrapped()
             ? wrapped_name(name, {.model_prefix = kWrappedPrefix, .head_prefix = "lm_head."})
             : name;
}

std::string module_of(const std::string& tensor) {
  return tensor.substr(0, tensor.rfind(".lora_"));
}

MatrixReader b_from_peft(const MatrixReader& stored, Shape shape, int64_t rank) {
  return [=, experts = shape.columns / rank](const Box& box, std::span<float> out) {
    std::vector<float> all(shape.size());
    stored({{0, shape.rows}, {0, shape.columns}}, all);
    auto to = out.begin();
    for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
      for (int64_t k = box.columns.begin; k < box.columns.end; ++k)
        *to++ = all[row % shape.rows * shape.columns + k * experts + row / shape.rows];
    }
  };
}

MatrixReader b_to_peft(const MatrixReader& own, const NamedTensor& tensor) {
  return
      [own, shape = tensor.shape, experts = tensor.experts](const Box& box, std::span<float> out) {
        std::vector<float> all(shape.size());
        own({{0, shape.rows}, {0, shape.columns}}, all);
        auto to = out.begin();
        for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
          for (int64_t i = box.columns.begin; i < box.columns.end; ++i)
            *to++ = all[(i % experts * (shape.rows / experts) + row) * shape.columns + i / experts];
        }
      };
}

// Grappe's name for a tensor. `adapts_down` is for the outer wrapper of experts.
std::string own_name(const std::string& name, bool adapts_down) {
  const std::string module = module_of(name);
  if (module.ends_with(kInnerWrapper)) return replaced(name, kInnerWrapper, kGateUp);
  return module.ends_with(kExperts) ? replaced(name, kExperts, adapts_down ? kDown : kGateUp)
                                    : name;
}

void read_tensors(PeftAdapter& peft, const Json& config) {
  const auto adapts_down = [&](const Json& target) {
    return target.get<std::string>().ends_with("down_proj");
  };
  const bool has_down = std::ranges::any_of(member(config, "target_parameters"), adapts_down);
  std::map<std::string, MatrixReader> matrices;
  const auto file = Location(peft.file).open(Location::ReadAhead::much);
  const auto stored = std::make_shared<StoredTensors>();
  for (const TensorEntry& entry : read_safetensors_header(*file)) {
    const std::string stored_name = unwrapped_name(
        entry.name.substr(entry.name.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0),
        kOlderWrapper);
    const std::string name = own_name(stored_name, has_down);
    if (!is_of_adapter(name) || entry.shape.size() != 2 || size_of(entry.type) == 1) {
      reject(
          "{} has the tensor {}. Grappe supports LoRA's matrices for linear layers, and the rows "
          "of trainable_token_indices. Merge the adapter with PEFT's merge_and_unload(), and use "
          "the result as the model",
          peft.file.string(), name);
    }
    const Shape shape{entry.shape[0], entry.shape[1]};
    peft.shapes[name] = shape;
    stored->add(name, {.box = {{0, shape.rows}, {0, shape.columns}},
                       .type = entry.type,
                       .file = file,
                       .file_offset = entry.file_offset});
    matrices[name] = [stored, name](const Box& box, std::span<float> out) {
      stored->read(name, box, out);
    };
    if (const int64_t rank = peft.adapter.lora.rank;
        name != stored_name && name.ends_with(kLoraB)) {
      matrices[name] = b_from_peft(matrices[name], shape, rank);
      peft.shapes[name] = {shape.size() / rank, rank};
    }
    if (name.ends_with(kLoraA))
      peft.adapter.lora.targets.push_back(name.substr(0, name.size() - kLoraA.size()));
  }
  if (peft.adapter.lora.targets.empty()) reject("{} has no LoRA matrices", peft.file.string());
  peft.adapter.tensors = tensors_of(std::move(matrices));
  peft.fingerprint = hash_of(*file);
}

}  // namespace

void PeftAdapter::require_tensors(std::span<const NamedTensor> tensors) const {
  for (const NamedTensor& tensor : tensors) {
    const auto found = shapes.find(tensor.name);
    if (found == shapes.end()) reject("{} lacks the tensor {}", file.string(), tensor.name);
    if (found->second == tensor.shape) continue;
    reject(
        "{}: the tensor {} has the shape [{}, {}], and this model needs [{}, {}]. Use the model "
        "that the adapter was trained on",
        file.string(), tensor.name, found->second.rows, found->second.columns, tensor.shape.rows,
        tensor.shape.columns);
  }
  for (const auto& [name, shape] : shapes) {
    if (std::ranges::count(tensors, name, &NamedTensor::name) > 0) continue;
    reject("{} has the tensor {}, which is for none of the linear layers in this model's blocks",
           file.string(), name);
  }
}

void PeftAdapter::reorder_for(const ModelConfig& model) {
  if (model.published.experts != PublishedForm::Experts::transposed) return;
  adapter.tensors =
      tensors_from([stored = adapter.tensors, outputs = 2 * model.experts()->width](
                       const std::string& name, const Box& box, std::span<float> out) {
        const MatrixReader matrix = reader_of(*stored, name);
        const bool alternates = module_of(name).ends_with(kGateUp) && name.ends_with(kLoraB);
        (alternates ? with_halves_apart(matrix, outputs) : matrix)(box, out);
      });
}

std::vector<FileTensor> peft_tensors(const Adapter& adapter, const ModelDescription& model,
                                     std::span<const NamedTensor> tensors) {
  std::vector<FileTensor> all;
  for (const NamedTensor& tensor : tensors) {
    FileTensor& file = all.emplace_back(FileTensor::of(tensor, *adapter.tensors));
    file.name = std::string(kPeftPrefix) + name_in(model, file.name);
    if (tensor.experts == 0) continue;
    const bool is_inner = adapter.lora.adapts(replaced(module_of(tensor.name), kGateUp, kDown));
    file.name = replaced(replaced(file.name, kDown, kExperts), kGateUp,
                         is_inner ? kInnerWrapper : kExperts);
    if (!tensor.name.ends_with(kLoraB)) continue;
    const int64_t outputs = tensor.shape.rows / tensor.experts;
    if (model.config.published.experts == PublishedForm::Experts::transposed &&
        tensor.projections == 2)
      file.read = with_halves_interleaved(file.read, outputs);
    file.read = b_to_peft(file.read, tensor);
    file.matrix = {outputs, tensor.shape.size() / outputs};
    file.shape = {file.matrix.rows, file.matrix.columns};
  }
  return all;
}

PeftAdapter open_adapter(ModelFolder& folder) {
  const std::string origin = folder.path() / kAdapterConfigFile;
  const Json config = read_json_object(origin);
  PeftAdapter peft;
  reading_json(origin, [&] {
    refuse_other_options(config, origin);
    peft.adapter.lora = spec_in(config, origin);
    peft.dropout = member_or(config, "lora_dropout", 0.0);
    peft.base = member_or<std::string>(config, "base_model_name_or_path", "");
    if (const auto revision = member_or<std::string>(config, "revision", ""); !revision.empty())
      peft.base += "@" + revision;
  });
  if (!folder.has(kAdapterWeightsFile))
    reject("{} has no {}. Save the adapter as safetensors", folder.path().string(),
           kAdapterWeightsFile);
  peft.file = folder.path() / kAdapterWeightsFile;
  reading_json(origin, [&] { read_tensors(peft, config); });
  return peft;
}

std::string adapter_config_text(const LoraSpec& lora, const std::string& base,
                                const ModelDescription& model,
                                std::span<const NamedTensor> tensors) {
  const size_t at =
      base.starts_with('/') || is_in_bucket(base) ? std::string::npos : base.find('@');
  const bool is_whole = lora.alpha == std::floor(lora.alpha);
  Json config = {{"peft_type", "LORA"},
                 {"task_type", "CAUSAL_LM"},
                 {"base_model_name_or_path", base.substr(0, at)},
                 {"revision", at == std::string::npos ? Json() : Json(base.substr(at + 1))},
                 {"r", lora.rank},
                 {"lora_alpha", is_whole ? Json(std::llround(lora.alpha)) : Json(lora.alpha)},
                 {"lora_dropout", 0.0},
                 {"bias", "none"},
                 {"target_modules", lora.targets},
                 {"inference_mode", true}};
  // PEFT would take short names such as "down_proj" for those of the experts too, or of a vision
  // tower.
  if (model.config.experts() != nullptr || model.is_wrapped()) {
    config["target_modules"] = config["target_parameters"] = Json::array();
    for (const NamedTensor& tensor : tensors) {
      if (tensor.name.ends_with(kLoraA))
        config[tensor.experts > 0 ? "target_parameters" : "target_modules"].push_back(
            name_in(model, module_of(tensor.name)));
    }
  }
  if (!lora.added_tokens.empty()) {
    std::vector<int64_t> ids(lora.added_tokens.size());
    std::iota(ids.begin(), ids.end(), lora.added_tokens.begin);
    config["trainable_token_indices"] = {{"embed_tokens", ids}};
    if (!model.config.tied_embeddings) config["trainable_token_indices"]["lm_head"] = ids;
  }
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace grappe
