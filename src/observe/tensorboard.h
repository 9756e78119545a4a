// Writes scalars to a TensorBoard event file.
#pragma once

#include <optional>
#include <span>

#include "base/json.h"
#include "io/file.h"

namespace grappe {

struct Scalar {
  const char* tag;
  double value;  // NaN is left out
};

// If a write fails, it prints a warning and writes nothing more.
class TensorBoardFile {
 public:
  // Tells TensorBoard to discard the steps from `first_step` on in the folder's earlier files.
  TensorBoardFile(const Path& folder, int64_t first_step);

  // For the HPARAMS tab. `settings` is flat.
  void add_hparams(int64_t step, const Json& settings);
  void add(int64_t step, double time, std::span<const Scalar> scalars);

 private:
  void write_record(const std::string& event);

  std::optional<File> file_;
};

}  // namespace grappe
