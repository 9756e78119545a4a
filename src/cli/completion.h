// Shell completion for the commands, their options and the run file's keys.
#pragma once

#include <CLI/CLI.hpp>
#include <span>

namespace grappe::cli {

// Returns the completions of the last of `words`, which follow the program's name. If there are
// none, the shell offers file names.
std::vector<std::string> completions(const CLI::App& program, std::span<const std::string> words);

}  // namespace grappe::cli
