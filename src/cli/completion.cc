// The candidates come from the parser's own definitions of the commands and options.
#include "cli/completion.h"

#include "config/run_file.h"

namespace grappe::cli {
namespace {

using Words = std::vector<std::string>;

Words values_of(const CLI::Option& option) {
  if (option.get_type_name().starts_with("KEY=")) {
    Words keys = run_file_keys();
    for (std::string& key : keys) key += key == "model.config" ? "." : "=";
    return keys;
  }
  const std::string& choices = option.get_option_text();
  return choices.empty() ? Words() : CLI::detail::split(choices, '|');
}

Words options_of(const CLI::App& command) {
  Words names;
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group().empty()) continue;  // hidden
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  return names;
}

// `words` follow the command's name.
Words candidates_within(const CLI::App& command, std::span<const std::string> words) {
  // Null unless the word is an option that takes a value.
  const auto option_with_value = [&](const std::string& word) {
    const CLI::Option* option =
        word.starts_with("--") ? command.get_option_no_throw(word) : nullptr;
    const bool takes_value = option != nullptr && option->get_items_expected_min() > 0;
    return takes_value ? option : nullptr;
  };
  size_t position = 0;
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    if (const CLI::Option* option = option_with_value(words[i])) {
      ++i;  // to its value
      if (i + 1 == words.size()) return values_of(*option);
    } else if (!words[i].starts_with('-')) {
      ++position;
    }
  }
  if (words.back().starts_with('-')) return options_of(command);
  const auto positional = command.get_options(&CLI::Option::get_positional);
  return position < positional.size() ? values_of(*positional[position]) : Words();
}

Words candidates(const CLI::App& program, std::span<const std::string> words) {
  if (words.size() == 1 && words[0].starts_with('-')) return options_of(program);
  Words names;
  for (const CLI::App* command : program.get_subcommands(nullptr)) {
    if (words.size() == 1) {
      names.push_back(command->get_name());
    } else if (command->get_name() == words[0]) {
      return candidates_within(*command, words.subspan(1));
    }
  }
  return names;
}

}  // namespace

std::vector<std::string> completions(const CLI::App& program, std::span<const std::string> words) {
  if (words.empty()) return {};
  Words found = candidates(program, words);
  std::erase_if(found, [&](const std::string& word) { return !word.starts_with(words.back()); });
  return found;
}

}  // namespace grappe::cli
