#pragma once

#include <optional>
#include <span>

#include "io/file.h"

namespace grappe {

struct Scalar {
  const char* tag;
  double value;  // NaN is left out
};

// One file of TensorBoard's events. A failure to write ends it with a warning.
class TensorBoardFile {
 public:
  // Readers drop what the folder's earlier files have from `first_step` on.
  TensorBoardFile(const Path& folder, int64_t first_step);

  void add(int64_t step, double time, std::span<const Scalar> scalars);

 private:
  void write_record(const std::string& event);

  std::optional<File> file_;
};

}  // namespace grappe
