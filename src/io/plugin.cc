// Opens libraries with RTLD_NOW, so that a missing symbol is an error at load time.
#include "io/plugin.h"

#include <dlfcn.h>

namespace grappe {

const void* find_in_library(const Path& library, const char* symbol) {
  void* handle = ::dlopen(library.c_str(), RTLD_NOW);
  const void* found = handle != nullptr ? ::dlsym(handle, symbol) : nullptr;
  if (found == nullptr) reject("{} does not load: {}", library.filename().string(), ::dlerror());
  return found;
}

}  // namespace grappe
