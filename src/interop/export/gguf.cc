// Builds the header from the model's config, and then streams the tensors into an atomic file.
#include "interop/export/gguf.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>

#include "base/text.h"
#include "interop/published_tensors.h"
#include "io/console.h"

namespace grappe {
namespace {

void check_for_llama_cpp(const ModelConfig& config) {
  const RopeConfig& rope = config.rope;
  const auto refuse_if = [&](bool has, std::string_view what) {
    if (has) reject("llama.cpp has no {} with {}. Export it as safetensors", config.family, what);
  };
  refuse_if(!config.gguf.unsupported.empty(), config.gguf.unsupported);
  refuse_if(rope.scaling == RopeConfig::Scaling::longrope && !config.gguf.takes_longrope,
            "LongRoPE");
  if (config.gguf.takes_rope_factors) return;
  refuse_if(rope.scaling == RopeConfig::Scaling::llama3, "Llama 3's RoPE scaling");
  refuse_if(rope.scaling == RopeConfig::Scaling::yarn &&
                (rope.slow_turns != 1 || rope.fast_turns != 32 ||
                 (!rope.whole_pairs && !config.gguf.may_round_yarn)),
            "other than the default beta_slow, beta_fast and truncate for YaRN");
  if (!rope.whole_pairs)
    note(
        "warning: llama.cpp ignores YaRN's truncate = false, as it does for the published {} "
        "models, so its results differ slightly",
        config.family);
}

FileTensor vector_tensor(const std::string& name, const std::vector<float>& values) {
  const auto read = [values](const Box& box, std::span<float> out) {
    std::copy_n(values.begin() + box.rows.begin, out.size(), out.begin());
  };
  return {.name = name,
          .shape = {std::ssize(values)},
          .matrix = {std::ssize(values), 1},
          .read = read,
          .own_type = DType::f32};
}

// Returns the tensors with the divisors of the RoPE frequencies, where those take that form.
std::vector<FileTensor> describe_rope(const ModelConfig& config, const std::string& prefix,
                                      GgufHeader& header) {
  const RopeConfig& rope = config.rope;
  header.add_count(prefix + "dimension_count", config.attention().rotated());
  header.add_number(prefix + "freq_base", rope.theta);
  if (rope.scaling == RopeConfig::Scaling::none) return {};
  if (rope.scaling == RopeConfig::Scaling::longrope) {
    header.add_count(prefix + "scaling.original_context_length",
                     std::llround(rope.original_positions));
    header.add_number(prefix + "scaling.attn_factor", rope.magnitude);
    return {vector_tensor("rope_factors_long.weight", rope.long_factors),
            vector_tensor("rope_factors_short.weight", rope.short_factors)};
  }
  const bool is_linear = rope.scaling == RopeConfig::Scaling::linear;
  if (!is_linear && config.gguf.takes_rope_factors) {
    if (rope.magnitude != 1) header.add_number(prefix + "scaling.attn_factor", rope.magnitude);
    return {
        vector_tensor("rope_freqs.weight", rope_slowdowns(rope, config.attention().heads.size))};
  }
  header.add_text(prefix + "scaling.type", is_linear ? "linear" : "yarn");
  header.add_number(prefix + "scaling.factor", rope.factor);
  if (is_linear) return {};
  header.add_count(prefix + "scaling.original_context_length",
                   std::llround(rope.original_positions));
  if (config.gguf.numbers.contains("rope.scaling.attn_factor")) return {};
  // llama.cpp applies YaRN's usual magnitude by itself.
  header.add_number(prefix + "scaling.attn_factor",
                    rope.magnitude / (1 + 0.1 * std::log(rope.factor)));
  return {};
}

// Where llama.cpp lacks a family's sliding window, the model is right only within that window.
int64_t context_length(const ModelConfig& config) {
  if (config.gguf.counts.contains("attention.sliding_window")) return config.max_positions;
  for (const LayerSpec& layer : config.layers) {
    const int32_t window = layer.attention.window;
    if (window == 0 || window >= config.max_positions) continue;
    note(
        "warning: llama.cpp has no sliding window for a {}, so the file's context length is that "
        "of the window, {}",
        config.family, window);
    return window;
  }
  return config.max_positions;
}

void describe_sizes(const ModelConfig& config, const std::string& prefix, GgufHeader& header) {
  header.add_count(prefix + "vocab_size", config.vocabulary);
  header.add_count(prefix + "context_length", context_length(config));
  header.add_count(prefix + "embedding_length", config.hidden);
  header.add_count(prefix + "block_count", std::ssize(config.layers));
  header.add_count(prefix + "feed_forward_length", config.layers.front().mlp.width);
  header.add_count(prefix + "attention.head_count", config.attention().heads.query);
  header.add_count(prefix + "attention.head_count_kv", config.attention().heads.key_value);
  std::map<std::string, int64_t> counts = config.gguf.counts;
  counts.emplace("attention.key_length", config.attention().heads.size);
  counts.emplace("attention.value_length", config.attention().heads.size);
  for (const auto& [key, value] : counts) header.add_count(prefix + key, value);
  for (const auto& [key, value] : config.gguf.flags) header.add_flag(prefix + key, value);
  for (const auto& [key, value] : config.gguf.lists) header.add_list(prefix + key, value);
  header.add_number(prefix + "attention.layer_norm_rms_epsilon", config.norm_eps);
  for (const auto& [key, value] : config.gguf.numbers) header.add_number(prefix + key, value);
}

// llama.cpp stacks the experts of each projection.
void add_experts(const NamedTensor& tensor, const FileTensor& whole, std::vector<FileTensor>& all) {
  const int64_t rows = tensor.shape.rows / tensor.experts / tensor.projections;
  for (int64_t projection = 0; projection < tensor.projections; ++projection) {
    FileTensor& part = all.emplace_back(whole);
    part.name = replaced(whole.name, "gate_up_proj", projection == 0 ? "gate_proj" : "up_proj");
    part.matrix.rows = tensor.experts * rows;
    part.shape[0] = rows;
    part.shape.insert(part.shape.begin(), tensor.experts);
    part.read = with_rows(whole.read, [=, projections = tensor.projections](int64_t row) {
      return (row / rows * projections + projection) * rows + row % rows;
    });
  }
}

void apply_change(const GgufSpec& gguf, FileTensor& file) {
  const auto change = std::ranges::find_if(
      gguf.changes, [&](const GgufChange& each) { return file.name.ends_with(each.ending); });
  if (change == gguf.changes.end()) return;
  if (change->source_row) file.read = with_rows(file.read, change->source_row);
  if (change->source_column)
    file.read = with_columns(file.read, file.matrix.columns, change->source_column);
  if (change->value) file.read = with_values(file.read, change->value);
}

std::vector<FileTensor> gguf_tensors(const ModelConfig& config, const TensorSource& weights) {
  std::vector<FileTensor> all;
  for (const NamedTensor& tensor : config.tensors()) {
    FileTensor file = FileTensor::of(tensor, weights);
    if (tensor.is_vector || tensor.is_convolution) file.own_type = DType::f32;
    if (tensor.is_convolution) file.shape = {tensor.shape.rows, tensor.shape.columns};
    apply_change(config.gguf, file);
    // For some families, llama.cpp's RoPE rotates adjacent dimensions as a pair, while Grappe's
    // pairs are half a head apart.
    const bool has_rope = tensor.name.find(".q_proj.") != std::string::npos ||
                          tensor.name.find(".k_proj.") != std::string::npos;
    if (has_rope && config.gguf.interleaves_rope_pairs)
      file.read = with_halves_interleaved(file.read, config.attention().heads.size);
    tensor.experts > 0 ? add_experts(tensor, file, all) : all.push_back(file);
  }
  for (FileTensor& tensor : all) {
    tensor.name = renamed(tensor.name, config.gguf.tensor_names);
    if (tensor.name.find(".ffn_gate_inp") != std::string::npos) tensor.own_type = DType::f32;
  }
  return all;
}

void check_destination(const ExportDestination& destination) {
  constexpr int64_t kHeadBytes = 256;  // the run's id is the header's second entry
  const Location location = destination.path;
  if (!location.exists()) return;
  const auto file = location.open();
  const std::string head = file->read_text_at(0, std::min(file->size(), kHeadBytes));
  if (head.empty()) return;
  if (!head.starts_with("GGUF"))
    reject("{} exists, and is not a GGUF file. Give another name", destination.path.string());
  if (!destination.replaces_any_export && head.find(destination.run_id) == std::string::npos)
    destination.reject_foreign_export();
}

}  // namespace

void export_gguf(const ModelDescription& model, const TensorSource& weights, DType type,
                 const ExportDestination& destination) {
  constexpr int kAllF32 = 0;
  constexpr int kMostlyBf16 = 32;
  const ModelConfig& config = model.config;
  const Path& out = destination.path;
  check_destination(destination);
  check_for_llama_cpp(config);
  const std::string& architecture = config.gguf.architecture;
  GgufHeader header;
  header.add_text("general.architecture", architecture);
  header.add_text("grappe.run_id", destination.run_id);
  header.add_text("general.name", out.stem().string());
  header.add_count("general.file_type", type == DType::bf16 ? kMostlyBf16 : kAllF32);
  describe_sizes(config, architecture + ".", header);
  std::vector<FileTensor> tensors = describe_rope(config, architecture + ".rope.", header);
  describe_tokenizer(model, header);

  std::ranges::move(gguf_tensors(config, weights), std::back_inserter(tensors));
  for (const FileTensor& tensor : tensors)
    header.add_tensor(tensor.name, tensor.shape, tensor.type_for(type));

  const Location file = is_in_bucket(out) ? out : std::filesystem::absolute(out);
  std::optional<ExportLock> lock;
  if (!file.is_in_bucket()) {
    make_folders(file.path().parent_path());
    lock.emplace(file.path().parent_path() / ("." + out.filename().string() + ".lock"));
    check_destination(destination);  // another export may have ended meanwhile
  }
  file.remove_partial_files();
  file.write([&](const Append& append) {
    int64_t size = 0;
    const Append add = [&](std::span<const std::byte> bytes) {
      append(bytes);
      size += std::ssize(bytes);
    };
    const std::string start = header.bytes();
    add(std::as_bytes(std::span(start)));
    for (const FileTensor& tensor : tensors) {
      tensor.write(type, add);
      add(std::vector<std::byte>(round_up(size, GgufHeader::kAlignment) - size));
    }
  });
}

}  // namespace grappe
