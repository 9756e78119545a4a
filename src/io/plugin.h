// Loads a plugin from a shared library, and checks that it comes from the same build.
#pragma once

#include "base/error.h"
#include "base/version.h"
#include "io/file.h"

namespace grappe {

// The library stays open for the life of the process. Failure is an InputError.
const void* find_in_library(const Path& library, const char* symbol);

// A plugin is a table of functions. Its `build` function returns its own build_description().
template <class Plugin>
const Plugin& load_plugin(const Path& library, const char* symbol) {
  const auto& plugin = *static_cast<const Plugin*>(find_in_library(library, symbol));
  if (plugin.build() != build_description())
    reject("{} is from another build than grappe. Keep the two together", library.string());
  return plugin;
}

}  // namespace grappe
