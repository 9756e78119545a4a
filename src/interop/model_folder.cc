// Checks the safetensors headers against the model's config; the weights are read on demand.
#include "interop/model_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/hash.h"
#include "base/json.h"
#include "checkpoint/safetensors.h"
#include "config/run_file.h"
#include "interop/grown_tensors.h"
#include "interop/published_tensors.h"
#include "io/json_file.h"
#include "models/wrapper_config.h"

namespace grappe {
namespace {

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

std::vector<std::string> weight_files(ModelFolder& folder) {
  if (folder.has(kSingleFile)) return {kSingleFile};
  if (!folder.has(kIndexFile)) {
    reject("{} has no {} and no {}. Save the model as safetensors, or set model.init = \"random\"",
           folder.path().string(), kSingleFile, kIndexFile);
  }
  const Location index = folder.location() / kIndexFile;
  const Json json = read_json_object(index);
  std::set<std::string> names;
  reading_json(index.string(), [&] {
    for (const Json& name : json.at("weight_map")) names.insert(name.get<std::string>());
  });
  for (const std::string& name : names) {
    if (Path(name).has_parent_path() || !folder.has(name)) {
      reject("{} lists {}, which is not in its folder", index.string(), name);
    }
  }
  return {names.begin(), names.end()};
}

// Empty unless the folder's config describes block-wise fp8.
Shape fp8_block_of(const Json& config) {
  const Json& size = member(member(config, "quantization_config"), "weight_block_size");
  const auto is_extent = [](const Json& x) {
    return x.is_number_unsigned() && x > 0 && x < kMaxWidth;
  };
  if (!size.is_array() || size.size() != 2 || !std::ranges::all_of(size, is_extent)) return {};
  return {size[0], size[1]};
}

// Old exports carry RoPE's frequencies, which follow from the config. Layers for multi-token
// prediction follow the last one of the folder's own config.
bool is_unused(const std::string& name, const ModelConfig& model, const Json& stored_config) {
  if (name.ends_with(".rotary_emb.inv_freq")) return true;
  return model.published.has_prediction_layers &&
         name.starts_with(
             fmt::format("model.layers.{}.", to_text(member(stored_config, "num_hidden_layers"))));
}

bool is_of_text_model(const std::string& name) {
  return std::ranges::any_of(
      std::array{"model.layers.", "model.embed_tokens.", "model.norm.", "lm_head."},
      [&](const char* prefix) { return name.starts_with(prefix); });
}

uint64_t hash_slices(const TensorSource& source, std::span<const TensorSlice> pieces) {
  Hasher hasher;
  reshard(source, pieces, DType::f32,
          [&](int64_t /*offset*/, std::span<const std::byte> bytes) { hasher.add(bytes); });
  return hasher.digest();
}

// Some tied models store the head as well. That is harmless only if it is the same matrix.
void check_spare_head(const NamedTensor& embedding, const MatrixReader& stored, WeightFiles& files,
                      const Path& folder) {
  const auto hash_of_matrix = [&](const MatrixReader& matrix) {
    return hash_slices(*tensors_of({{embedding.name, matrix}}), whole_slices({&embedding, 1}));
  };
  const Shape shape = embedding.shape;
  if (hash_of_matrix(files.take(kHead, {shape.rows, shape.columns}, shape.columns)) ==
      hash_of_matrix(stored))
    return;
  reject("{}: {} differs from {}, though the config ties them. Set tie_word_embeddings = false",
         folder.string(), kHead, kEmbedding);
}

}  // namespace

bool has_row_per_token(std::string_view tensor) { return tensor == kEmbedding || tensor == kHead; }

ModelFolder::ModelFolder(const Path& base, const std::string& written, const std::string& probe,
                         HubPins* pins)
    : location_(resolve_location(base, written)) {
  if (location_.is_file()) {
    reject("{} is a file. Give the folder that holds {}", location_.string(), probe);
  }
  if (!location_.is_folder()) {
    if (location_.is_in_bucket() || !looks_like_hub_id(written))
      reject("there is no folder {}",
             (location_.is_in_bucket() ? path() : std::filesystem::absolute(path())).string());
    const std::string id = pins ? pinned_id(written, *pins, written) : written;
    location_ = hub_.emplace(id, probe, HubSettings::from_environment()).folder();
    if (pins) (*pins)[written] = hub_->commit();
  }
  const bool is_adapter = probe == kAdapterConfigFile;
  if (!has(probe) && (location_ / "run.json").exists()) {
    reject("{} is a run directory. `grappe export{}` makes a folder of it", location_.string(),
           is_adapter ? " --adapter" : "");
  }
  if (!has(probe) && (location_ / kAdapterConfigFile).exists()) {
    reject("{} is a LoRA adapter. Give it as lora.from, and its base as model.from",
           location_.string());
  }
  if (!has(probe))
    reject("{} has no {}, so it is not {}", location_.string(), probe,
           is_adapter ? "a PEFT adapter" : "a Hugging Face folder");
}

bool ModelFolder::has(const std::string& name) {
  return hub_ ? hub_->fetch(name) : (location_ / name).is_file();
}

ModelFiles ModelFolder::read_those_there(std::initializer_list<const char*> names) {
  ModelFiles files;
  for (const char* name : names) {
    if (has(name)) files[name] = (location_ / name).read(kMaxJsonBytes);
  }
  return files;
}

ModelFiles ModelFolder::companion_files() {
  return read_those_there({"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                           "added_tokens.json", "vocab.json", "merges.txt", "tokenizer.model",
                           "chat_template.jinja", "chat_template.json", "generation_config.json"});
}

ModelFiles ModelFolder::processor_files() {
  return read_those_there(
      {"processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"});
}

PretrainedWeights open_pretrained(ModelFolder& folder, const ModelConfig& model) {
  const auto [stored_config, wrapper] =
      unwrap_config(read_json_object(folder.location() / "config.json"));
  WeightFiles files(folder.location(), weight_files(folder), fp8_block_of(stored_config));
  files.rename(
      [&](const std::string& name) { return unwrapped_name(name, model.published.wrapper); });
  const Json& vocabulary = member(stored_config, "vocab_size");
  std::map<std::string, MatrixReader> matrices;
  std::vector<NamedTensor> as_stored = model.tensors();
  std::vector<NamedTensor> grown;
  for (NamedTensor& tensor : as_stored) {
    if (has_row_per_token(tensor.name) && vocabulary.is_number_unsigned() &&
        vocabulary < tensor.shape.rows) {
      tensor.shape.rows = vocabulary;
      grown.push_back(tensor);
    }
    const bool is_tied_embedding = model.tied_embeddings && tensor.name == kEmbedding;
    NamedTensor in_files = tensor;
    if (is_tied_embedding && !files.has(kEmbedding) && files.has(kHead)) in_files.name = kHead;
    matrices[tensor.name] = take_published(files, in_files, model.published);
    if (is_tied_embedding && files.has(kHead))
      check_spare_head(tensor, matrices[tensor.name], files, folder.path());
  }
  std::vector<FileTensor> untrained =
      files.take_all([&, is_wrapped = !wrapper.is_null()](const std::string& name) {
        return name.starts_with("mtp.") || (is_wrapped && !is_of_text_model(name));
      });
  for (const std::string& name : files.names()) {
    if (is_unused(name, model, stored_config)) continue;
    reject("{}: the weights have the tensor {}, for which the model's config has no place",
           folder.path().string(), name);
  }
  const int concurrency = folder.location().concurrency();
  const SharedTensors stored = with_concurrency(tensors_of(std::move(matrices)), concurrency);
  std::vector<TensorSlice> sample = whole_slices(as_stored);
  for (TensorSlice& piece : sample)
    piece.box.rows = piece.box.rows.intersect({0, 1 + 4096 / piece.box.columns.size()});
  return {with_concurrency(with_mean_rows(stored, grown), concurrency),
          hash_slices(*stored, sample), std::move(untrained)};
}

}  // namespace grappe
