// They are one safetensors file among the model's small files.
#include "interop/untrained_tensors.h"

#include <array>

#include "interop/weight_files.h"

namespace grappe {
namespace {

constexpr const char* kUntrainedFile = "untrained.safetensors";

}  // namespace

void store_untrained(std::span<const FileTensor> tensors, const RunDirectory& directory) {
  const Path path = directory.model_folder() / kUntrainedFile;
  if (tensors.empty() || std::filesystem::exists(path)) return;
  remove_partial_files(path);
  AtomicFile written(path);
  write_safetensors(tensors, DType::f32, written.file());
  written.commit();
}

std::vector<FileTensor> open_untrained(const RunDirectory& directory) {
  if (!std::filesystem::exists(directory.model_folder() / kUntrainedFile)) return {};
  return WeightFiles(directory.model_folder(), std::array<std::string, 1>{kUntrainedFile}, {})
      .take_all([](const std::string& /*name*/) { return true; });
}

}  // namespace grappe
