// Each view wraps another, and asks it for few and large boxes.
#include "interop/tensor_views.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include "checkpoint/safetensors.h"

namespace grappe {
namespace {

// Keeps the block that was read last, since a box of its transpose touches all of it.
class LastBlock {
 public:
  LastBlock(MatrixReader matrix, Shape block) : matrix_(std::move(matrix)), block_(block) {}

  std::shared_ptr<const std::vector<float>> block(int64_t index) {
    const std::scoped_lock lock(mutex_);
    if (index != index_ || !values_) {
      auto values = std::make_shared<std::vector<float>>(block_.size());
      matrix_({Range{index, index + 1}.scaled(block_.rows), {0, block_.columns}}, *values);
      values_ = std::move(values);
      index_ = index;
    }
    return values_;
  }
  // Blocks are read in order, and a model has many of these caches.
  void drop() {
    const std::scoped_lock lock(mutex_);
    values_.reset();
  }

 private:
  MatrixReader matrix_;
  Shape block_;
  std::mutex mutex_;
  int64_t index_ = 0;
  std::shared_ptr<const std::vector<float>> values_;
};

}  // namespace

MatrixReader reader_of(const TensorSource& source, std::string name) {
  return [&source, name = std::move(name)](const Box& box, std::span<float> out) {
    source.read(name, box, out);
  };
}

SharedTensors tensors_of(std::map<std::string, MatrixReader> matrices) {
  return tensors_from(
      [all = std::move(matrices)](const std::string& name, const Box& box, std::span<float> out) {
        all.at(name)(box, out);
      });
}

MatrixReader with_rows(MatrixReader matrix, std::function<int64_t(int64_t)> source_row) {
  return [matrix = std::move(matrix), source_row = std::move(source_row)](const Box& box,
                                                                          std::span<float> out) {
    const int64_t width = box.columns.size();
    std::vector<float> span;
    // Rows that lie near each other are read at once, with those between them.
    for (Range rows{box.rows.begin, box.rows.begin}; rows.begin < box.rows.end;
         rows.begin = rows.end) {
      Range sources;
      for (; rows.end < box.rows.end; ++rows.end) {
        const int64_t source = source_row(rows.end);
        const Range wider = sources.hull({source, source + 1});
        if (wider.size() > 4 * box.rows.size()) break;
        sources = wider;
      }
      span.resize(sources.size() * width);
      matrix({sources, box.columns}, span);
      for (int64_t row = rows.begin; row < rows.end; ++row)
        std::copy_n(&span[(source_row(row) - sources.begin) * width], width,
                    &out[(row - box.rows.begin) * width]);
    }
  };
}

MatrixReader with_columns(MatrixReader matrix, int64_t width,
                          std::function<int64_t(int64_t)> source_column) {
  return [matrix = std::move(matrix), width, source_column = std::move(source_column)](
             const Box& box, std::span<float> out) {
    std::vector<float> rows(box.rows.size() * width);
    matrix({box.rows, {0, width}}, rows);
    auto to = out.begin();
    for (int64_t row = 0; row < box.rows.size(); ++row) {
      for (int64_t column = box.columns.begin; column < box.columns.end; ++column)
        *to++ = rows[row * width + source_column(column)];
    }
  };
}

MatrixReader with_values(MatrixReader matrix, std::function<float(float)> change) {
  return [matrix = std::move(matrix), change = std::move(change)](const Box& box,
                                                                  std::span<float> out) {
    matrix(box, out);
    std::ranges::transform(out, out.begin(), change);
  };
}

MatrixReader with_blocks_transposed(MatrixReader matrix, Shape block) {
  return [cache = std::make_shared<LastBlock>(std::move(matrix), block), block](
             const Box& box, std::span<float> out) {
    auto to = out.begin();
    for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
      const auto values = cache->block(row / block.columns);
      for (int64_t column = box.columns.begin; column < box.columns.end; ++column)
        *to++ = (*values)[column * block.columns + row % block.columns];
      if ((row + 1) % block.columns == 0) cache->drop();
    }
  };
}

MatrixReader with_halves_interleaved(MatrixReader matrix, int64_t period) {
  return with_rows(std::move(matrix), [period](int64_t row) {
    return row / period * period + row % 2 * (period / 2) + row % period / 2;
  });
}

MatrixReader with_halves_apart(MatrixReader matrix, int64_t period) {
  return with_rows(std::move(matrix), [period, half = period / 2](int64_t row) {
    return row / period * period + row % half * 2 + row % period / half;
  });
}

std::vector<int64_t> shape_in_file(const NamedTensor& tensor) {
  if (tensor.is_vector) return {tensor.shape.rows};
  if (tensor.is_convolution) return {tensor.shape.rows, 1, tensor.shape.columns};
  return {tensor.shape.rows, tensor.shape.columns};
}

FileTensor FileTensor::of(const NamedTensor& tensor, const TensorSource& source) {
  return {.name = tensor.name,
          .shape = shape_in_file(tensor),
          .matrix = tensor.shape,
          .read = reader_of(source, tensor.name)};
}

void FileTensor::write(DType wanted, const Append& append) const {
  const NamedTensor whole{.name = name, .shape = matrix};
  reshard(*tensors_of({{name, read}}), whole_slices({&whole, 1}), type_for(wanted),
          [&](int64_t /*offset*/, std::span<const std::byte> bytes) { append(bytes); });
}

void write_safetensors(std::span<const FileTensor> tensors, DType type, const Append& append) {
  std::vector<TensorEntry> entries;
  for (const FileTensor& tensor : tensors)
    entries.push_back({.name = tensor.name, .type = tensor.type_for(type), .shape = tensor.shape});
  const std::string header = make_safetensors_header(entries);
  append(std::as_bytes(std::span(header)));
  for (const FileTensor& tensor : tensors) tensor.write(type, append);
}

}  // namespace grappe
