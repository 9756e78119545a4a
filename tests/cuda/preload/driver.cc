// Stands in for libcuda.so.1 where the real cuDNN builds its plans. It knows of no GPU to run on,
// and accepts any module that cuDNN has compiled.

#include <cuda.h>

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

struct CUlib_st {};
struct CUkern_st {};

// The build aliases every other function that cuDNN looks up to this one.
extern "C" CUresult not_supported() { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuInit(unsigned /*flags*/) { return CUDA_ERROR_NO_DEVICE; }

CUresult cuDeviceGetCount(int* count) {
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  *text = "an error of the stand-in driver";
  return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* /*code*/, CUjit_option* /*options*/,
                           void** /*values*/, unsigned /*count*/,
                           CUlibraryOption* /*library_options*/, void** /*library_values*/,
                           unsigned /*library_count*/) {
  static CUlib_st the_library;
  *library = &the_library;
  return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary /*library*/, const char* /*name*/) {
  static CUkern_st the_kernel;
  *kernel = &the_kernel;
  return CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary /*library*/) { return CUDA_SUCCESS; }

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
