// Parses the command line with CLI11, and handles `help` and shell completion itself.
#include "cli/command_line.h"

#include <span>
#include <vector>

#include "cli/completion.h"
#include "cli/version.h"

namespace grappe::cli {

CommandLine::CommandLine() {
  app_.set_version_flag("--version", std::function(describe_version),
                        "Print the version and the back ends");
  app_.require_subcommand(0, 1);
  app_.footer(
      "Exit codes: 0 done; 1 failed, and a retry may help; 2 the input is wrong; 69 try another "
      "machine; 75 stopped and "
      "saved.");
  for (const auto add_one :
       {add_init,   add_train,    add_prepare, add_program, add_branch, add_plan,
        add_status, add_resize,   add_drain,   add_stop,    add_power,  add_quarantine,
        add_report, add_trace,    add_submit,  add_sweep,   add_probe,  add_doctor,
        add_eval,   add_generate, add_chat,    add_serve,   add_export})
    add_one(*this);
}

CLI::App& CommandLine::add_command(const Help& help, std::function<ExitCode()> action) {
  actions_[help.name] = std::move(action);
  return *app_.add_subcommand(help.name, help.summary)
              ->footer(fmt::format("Example: grappe {} {}", help.name, help.example));
}

ExitCode CommandLine::run(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (!words.empty() && words[0] == "complete") {
    for (const std::string& word : completions(app_, std::span(words).subspan(1)))
      fmt::print("{}\n", word);
    return ExitCode::done;
  }
  if (!words.empty() && words[0] == "help") {
    const bool names_command = words.size() > 1 && actions_.contains(words[1]);
    fmt::print("{}",
               names_command ? app_.get_subcommand(words[1])->help(app_.get_name()) : app_.help());
    return ExitCode::done;
  }
  std::vector<std::string> names;
  names.reserve(actions_.size());
  for (const auto& [name, action] : actions_) names.push_back(name);
  if (!words.empty() && !words[0].starts_with('-') && !actions_.contains(words[0])) {
    reject("unknown command {}. Did you mean {}? `grappe --help` lists them", words[0],
           nearest(words[0], names));
  }
  try {
    app_.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app_.exit(request);
    return ExitCode::done;
  } catch (const CLI::ParseError& error) {
    reject("{}. See `grappe {}--help`", error.what(),
           actions_.contains(words[0]) ? words[0] + " " : "");
  }
  if (app_.get_subcommands().empty()) reject("no command given\n\n{}", app_.help());
  return actions_.at(app_.get_subcommands().front()->get_name())();
}

}  // namespace grappe::cli
