// They are one safetensors file among the model's small files.
#include "interop/untrained_tensors.h"

#include <array>

#include "interop/weight_files.h"

namespace grappe {
namespace {

constexpr const char* kUntrainedFile = "untrained.safetensors";

}  // namespace

void store_untrained(std::span<const FileTensor> tensors, const RunDirectory& directory) {
  const Location file = directory.model_folder() / kUntrainedFile;
  if (tensors.empty() || file.is_file()) return;
  file.remove_partial_files();
  file.write([&](const Append& append) { write_safetensors(tensors, DType::f32, append); });
}

std::vector<FileTensor> open_untrained(const RunDirectory& directory) {
  if (!(directory.model_folder() / kUntrainedFile).is_file()) return {};
  return WeightFiles(directory.model_folder(), std::array<std::string, 1>{kUntrainedFile}, {})
      .take_all([](const std::string& /*name*/) { return true; });
}

}  // namespace grappe
