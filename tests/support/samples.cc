// Generates the token ids and weights from seeds, so that tests are repeatable.
#include "support/samples.h"

#include "checkpoint/safetensors.h"
#include "data/read/npy.h"
#include "models/config_json.h"

namespace grappe::test {

Json tiny_model_json(const Json& changes) {
  Json json = {{"model_type", "llama"},    {"vocab_size", 101},      {"hidden_size", 24},
               {"intermediate_size", 37},  {"num_hidden_layers", 2}, {"num_attention_heads", 4},
               {"num_key_value_heads", 2}, {"head_dim", 6},          {"initializer_range", 0.1}};
  json.update(changes);
  return json;
}

ModelConfig tiny_model(const Json& changes) {
  return read_model_config(merge_model_json(nullptr, tiny_model_json(changes), "config"), "config");
}

std::vector<int32_t> learnable_ids(int64_t count, int vocabulary, uint64_t seed) {
  Dice dice(seed);
  std::vector<int32_t> ids(count);
  for (int64_t i = 1; i < count; ++i) {
    ids[i] = dice.between(0, 3) == 0 ? dice.between(0, vocabulary - 1)
                                     : (ids[i - 1] * 7 + 3) % vocabulary;
  }
  return ids;
}

void write_ids(const Path& path, std::span<const int32_t> ids) {
  Location(path).write([&](const Append& append) {
    NpyWriter(append, std::ssize(ids), int64_t{1} << 31).append(ids);
  });
}

void write_weights(const Path& path, std::span<const NamedTensor> tensors, uint64_t seed) {
  std::vector<TensorEntry> entries;
  for (const NamedTensor& tensor : tensors) {
    entries.push_back({tensor.name, DType::f32, {tensor.shape.rows}});
    if (!tensor.is_vector) entries.back().shape.push_back(tensor.shape.columns);
  }
  File file(path, File::Mode::replace);
  file.write(make_safetensors_header(entries));
  for (const NamedTensor& tensor : tensors) {
    std::vector<float> values(tensor.shape.size());
    RandomStream(seed, tensor.name).fill_normal(0, tensor.is_vector ? 1 : 0.1F, values);
    file.write(std::as_bytes(std::span(values)));
  }
}

Tensors read_weights(const Path& path) {
  const File file(path, File::Mode::read);
  Tensors tensors;
  for (const TensorEntry& entry : read_safetensors_header(file)) {
    int64_t size = 1;
    for (const int64_t extent : entry.shape) size *= extent;
    std::vector<std::byte> raw(size * size_of(entry.type));
    file.read_at(entry.file_offset, raw);
    tensors[entry.name].resize(size);
    cast_to_f32(entry.type, raw.data(), tensors[entry.name]);
  }
  return tensors;
}

}  // namespace grappe::test
