// Validators, and kinds of option that several commands have.
#pragma once

#include <CLI/CLI.hpp>

#include "base/error.h"
#include "base/text.h"
#include "config/run_config.h"

namespace grappe::cli {

// Accepts a decimal integer in the range, and strips its leading zeros. CLI11 would read 00000010,
// which is how a checkpoint's folder spells a step, as octal.
inline CLI::Validator whole_number(int64_t min, int64_t max) {
  return {[=](std::string& text) {
            const std::optional<int64_t> value = parse_integer(text);
            if (!value || *value < min || *value > max) {
              return fmt::format("{} is not a whole number from {} to {}", text, min, max);
            }
            text = std::to_string(*value);
            return std::string();
          },
          ""};
}

inline CLI::Validator number_up_to(double max, double min = 0) {
  return {[=](const std::string& text) {
            double value = 0;
            const bool fits =
                CLI::detail::lexical_cast(text, value) && value >= min && value <= max;
            return fits ? "" : fmt::format("{} is not a number from {} to {}", text, min, max);
          },
          ""};
}

template <class T>
CLI::Option* add_number(CLI::App& command, const std::string& name, std::optional<T>& value, T max,
                        const std::string& help) {
  return command
      .add_option_function<T>(
          name, [&value](const T& given) { value = given; }, help)
      ->transform(whole_number(1, max))
      ->type_name("N");
}

template <class T, class Target>
void add_choice(CLI::App& command, const std::string& name, Target& target,
                const std::map<std::string, T>& choices, const std::string& help) {
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto& [word, value] : choices) names.push_back(word);
  command
      .add_option_function<std::string>(
          name, [&target, choices](const std::string& given) { target = choices.at(given); }, help)
      ->check(CLI::IsMember(choices))
      ->option_text(join(names, "|"));
}

template <class Target>
void add_precision(CLI::App& command, const std::string& name, Target& target,
                   const std::string& help) {
  add_choice<Precision>(command, name, target,
                        {{"fp32", Precision::fp32}, {"bf16", Precision::bf16}}, help);
}

inline void add_repeated(CLI::App& command, const std::string& name,
                         std::vector<std::string>& values, const std::string& type,
                         const std::string& help) {
  // One value at a time, or the parser would split a TOML list at its commas.
  command
      .add_option_function<std::string>(
          name, [&values](const std::string& given) { values.push_back(given); },
          help + "; may be repeated")
      ->trigger_on_parse()
      ->type_name(type);
}

inline void add_overrides(CLI::App& command, std::vector<std::string>& overrides) {
  add_repeated(command, "--set", overrides, "KEY=VALUE", "Change one key of the run file");
}

inline void add_text(CLI::App& command, const std::string& name, std::optional<std::string>& value,
                     const std::string& type, const std::string& help) {
  command
      .add_option_function<std::string>(
          name, [&value](const std::string& given) { value = given; }, help)
      ->type_name(type);
}

inline void add_base(CLI::App& command, std::optional<std::string>& base) {
  add_text(command, "--base", base, "MODEL",
           "For an adapter: its base's folder or hub id (default: where it was in training)");
}

inline void add_store(CLI::App& command, std::optional<std::string>& store) {
  add_text(command, "--store", store, "URL",
           "The store that coordinates several machines: etcd://HOST:PORT,HOST:PORT");
}

}  // namespace grappe::cli
