// Builds the rows once as strings, which both formats print.
#include "launch/sweep/results.h"

#include <algorithm>

#include "base/text.h"

namespace grappe::sweep {
namespace {

// Text that starts like a formula gets a leading apostrophe, or a spreadsheet would evaluate it.
std::string csv_field(const std::string& text) {
  const bool is_formula =
      text.find_first_of("=+@\t\r") == 0 ||
      (text.starts_with('-') && text.find_first_not_of("-+.eE0123456789") != std::string::npos);
  if (!is_formula && text.find_first_of(",\"\r\n") == std::string::npos) return text;
  return (is_formula ? "\"'" : "\"") + replaced(text, "\"", "\"\"") + '"';
}

const char* state_name(const Trial& trial, int total_rounds, bool is_sweep_over) {
  if (trial.has_diverged) return "diverged";
  if (!trial.failure.empty()) return "failed";
  if (std::ssize(trial.losses) == total_rounds) return "finished";
  return is_sweep_over ? "stopped" : "open";
}

}  // namespace

Results results_of(const Sweep& sweep) {
  const SuccessiveHalving& halving = sweep.halving();
  const bool is_over = halving.pending().empty();
  Results results = {{"rank", "trial", "state", "step", "eval_loss"}};
  for (const std::string& setting : halving.trials()[0].settings)
    results[0].push_back(setting.substr(0, setting.find('=')));
  for (const size_t index : halving.ranking()) {
    const Trial& trial = halving.trials()[index];
    const auto rounds = static_cast<int>(trial.losses.size());
    const char* state = state_name(trial, halving.rounds(), is_over);
    std::vector<std::string> row = {
        std::to_string(results.size()), sweep.folder_of(index).filename(), state,
        rounds == 0 ? "" : std::to_string(halving.last_step(index, rounds - 1)),
        rounds == 0 ? "" : fmt::format("{:.6f}", trial.losses.back())};
    for (const std::string& setting : trial.settings)
      row.push_back(setting.substr(setting.find('=') + 1));
    results.push_back(std::move(row));
  }
  return results;
}

std::string as_table(const Results& results) {
  std::vector<size_t> widths(results[0].size());
  for (const auto& row : results) {
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size() + 2);
  }
  std::string text;
  for (const auto& row : results) {
    for (size_t i = 0; i < row.size(); ++i)
      text += fmt::format("{:<{}}", row[i].empty() ? "-" : row[i], widths[i]);
    text += '\n';
  }
  return text;
}

std::string as_csv(const Results& results) {
  std::string text;
  for (std::vector<std::string> row : results) {
    std::ranges::transform(row, row.begin(), csv_field);
    text += join(row, ",") + "\n";
  }
  return text;
}

}  // namespace grappe::sweep
