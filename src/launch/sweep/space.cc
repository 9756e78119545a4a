// Each random key has its own stream, so its values depend only on the seed and the trial index.
#include "launch/sweep/space.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

namespace grappe::sweep {
namespace {

// Commas within brackets or quotes belong to a value.
std::vector<std::string> split_values(const std::string& text, const std::string& origin) {
  std::vector<std::string> values(1);
  int depth = 0;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == ',' && depth == 0 && quote == 0) {
      values.emplace_back();
      continue;
    }
    const bool may_open_quote = depth > 0 || values.back().empty();
    values.back() += letter;
    if (quote == '"' && letter == '\\' && i + 1 < text.size()) {
      values.back() += text[++i];
    } else if (quote != 0) {
      if (letter == quote) quote = 0;
    } else if ((letter == '"' || letter == '\'') && may_open_quote) {
      quote = letter;
    } else if (letter == '[' || letter == '{') {
      ++depth;
    } else if (letter == ']' || letter == '}') {
      --depth;
    }
  }
  if (depth != 0 || quote != 0) reject("{}: a bracket or a quote is left open", origin);
  if (std::ranges::count(values, "") > 0) reject("{}: a value is empty", origin);
  if (std::set(values.begin(), values.end()).size() < values.size())
    reject("{}: a value stands twice", origin);
  return values;
}

std::optional<double> parse_real(std::string_view text) {
  const std::optional<double> value = parse_number(text);
  return value && std::abs(*value) < 1e15 ? value : std::nullopt;
}

class Axis {
 public:
  Axis(const std::string& argument, bool is_random) {
    const std::string origin = (is_random ? "--random " : "--grid ") + argument;
    const size_t equals = argument.find('=');
    if (equals == std::string::npos || equals == 0)
      reject("{}: expected KEY=A,B, such as optimizer.lr=1e-3,3e-3", origin);
    key = argument.substr(0, equals);
    if (key == "run.dir" || key == "train.stop_at")
      reject("{}: the sweep sets that key itself", origin);
    values = split_values(argument.substr(equals + 1), origin);
    if (is_random && values.size() == 1) read_range(values[0], origin);
  }

  std::string draw(double uniform) const {
    if (values.size() > 1)
      return values[static_cast<size_t>(uniform * static_cast<double>(values.size()))];
    const double top = is_integer_ ? high_ + 1 : high_;
    const double value =
        is_log_ ? low_ * std::pow(top / low_, uniform) : std::lerp(low_, top, uniform);
    return is_integer_ ? fmt::format("{:.0f}", std::min(std::floor(value), high_))
                       : fmt::format("{:.4g}", value);
  }

  std::string key;
  std::vector<std::string> values;

 private:
  void read_range(std::string_view text, const std::string& origin) {
    is_log_ = text.starts_with("log:");
    if (is_log_) text.remove_prefix(4);
    const std::string_view low = text.substr(0, text.find(':'));
    const std::string_view high = text.substr(text.find(':') + 1);
    low_ = parse_real(low).value_or(NAN);
    high_ = parse_real(high).value_or(NAN);
    if (!(low_ < high_) || (is_log_ && low_ <= 0))
      reject("{}: expected LOW:HIGH with the lower first, log:LOW:HIGH with LOW above 0, or A,B",
             origin);
    is_integer_ = parse_integer(low) && parse_integer(high);
  }

  double low_ = 0;
  double high_ = 0;
  bool is_log_ = false;
  bool is_integer_ = false;
};

}  // namespace

std::vector<std::vector<std::string>> trials_of(const Space& space) {
  if (space.grid.empty() && space.random.empty())
    reject("there is nothing to sweep. Give --grid KEY=A,B or --random KEY=LOW:HIGH");
  std::vector<std::vector<std::string>> trials(1);
  std::set<std::string> keys;
  const auto axis_of = [&](const std::string& argument, bool is_random) {
    Axis axis(argument, is_random);
    if (!keys.insert(axis.key).second) reject("{} is swept twice", axis.key);
    return axis;
  };
  const auto repeat_each_trial = [&](int64_t times) {
    if (std::ssize(trials) * times > kMaxTrials)
      reject("a sweep has at most {} trials", kMaxTrials);
    const auto previous = std::exchange(trials, {});
    for (const auto& trial : previous) trials.insert(trials.end(), times, trial);
  };
  for (const std::string& argument : space.grid) {
    const Axis axis = axis_of(argument, false);
    repeat_each_trial(std::ssize(axis.values));
    for (size_t i = 0; i < trials.size(); ++i)
      trials[i].push_back(axis.key + "=" + axis.values[i % axis.values.size()]);
  }
  if (!space.random.empty()) repeat_each_trial(space.draws);
  for (const std::string& argument : space.random) {
    const Axis axis = axis_of(argument, true);
    const RandomStream random(space.seed, axis.key);
    for (size_t i = 0; i < trials.size(); ++i)
      trials[i].push_back(axis.key + "=" + axis.draw(random.uniform(i)));
  }
  return trials;
}

}  // namespace grappe::sweep
