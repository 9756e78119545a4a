// Builds the header from the model's config, and then streams the tensors into an atomic file.
#include "interop/export/gguf.h"

#include <cmath>
#include <map>

#include "base/text.h"
#include "interop/published_tensors.h"
#include "io/console.h"

namespace grappe {
namespace {

void check_for_llama_cpp(const ModelConfig& config) {
  const RopeConfig& rope = config.attention().rope;
  const auto refuse_if = [&](bool has, std::string_view what) {
    if (has) reject("llama.cpp has no {} with {}. Export it as safetensors", config.family, what);
  };
  refuse_if(!config.gguf.unsupported.empty(), config.gguf.unsupported);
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

// Returns the divisors of the RoPE frequencies if they go into a tensor, and otherwise nothing.
std::vector<float> describe_rope(const ModelConfig& config, const std::string& prefix,
                                 GgufHeader& header) {
  const RopeConfig& rope = config.attention().rope;
  header.add_count(prefix + "dimension_count", config.attention().rotated());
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
  if (config.gguf.numbers.contains("rope.scaling.attn_factor")) return {};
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
  std::map<std::string, int64_t> counts = config.gguf.counts;
  counts.emplace("attention.key_length", config.attention().heads.size);
  counts.emplace("attention.value_length", config.attention().heads.size);
  for (const auto& [key, value] : counts) header.add_count(prefix + key, value);
  for (const auto& [key, value] : config.gguf.flags) header.add_flag(prefix + key, value);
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

std::vector<FileTensor> gguf_tensors(const ModelConfig& config, const TensorSource& weights) {
  std::vector<FileTensor> all;
  for (const NamedTensor& tensor : config.tensors()) {
    FileTensor file = FileTensor::of(tensor, weights);
    file.keeps_fp32 = tensor.is_vector;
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
    if (tensor.name.ends_with("ffn_gate_inp.weight")) tensor.keeps_fp32 = true;
  }
  return all;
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

  const std::vector<FileTensor> tensors = gguf_tensors(config, weights);
  for (const FileTensor& tensor : tensors)
    header.add_tensor(tensor.name, tensor.shape, tensor.type_for(type));
  if (!slowdowns.empty())
    header.add_tensor("rope_freqs.weight", {std::ssize(slowdowns)}, DType::f32);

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
  for (const FileTensor& tensor : tensors) {
    tensor.write(type, file);
    pad();
  }
  file.write(std::as_bytes(std::span(slowdowns)));
  pad();
  written.commit();
}

}  // namespace grappe
