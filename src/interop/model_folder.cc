// Checks the safetensors headers against the model's config; the weights are read on demand.
#include "interop/model_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/hash.h"
#include "base/json.h"
#include "checkpoint/safetensors.h"
#include "config/run_file.h"
#include "interop/grown_tensors.h"
#include "io/json_file.h"

namespace grappe {
namespace {

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

std::set<std::string> weight_files(ModelFolder& folder) {
  if (folder.has(kSingleFile)) return {kSingleFile};
  if (!folder.has(kIndexFile)) {
    reject("{} has no {} and no {}. Save the model as safetensors, or set model.init = \"random\"",
           folder.path().string(), kSingleFile, kIndexFile);
  }
  const Path index = folder.path() / kIndexFile;
  const Json json = read_json_object(index);
  std::set<std::string> names;
  reading_json(index.native(), [&] {
    for (const Json& name : json.at("weight_map")) names.insert(name.get<std::string>());
  });
  for (const std::string& name : names) {
    if (Path(name).has_parent_path() || !folder.has(name)) {
      reject("{} lists {}, which is not in its folder", index.string(), name);
    }
  }
  return names;
}

struct FoundTensor {
  TensorEntry entry;
  std::shared_ptr<const File> file;
};

std::map<std::string, FoundTensor> find_tensors(ModelFolder& folder) {
  std::map<std::string, FoundTensor> found;
  for (const std::string& name : weight_files(folder)) {
    const auto file = std::make_shared<const File>(folder.path() / name, File::Mode::read);
    for (const TensorEntry& entry : read_safetensors_header(*file)) {
      // Old exports carry RoPE's frequencies, which follow from the config.
      if (entry.name.ends_with(".rotary_emb.inv_freq")) continue;
      if (!found.emplace(entry.name, FoundTensor{entry, file}).second) {
        reject("{}: the tensor {} is in two files", folder.path().string(), entry.name);
      }
    }
  }
  return found;
}

void add_checked(const NamedTensor& tensor, const std::string& stored_name,
                 const FoundTensor& found, StoredTensors& stored) {
  std::vector shape = {tensor.shape.rows, tensor.shape.columns};
  if (tensor.is_vector) shape.pop_back();
  if (found.entry.shape != shape) {
    reject(
        "{}: the tensor {} has the shape [{}], and the model's config needs [{}]. Fix the "
        "config, or set model.init = \"random\"",
        found.file->path().string(), found.entry.name, fmt::join(found.entry.shape, ", "),
        fmt::join(shape, ", "));
  }
  stored.add(stored_name, {.box = {{0, tensor.shape.rows}, {0, tensor.shape.columns}},
                           .type = found.entry.type,
                           .file = found.file,
                           .file_offset = found.entry.file_offset});
}

uint64_t hash_slices(const TensorSource& source, std::span<const TensorSlice> pieces) {
  Hasher hasher;
  reshard(source, pieces, DType::f32,
          [&](int64_t /*offset*/, std::span<const std::byte> bytes) { hasher.add(bytes); });
  return hasher.digest();
}

// Some tied models store the head as well. That is harmless only if it is the same matrix.
void check_spare_head(NamedTensor embedding, const FoundTensor& head, StoredTensors& stored) {
  const uint64_t embedding_hash = hash_slices(stored, whole_slices({&embedding, 1}));
  embedding.name = kHead;
  add_checked(embedding, kHead, head, stored);
  if (hash_slices(stored, whole_slices({&embedding, 1})) == embedding_hash) return;
  reject("{}: {} differs from {}, though the config ties them. Set tie_word_embeddings = false",
         head.file->path().string(), kHead, kEmbedding);
}

}  // namespace

bool has_row_per_token(std::string_view tensor) { return tensor == kEmbedding || tensor == kHead; }

ModelFolder::ModelFolder(const Path& base, const std::string& written, const std::string& probe,
                         HubPins* pins)
    : path_(resolve_path(base, written)) {
  if (std::filesystem::is_regular_file(path_)) {
    reject("{} is a file. Give the folder that holds {}", path_.string(), probe);
  }
  if (!std::filesystem::is_directory(path_)) {
    if (!looks_like_hub_id(written))
      reject("there is no folder {}", std::filesystem::absolute(path_).string());
    const std::string id = pins ? pinned_id(written, *pins, written) : written;
    path_ = hub_.emplace(id, probe, HubSettings::from_environment()).folder();
    if (pins) (*pins)[written] = hub_->commit();
  }
  const bool is_adapter = probe == kAdapterConfigFile;
  if (!has(probe) && std::filesystem::exists(path_ / "run.json")) {
    reject("{} is a run directory. `grappe export{}` makes a folder of it", path_.string(),
           is_adapter ? " --adapter" : "");
  }
  if (!has(probe) && std::filesystem::exists(path_ / kAdapterConfigFile)) {
    reject("{} is a LoRA adapter. Give it as lora.from, and its base as model.from",
           path_.string());
  }
  if (!has(probe))
    reject("{} has no {}, so it is not {}", path_.string(), probe,
           is_adapter ? "a PEFT adapter" : "a Hugging Face folder");
}

bool ModelFolder::has(const std::string& name) {
  return hub_ ? hub_->fetch(name) : std::filesystem::exists(path_ / name);
}

ModelFiles ModelFolder::companion_files() {
  ModelFiles files;
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                           "added_tokens.json", "vocab.json", "merges.txt", "tokenizer.model",
                           "chat_template.jinja", "chat_template.json", "generation_config.json"}) {
    if (has(name)) files[name] = read_file(path_ / name, kMaxJsonBytes);
  }
  return files;
}

PretrainedWeights open_pretrained(ModelFolder& folder, std::span<const NamedTensor> tensors) {
  std::map<std::string, FoundTensor> found = find_tensors(folder);
  const bool is_tied = std::ranges::count(tensors, kHead, &NamedTensor::name) == 0;
  auto stored = std::make_shared<StoredTensors>();
  const Json vocabulary = member(read_json_object(folder.path() / "config.json"), "vocab_size");
  std::vector<NamedTensor> as_stored(tensors.begin(), tensors.end());
  std::vector<NamedTensor> grown;
  for (NamedTensor& tensor : as_stored) {
    if (has_row_per_token(tensor.name) && vocabulary.is_number_unsigned() &&
        vocabulary < tensor.shape.rows) {
      tensor.shape.rows = vocabulary;
      grown.push_back(tensor);
    }
    const bool is_tied_embedding = is_tied && tensor.name == kEmbedding;
    auto extracted = found.extract(tensor.name);
    if (!extracted && is_tied_embedding) extracted = found.extract(kHead);
    if (!extracted) {
      reject("{}: the weights lack the tensor {}, which the model's config calls for",
             folder.path().string(), tensor.name);
    }
    add_checked(tensor, tensor.name, extracted.mapped(), *stored);
    if (is_tied_embedding && found.contains(kHead))
      check_spare_head(tensor, found.extract(kHead).mapped(), *stored);
  }
  if (!found.empty()) {
    reject("{}: the weights have the tensor {}, for which the model's config has no place",
           folder.path().string(), found.begin()->first);
  }
  std::vector<TensorSlice> sample = whole_slices(as_stored);
  for (TensorSlice& piece : sample)
    piece.box.rows = piece.box.rows.intersect({0, 1 + 4096 / piece.box.columns.size()});
  return {with_mean_rows(stored, grown), hash_slices(*stored, sample)};
}

}  // namespace grappe
