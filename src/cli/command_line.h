// The program's commands. Each file in commands/ adds one, with its own options.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "cli/options.h"

namespace grappe::cli {

class CommandLine {
 public:
  struct Help {
    std::string name;
    std::string summary;
    std::string example;  // example arguments, without the command's name
  };

  CommandLine();

  // `add_options` binds the options to the arguments, which `run` gets once they are parsed.
  template <class Arguments>
  void add(const Help& help, void (*add_options)(CLI::App&, Arguments&),
           ExitCode (*run)(const Arguments&)) {
    const auto arguments = std::make_shared<Arguments>();
    add_options(add_command(help, [arguments, run] { return run(*arguments); }), *arguments);
  }

  ExitCode run(int argc, char** argv);

 private:
  CLI::App& add_command(const Help& help, std::function<ExitCode()> action);

  CLI::App app_{"Grappe trains language models.", "grappe"};
  std::map<std::string, std::function<ExitCode()>> actions_;
};

// In the order of `grappe --help`.
void add_init(CommandLine& line);
void add_train(CommandLine& line);
void add_prepare(CommandLine& line);
void add_program(CommandLine& line);
void add_branch(CommandLine& line);
void add_plan(CommandLine& line);
void add_status(CommandLine& line);
void add_resize(CommandLine& line);
void add_drain(CommandLine& line);
void add_stop(CommandLine& line);
void add_power(CommandLine& line);
void add_quarantine(CommandLine& line);
void add_report(CommandLine& line);
void add_trace(CommandLine& line);
void add_submit(CommandLine& line);
void add_sweep(CommandLine& line);
void add_probe(CommandLine& line);
void add_doctor(CommandLine& line);
void add_eval(CommandLine& line);
void add_generate(CommandLine& line);
void add_chat(CommandLine& line);
void add_serve(CommandLine& line);
void add_export(CommandLine& line);

}  // namespace grappe::cli
