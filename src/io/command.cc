// Captures a command's streams in in-memory files, so that no pipe can fill up and block it.
#include "io/command.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cctype>
#include <sstream>
#include <thread>

#include "base/error.h"
#include "base/stopwatch.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr double kCommandTimeoutSeconds = 120;

std::string trimmed_text(const File& file) {
  std::string text = file.read_text_at(0, file.size());
  while (!text.empty() && std::isspace(static_cast<unsigned char>(text.back())) != 0)
    text.pop_back();
  return text;
}

}  // namespace

Command operator+(Command first, const Command& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

ChildProcess start_command(const Command& command, const CommandOptions& options) {
  return ChildProcess::fork([&]() -> int {
    sigset_t none;
    sigemptyset(&none);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
    (void)std::signal(SIGPIPE, SIG_DFL);
    for (const auto& [name, value] : options.environment) {
      if (value) {
        ::setenv(name.c_str(), value->c_str(), 1);
      } else {
        ::unsetenv(name.c_str());
      }
    }
    int descriptor = STDIN_FILENO;
    for (const File* file : {options.input, options.output, options.errors}) {
      if (file != nullptr) ::dup2(file->descriptor(), descriptor);
      ++descriptor;
    }
    Command words = command;
    std::vector<char*> arguments;
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    ::execvp(arguments[0], arguments.data());
    fail("cannot run {}: {}", command[0], std::generic_category().message(errno));
  });
}

Reply run_command(const Command& command, const std::string& input, CommandOptions options) {
  File in = File::in_memory(0);
  const File out = File::in_memory(0);
  const File errors = File::in_memory(0);
  in.write(input);
  in.rewind();
  options.input = &in;
  options.output = &out;
  options.errors = &errors;
  ChildProcess child = start_command(command, options);
  for (const Stopwatch waited; !child.status();
       std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    if (waited.seconds() > kCommandTimeoutSeconds)
      return {.code = 1, .out = "", .errors = command[0] + " does not answer"};
  }
  return {.code = exit_code_of(*child.status()),
          .out = trimmed_text(out),
          .errors = trimmed_text(errors)};
}

int exit_code_of(int status) {
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

Path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

Path find_program(const std::string& name) {
  std::istringstream folders(environment("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    const Path path = Path(folder) / name;
    if (::access(path.c_str(), X_OK) == 0) return std::filesystem::absolute(path);
  }
  return {};
}

void require_program(const std::string& name, const std::string& remedy) {
  if (find_program(name).empty()) reject("there is no {} on PATH. {}", name, remedy);
}

}  // namespace grappe
