// Builds the header from the model's config, and then streams the tensors into an atomic file.
#include "interop/export/gguf.h"

#include <cmath>

#include "base/text.h"

namespace grappe {
namespace {

std::string gguf_name(std::string name, const GgufSpec& gguf) {
  for (const auto& [ours, theirs] : gguf.tensor_names) name = replaced(name, ours, theirs);
  return name;
}

void check_for_llama_cpp(const ModelConfig& config) {
  const RopeConfig& rope = config.attention().rope;
  const auto refuse_if = [&](bool has, std::string_view what) {
    if (has) reject("llama.cpp has no {} with {}. Export it as safetensors", config.family, what);
  };
  refuse_if(!config.gguf.unsupported.empty(), config.gguf.unsupported);
  if (config.gguf.takes_rope_factors) return;
  refuse_if(rope.scaling == RopeConfig::Scaling::llama3, "Llama 3's RoPE scaling");
  refuse_if(rope.scaling == RopeConfig::Scaling::yarn &&
                (rope.slow_turns != 1 || rope.fast_turns != 32 || !rope.whole_pairs),
            "other than the default beta_slow, beta_fast and truncate for YaRN");
}

// Returns the divisors of the RoPE frequencies if they go into a tensor, and otherwise nothing.
std::vector<float> describe_rope(const ModelConfig& config, const std::string& prefix,
                                 GgufHeader& header) {
  const RopeConfig& rope = config.attention().rope;
  header.add_count(prefix + "dimension_count", config.attention().heads.size);
  header.add_number(prefix + "freq_base", rope.theta);
  if (rope.scaling == RopeConfig::Scaling::none) return {};
  const bool is_linear = rope.scaling == RopeConfig::Scaling::linear;
  if (!is_linear && config.gguf.takes_rope_factors) {
    if (rope.magnitude != 1) header.add_number(prefix + "scaling.attn_factor", rope.magnitude);
    return rope_slowdowns(rope, config.attention().heads.size);
  }
  header.add_text(prefix + "scaling.type", is_linear ? "linear" : "yarn");
  header.add_number(prefix + "scaling.factor", rope.factor);
  if (is_linear) return {};
  header.add_count(prefix + "scaling.original_context_length",
                   std::llround(rope.original_positions));
  // llama.cpp applies YaRN's usual magnitude by itself.
  header.add_number(prefix + "scaling.attn_factor",
                    rope.magnitude / (1 + 0.1 * std::log(rope.factor)));
  return {};
}

void describe_sizes(const ModelConfig& config, const std::string& prefix, GgufHeader& header) {
  header.add_count(prefix + "vocab_size", config.vocabulary);
  header.add_count(prefix + "context_length", config.max_positions);
  header.add_count(prefix + "embedding_length", config.hidden);
  header.add_count(prefix + "block_count", std::ssize(config.layers));
  header.add_count(prefix + "feed_forward_length", config.layers.front().mlp.width);
  header.add_count(prefix + "attention.head_count", config.attention().heads.query);
  header.add_count(prefix + "attention.head_count_kv", config.attention().heads.key_value);
  header.add_count(prefix + "attention.key_length", config.attention().heads.size);
  header.add_count(prefix + "attention.value_length", config.attention().heads.size);
  header.add_number(prefix + "attention.layer_norm_rms_epsilon", config.norm_eps);
  for (const auto& [key, value] : config.gguf.numbers) header.add_number(prefix + key, value);
}

// For some families, llama.cpp's RoPE rotates adjacent dimensions as a pair, while Grappe's pairs
// are half a head apart. The rows of the query and key projections are permuted to match.
std::vector<TensorSlice> rows_in_order(const NamedTensor& tensor, const ModelConfig& config) {
  const bool has_rope = tensor.name.find(".q_proj.") != std::string::npos ||
                        tensor.name.find(".k_proj.") != std::string::npos;
  if (!has_rope || !config.gguf.interleaves_rope_pairs) return whole_slices({&tensor, 1});
  const int64_t head_size = config.attention().heads.size;
  std::vector<TensorSlice> rows;
  for (int64_t to = 0; to < tensor.shape.rows; ++to) {
    const int64_t from = to / head_size * head_size + to % 2 * (head_size / 2) + to % head_size / 2;
    rows.push_back(
        {.name = tensor.name, .box = {{from, from + 1}, {0, tensor.shape.columns}}, .offset = 0});
  }
  return rows;
}

void check_destination(const ExportDestination& destination) {
  constexpr int64_t kHeadBytes = 256;  // the run's id is the header's second entry
  if (!std::filesystem::exists(destination.path)) return;
  const File file(destination.path, File::Mode::read);
  const std::string head = file.read_text_at(0, std::min(file.size(), kHeadBytes));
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
  const std::vector<float> slowdowns = describe_rope(config, architecture + ".rope.", header);
  describe_tokenizer(model, header);

  const std::vector<NamedTensor> tensors = model.tensors();
  const auto type_of = [&](const NamedTensor& each) { return each.is_vector ? DType::f32 : type; };
  for (const NamedTensor& tensor : tensors) {
    header.add_tensor({.name = gguf_name(tensor.name, config.gguf),
                       .shape = tensor.shape,
                       .is_vector = tensor.is_vector},
                      type_of(tensor));
  }
  if (!slowdowns.empty()) {
    header.add_tensor(
        {.name = "rope_freqs.weight", .shape = {std::ssize(slowdowns), 1}, .is_vector = true},
        DType::f32);
  }

  const Path path = std::filesystem::absolute(out);
  make_folders(path.parent_path());
  const ExportLock lock(path.parent_path() / ("." + path.filename().string() + ".lock"));
  check_destination(destination);  // another export may have ended meanwhile
  remove_partial_files(path);
  AtomicFile written(path);
  File& file = written.file();
  const auto pad = [&] {
    file.write(std::string(round_up(file.size(), GgufHeader::kAlignment) - file.size(), '\0'));
  };
  file.write(header.bytes());
  for (const NamedTensor& tensor : tensors) {
    reshard(weights, rows_in_order(tensor, config), type_of(tensor),
            [&](int64_t /*offset*/, std::span<const std::byte> bytes) { file.write(bytes); });
    pad();
  }
  file.write(std::as_bytes(std::span(slowdowns)));
  pad();
  written.commit();
}

}  // namespace grappe
