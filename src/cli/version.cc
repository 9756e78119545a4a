// Reports the build, the CPU back end, and which plugins lie beside the program.
#include "cli/version.h"

#include "base/version.h"

#include "backend/cpu/cpu_backend.h"
#include "data/read/readers.h"
#include "io/system.h"
#include "runtime/gpu_plugin.h"

namespace grappe::cli {

// It opens no GPU driver, which may hang. `grappe doctor` does that.
std::string describe_version() {
  const auto part = [](const char* file, const char* description) {
    return std::filesystem::exists(program_folder() / file)
               ? description
               : fmt::format("no {} beside the program", file);
  };
  return fmt::format("{}\ncpu: {}\ncuda: {}\nparquet: {}", build_description(),
                     make_cpu_backend(1)->traits().model,
                     part(kGpuPluginFile, "cuBLASLt, cuDNN, NCCL"),
                     part(kParquetPluginFile, "Apache Arrow"));
}

}  // namespace grappe::cli
