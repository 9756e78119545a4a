#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/child_process.h"
#include "io/file.h"

// Other programs. Their arguments go as they are, through no shell.

namespace grappe {

using Command = std::vector<std::string>;
Command operator+(Command first, const Command& second);

struct CommandOptions {
  std::map<std::string, std::optional<std::string>> environment{};  // changes; nothing unsets
  const File* input = nullptr;
  const File* output = nullptr;  // each is ours where it is null
  const File* errors = nullptr;
};

// It does not outlive this process. The caller must have no other thread.
ChildProcess start_command(const Command& command, const CommandOptions& options = {});

struct Reply {
  int code = 0;
  std::string out;  // both without white space at the end
  std::string errors;
};
Reply run_command(const Command& command, const std::string& input = "",
                  CommandOptions options = {});

// 128 and the signal, where one ended it.
int exit_code_of(int status);
Path own_program();
// Empty where it is not on PATH.
Path find_program(const std::string& name);
// Rejects one that is not on PATH.
void require_program(const std::string& name, const std::string& remedy);

}  // namespace grappe
