// The tensors in a model folder's safetensors files. Quantized ones are read as their values.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/safetensors.h"
#include "interop/tensor_views.h"
#include "io/file.h"
#include "io/location.h"

namespace grappe {

class WeightFiles {
 public:
  // `fp8_block` is the part of a matrix that shares a scale.
  WeightFiles(const Location& folder, std::span<const std::string> names, Shape fp8_block);

  bool has(const std::string& name) const { return found_.contains(name); }
  bool has_mxfp4(const std::string& name) const { return has(name + "_blocks"); }
  // Each tensor can be taken once, as rows of that many columns. These two reject one that is
  // missing or has another shape.
  MatrixReader take(const std::string& name, const std::vector<int64_t>& shape, int64_t columns);
  MatrixReader take_mxfp4(const std::string& name, std::vector<int64_t> shape);
  // Takes the tensors with such names, each with a type that holds its values.
  std::vector<FileTensor> take_all(const std::function<bool(const std::string&)>& is_wanted);
  void rename(const std::function<std::string(const std::string&)>& new_name);
  // Those that have not been taken.
  std::vector<std::string> names() const;

 private:
  struct Found {
    TensorEntry entry;
    std::shared_ptr<const Readable> file;
  };

  MatrixReader take_as_stored(const std::string& name, const std::vector<int64_t>& shape,
                              int64_t columns);

  Path folder_;
  Shape fp8_block_;
  std::map<std::string, Found> found_;
};

}  // namespace grappe
