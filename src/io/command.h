// Runs other programs. Arguments are passed unchanged, without a shell.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/child_process.h"
#include "io/file.h"

namespace grappe {

using Command = std::vector<std::string>;
Command operator+(Command first, const Command& second);

struct CommandOptions {
  // Changes to the inherited environment. A nullopt value unsets its variable.
  std::map<std::string, std::optional<std::string>> environment{};
  // The standard streams. A null one is inherited from this process.
  const File* input = nullptr;
  const File* output = nullptr;
  const File* errors = nullptr;
};

// The child does not outlive this process. The caller must be single-threaded.
ChildProcess start_command(const Command& command, const CommandOptions& options = {});

struct Reply {
  int code = 0;
  std::string out;  // trailing white space is removed from this and from `errors`
  std::string errors;
};
// Waits for the command and captures its output. After two minutes it is killed, with code 1.
Reply run_command(const Command& command, const std::string& input = "",
                  CommandOptions options = {});

// Converts waitpid's status as a shell does: 128 plus the signal's number, if a signal ended it.
int exit_code_of(int status);
Path own_program();
// Returns an empty path if the program is not on PATH.
Path find_program(const std::string& name);
// Throws InputError if the program is not on PATH.
void require_program(const std::string& name, const std::string& remedy);

}  // namespace grappe
