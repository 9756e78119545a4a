// Presents a tensor in another order, for file formats that hold it otherwise than Grappe does.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/resharding.h"
#include "io/file.h"
#include "io/location.h"

namespace grappe {

// Fills `out` with a box of one matrix. Several threads may call it at once.
using MatrixReader = std::function<void(const Box& box, std::span<float> out)>;

// It refers to `source`.
MatrixReader reader_of(const TensorSource& source, std::string name);
SharedTensors tensors_of(std::map<std::string, MatrixReader> matrices);
// Its row i is the other's row source_row(i).
MatrixReader with_rows(MatrixReader matrix, std::function<int64_t(int64_t)> source_row);
// The same for its columns, of which it has `width`.
MatrixReader with_columns(MatrixReader matrix, int64_t width,
                          std::function<int64_t(int64_t)> source_column);
MatrixReader with_values(MatrixReader matrix, std::function<float(float)> change);
// The matrix is a stack of blocks of that shape. Each is transposed.
MatrixReader with_blocks_transposed(MatrixReader matrix, Shape block);

// Within each run of `period` rows, these put the two halves in alternation, and back.
MatrixReader with_halves_interleaved(MatrixReader matrix, int64_t period);
MatrixReader with_halves_apart(MatrixReader matrix, int64_t period);

// A vector has one dimension there, and a convolution three.
std::vector<int64_t> shape_in_file(const NamedTensor& tensor);

// A tensor as a file is to hold it.
struct FileTensor {
  std::string name;
  std::vector<int64_t> shape;
  Shape matrix;  // of the same elements in the same order, as `read` has them
  MatrixReader read;
  std::optional<DType> own_type{};  // whatever type is wanted

  static FileTensor of(const NamedTensor& tensor, const TensorSource& source);
  DType type_for(DType wanted) const { return own_type.value_or(wanted); }
  // Holds only a few megabytes at a time.
  void write(DType wanted, const Append& append) const;
};

void write_safetensors(std::span<const FileTensor> tensors, DType type, const Append& append);

}  // namespace grappe
