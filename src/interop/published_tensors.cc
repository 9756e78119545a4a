// Loading and exporting share the names and shapes, and apply inverse views.
#include "interop/published_tensors.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace grappe {
namespace {

using Form = PublishedForm::Experts;

// Of one projection of one expert.
Shape matrix_shape(const NamedTensor& tensor) {
  return {tensor.shape.rows / tensor.experts / tensor.projections, tensor.shape.columns};
}

int64_t outputs_of(const NamedTensor& tensor) { return tensor.shape.rows / tensor.experts; }

// `index` counts the projections of all experts.
std::string name_of_matrix(const NamedTensor& tensor, int64_t index) {
  std::string name =
      replaced(tensor.name, ".experts.", fmt::format(".experts.{}.", index / tensor.projections));
  return replaced(name, "gate_up_proj", index % 2 == 0 ? "gate_proj" : "up_proj");
}

std::string stacked_name(const NamedTensor& tensor) {
  return replaced(replaced(tensor.name, ".weight", ""), ".bias", "_bias");
}

std::vector<int64_t> stacked_shape(const NamedTensor& tensor, bool is_transposed) {
  if (tensor.is_vector) return {tensor.experts, outputs_of(tensor)};
  if (is_transposed) return {tensor.experts, tensor.shape.columns, outputs_of(tensor)};
  return {tensor.experts, outputs_of(tensor), tensor.shape.columns};
}

FileTensor stacked(const NamedTensor& tensor, const TensorSource& weights, bool is_transposed) {
  FileTensor file = FileTensor::of(tensor, weights);
  file.name = stacked_name(tensor);
  file.shape = stacked_shape(tensor, is_transposed);
  if (!is_transposed) return file;
  if (tensor.projections == 2) file.read = with_halves_interleaved(file.read, outputs_of(tensor));
  if (tensor.is_vector) return file;
  file.read = with_blocks_transposed(file.read, {outputs_of(tensor), tensor.shape.columns});
  file.matrix = {tensor.experts * tensor.shape.columns, outputs_of(tensor)};
  return file;
}

MatrixReader take_stacked(WeightFiles& files, const NamedTensor& tensor, const std::string& name,
                          bool is_transposed) {
  const int64_t outputs = outputs_of(tensor);
  MatrixReader matrix;
  if (files.has_mxfp4(name)) {
    matrix = files.take_mxfp4(name, stacked_shape(tensor, false));
  } else if (is_transposed && !tensor.is_vector) {
    matrix = with_blocks_transposed(files.take(name, stacked_shape(tensor, true), outputs),
                                    {tensor.shape.columns, outputs});
  } else {
    matrix = files.take(name, stacked_shape(tensor, false), tensor.shape.columns);
  }
  return is_transposed && tensor.projections == 2 ? with_halves_apart(matrix, outputs) : matrix;
}

MatrixReader take_one_by_one(WeightFiles& files, const NamedTensor& tensor,
                             const Renamings& names) {
  const Shape each = matrix_shape(tensor);
  std::vector<MatrixReader> matrices(tensor.shape.rows / each.rows);
  for (int64_t index = 0; index < std::ssize(matrices); ++index)
    matrices[index] = files.take(renamed(name_of_matrix(tensor, index), names),
                                 {each.rows, each.columns}, each.columns);
  return [matrices, each](const Box& box, std::span<float> out) {
    for (int64_t index = box.rows.begin / each.rows; index * each.rows < box.rows.end; ++index) {
      const Range rows = box.rows.shifted(-index * each.rows).intersect({0, each.rows});
      const int64_t size = rows.size() * box.columns.size();
      matrices[index]({rows, box.columns}, out.first(size));
      out = out.subspan(size);
    }
  };
}

}  // namespace

std::string renamed(std::string name, const Renamings& renamings) {
  for (const auto& [ours, theirs] : renamings) name = replaced(name, ours, theirs);
  return name;
}

std::string wrapped_name(const std::string& name, const Wrapper& wrapper) {
  const std::string_view prefix =
      name.starts_with("model.") ? wrapper.model_prefix : wrapper.head_prefix;
  return std::string(prefix) + name.substr(name.find('.') + 1);
}

std::string unwrapped_name(const std::string& name, const Wrapper& wrapper) {
  for (const auto& [theirs, ours] : {std::pair(kWrappedPrefix, "model."),
                                     {wrapper.model_prefix, "model."},
                                     {wrapper.head_prefix, "lm_head."}}) {
    if (!theirs.empty() && name.starts_with(theirs)) return ours + name.substr(theirs.size());
  }
  return name;
}

std::vector<FileTensor> published_tensors(const ModelConfig& model, const TensorSource& weights) {
  const Form form = model.published.experts;
  std::vector<FileTensor> all;
  for (const NamedTensor& tensor : model.tensors()) {
    if (tensor.experts == 0) {
      all.push_back(FileTensor::of(tensor, weights));
      if (tensor.name.ends_with(kRoutingBias)) all.back().own_type = DType::f32;
    } else if (form != Form::one_by_one) {
      all.push_back(stacked(tensor, weights, form == Form::transposed));
    } else {
      const Shape each = matrix_shape(tensor);
      for (int64_t index = 0; index < tensor.shape.rows / each.rows; ++index) {
        const auto read = [whole = reader_of(weights, tensor.name), first = index * each.rows](
                              const Box& box, std::span<float> out) {
          whole({box.rows.shifted(first), box.columns}, out);
        };
        all.push_back({.name = name_of_matrix(tensor, index),
                       .shape = {each.rows, each.columns},
                       .matrix = each,
                       .read = read});
      }
    }
  }
  for (FileTensor& tensor : all) tensor.name = renamed(tensor.name, model.published.names);
  return all;
}

MatrixReader take_published(WeightFiles& files, const NamedTensor& tensor,
                            const PublishedForm& form) {
  const std::string own = tensor.experts > 0 ? stacked_name(tensor) : tensor.name;
  const std::string name = files.has(own) ? own : renamed(own, form.names);
  if (tensor.experts == 0) return files.take(name, shape_in_file(tensor), tensor.shape.columns);
  if (!files.has(name) &&
      (form.experts == Form::one_by_one || files.has(name_of_matrix(tensor, 0))))
    return take_one_by_one(files, tensor, form.names);
  return take_stacked(files, tensor, name, form.experts == Form::transposed);
}

}  // namespace grappe
