// Preloaded, it shows one GPU as $SHARED_GPUS of them, so that layouts of several workers run with
// the real NCCL. Its ranks then take turns on the GPU, and talk through sockets.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

namespace {

int shared_count() {
  const char* text = std::getenv("SHARED_GPUS");
  return text != nullptr ? std::stoi(text) : 1;
}

// The runtime comes with a plugin, whose libraries RTLD_NEXT does not search.
template <class Function>
Function* real(Function* /*own*/, const char* name) {
  const std::string library = "libcudart.so." + std::to_string(CUDART_VERSION / 1000);
  return reinterpret_cast<Function*>(::dlsym(::dlopen(library.c_str(), RTLD_NOW), name));
}

}  // namespace

// CUDA 12 renames some functions by macros, which must expand first.
#define GRAPPE_QUOTED(name) #name
#define GRAPPE_REAL(function) real(function, GRAPPE_QUOTED(function))

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetDeviceCount(int* count) {
  const cudaError_t result = GRAPPE_REAL(cudaGetDeviceCount)(count);
  if (result == cudaSuccess) *count = shared_count();
  return result;
}

cudaError_t cudaSetDevice(int /*device*/) {
  // NCCL refuses two ranks on one GPU of one host.
  static const std::string host = std::to_string(::getpid());
  ::setenv("NCCL_HOSTID", host.c_str(), 0);
  return GRAPPE_REAL(cudaSetDevice)(0);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const cudaError_t result = GRAPPE_REAL(cudaGetDeviceProperties)(properties, 0);
  properties->uuid.bytes[0] = static_cast<char>(properties->uuid.bytes[0] + device);
  return result;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const cudaError_t result = GRAPPE_REAL(cudaMemGetInfo)(free, total);
  *free /= shared_count();
  return result;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
