// Each source wraps another and changes a box as it is read, so no whole tensor is ever held.
#include "interop/lora_weights.h"

#include <algorithm>
#include <map>
#include <set>

#include "interop/model_folder.h"

namespace grappe {
namespace {

std::string with_suffix(const std::string& name, std::string_view old, std::string_view suffix) {
  return name.substr(0, name.size() - old.size()) + std::string(suffix);
}

// Puts the adapter's rows into the embedding and the head, or zeros if `rows` is null.
SharedTensors with_added_rows(const SharedTensors& base, Range ids, const SharedTensors& rows) {
  return tensors_from([=](const std::string& name, const Box& box, std::span<float> out) {
    base->read(name, box, out);
    const Range added = box.rows.intersect(ids);
    if (!has_row_per_token(name) || added.empty()) return;
    const int64_t width = box.columns.size();
    const std::span part =
        out.subspan((added.begin - box.rows.begin) * width, added.size() * width);
    if (rows) {
      rows->read(with_suffix(name, kWeight, kAddedRows), {added.shifted(-ids.begin), box.columns},
                 part);
    } else {
      std::ranges::fill(part, 0.0F);
    }
  });
}

SharedTensors beside(const SharedTensors& base, const SharedTensors& adapter) {
  return tensors_from([=](const std::string& name, const Box& box, std::span<float> out) {
    (is_of_adapter(name) ? adapter : base)->read(name, box, out);
  });
}

// Gives the linear layers the values that they have when they are held in that type.
SharedTensors rounded(const SharedTensors& base, DType type, std::vector<std::string> modules) {
  std::set<std::string> names;
  for (std::string& module : modules) names.insert(module.append(kWeight));
  return tensors_from([=](const std::string& name, const Box& box, std::span<float> out) {
    base->read(name, box, out);
    if (!names.contains(name)) return;
    std::vector<std::byte> held(out.size() / values_per_element(type) * size_of(type));
    cast_from_f32(type, out, held.data());
    cast_to_f32(type, held.data(), out);
  });
}

// out += scale B A, for rows of one expert, or of a module that has none.
void add_product(const Adapter& adapter, const std::string& weight, int64_t expert, const Box& box,
                 std::span<float> out) {
  const int64_t rank = adapter.lora.rank;
  const int64_t width = box.columns.size();
  std::vector<float> a(rank * width);
  std::vector<float> b(box.rows.size() * rank);
  adapter.tensors->read(with_suffix(weight, kWeight, kLoraA),
                        {Range{expert, expert + 1}.scaled(rank), box.columns}, a);
  adapter.tensors->read(with_suffix(weight, kWeight, kLoraB), {box.rows, {0, rank}}, b);
  const auto scale = static_cast<float>(adapter.lora.scale());
  std::vector<float> sums(width);
  for (int64_t row = 0; row < box.rows.size(); ++row) {
    std::ranges::fill(sums, 0.0F);
    for (int64_t k = 0; k < rank; ++k) {
      const float factor = b[row * rank + k];
      const float* terms = &a[k * width];
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) sums[i] += factor * terms[i];
    }
    for (int64_t i = 0; i < width; ++i) out[row * width + i] += scale * sums[i];
  }
}

}  // namespace

bool is_of_adapter(std::string_view name) {
  return name.ends_with(kLoraA) || name.ends_with(kLoraB) || name.ends_with(kAddedRows);
}

Adapter initial_adapter(const SharedTensors& base, const LoraSpec& lora,
                        std::span<const NamedTensor> tensors, uint64_t seed,
                        const std::optional<Adapter>& earlier) {
  const SharedTensors matrices =
      earlier ? earlier->tensors : std::make_shared<RandomTensors>(tensors, seed, 0);
  const SharedTensors tables =
      earlier ? with_added_rows(base, earlier->lora.added_tokens, earlier->tensors) : base;
  const int64_t first_id = lora.added_tokens.begin;
  return {lora, tensors_from([=](const std::string& name, const Box& box, std::span<float> out) {
            if (!name.ends_with(kAddedRows)) return matrices->read(name, box, out);
            tables->read(with_suffix(name, kAddedRows, kWeight),
                         {box.rows.shifted(first_id), box.columns}, out);
          })};
}

SharedTensors weights_to_train(const SharedTensors& base, const Adapter& adapter) {
  return beside(with_added_rows(base, adapter.lora.added_tokens, nullptr), adapter.tensors);
}

SharedTensors weights_to_infer(const SharedTensors& base, const Adapter& adapter,
                               std::vector<std::string> linear_modules) {
  SharedTensors frozen = with_added_rows(base, adapter.lora.added_tokens, adapter.tensors);
  // NF4 is always held as such, and so is rounded as it is loaded.
  if (adapter.lora.base == BaseType::bf16)
    frozen = rounded(frozen, DType::bf16, std::move(linear_modules));
  return beside(frozen, adapter.tensors);
}

SharedTensors merged_weights(const SharedTensors& base, const Adapter& adapter,
                             const std::vector<std::string>& linear_modules,
                             std::span<const NamedTensor> tensors) {
  std::map<std::string, int64_t> adapted;  // with the rows of each expert, or else all
  for (const NamedTensor& tensor : tensors) {
    const std::string module = tensor.name.substr(0, tensor.name.rfind(kWeight));
    if (adapter.lora.adapts(module) && std::ranges::count(linear_modules, module) > 0)
      adapted[tensor.name] = tensor.shape.rows / std::max(tensor.experts, 1);
  }
  const SharedTensors frozen = weights_to_infer(
      adapter.lora.base == BaseType::nf4 ? rounded(base, DType::nf4, linear_modules) : base,
      adapter, linear_modules);
  return tensors_from([=](const std::string& name, const Box& box, std::span<float> out) {
    frozen->read(name, box, out);
    if (!adapted.contains(name)) return;
    const int64_t each = adapted.at(name);
    for (int64_t expert = box.rows.begin / each; expert * each < box.rows.end; ++expert) {
      const Range rows = box.rows.intersect(Range{expert, expert + 1}.scaled(each));
      add_product(adapter, name, expert, {rows, box.columns},
                  out.subspan((rows.begin - box.rows.begin) * box.columns.size()));
    }
  });
}

}  // namespace grappe
