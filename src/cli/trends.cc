// The history is merged into a fixed number of bars, each drawn as one block character.
#include "cli/trends.h"

#include <array>

#include "base/text.h"
#include "io/system.h"

namespace grappe::cli {
namespace {

constexpr int64_t kBars = 60;
constexpr size_t kShownIncidents = 5;

std::vector<History::Span> merge_into_bars(const std::vector<History::Span>& spans) {
  const int64_t count = std::min(kBars, std::ssize(spans));
  std::vector<History::Span> bars;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t begin = i * std::ssize(spans) / count;
    bars.push_back(spans[begin]);
    for (int64_t more = begin + 1; more < (i + 1) * std::ssize(spans) / count; ++more)
      bars.back().append(spans[more]);
  }
  return bars;
}

// The scale starts at `low`, or at the smallest value if that is lower or `low` is NaN.
std::string sparkline(const char* name, const std::vector<double>& values, double low) {
  constexpr std::array kHeights = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  double high = NAN;
  for (const double value : values) {
    low = std::fmin(low, value);
    high = std::fmax(high, value);
  }
  std::string text = fmt::format("{:<9}", name);
  for (const double value : values) {
    const double height = high > low ? (value - low) / (high - low) : 0;
    text +=
        std::isfinite(value) && std::isfinite(height) ? kHeights.at(std::lround(7 * height)) : " ";
  }
  return text + fmt::format("  {:.5g} to {:.5g}\n", low, high);
}

}  // namespace

std::string trends_text(const History& history, const EventDigest& events) {
  const std::vector<History::Span> bars = merge_into_bars(history.spans());
  std::vector<double> losses;
  std::vector<double> speeds;
  for (const History::Span& bar : bars) {
    losses.push_back(bar.loss());
    speeds.push_back(std::round(bar.tokens / bar.seconds));
  }
  std::string marks(bars.size(), ' ');
  std::string list;
  const auto& incidents = events.incidents();
  for (size_t i = 0; i < incidents.size(); ++i) {
    const Json& incident = incidents[i];
    const double time = incident["time"];
    const auto bar =
        std::ranges::find_if(bars, [&](const History::Span& each) { return each.time > time; });
    if (incident["is_trouble"] == true && !bars.empty())
      marks[std::min<size_t>(bar - bars.begin(), bars.size() - 1)] = '!';
    if (i + kShownIncidents < incidents.size()) continue;
    list += fmt::format("{:>8} ago  {} {}\n", format_duration(std::max(0.0, unix_seconds() - time)),
                        incident["kind"].get<std::string>(),
                        replaced(incident["text"].get<std::string>(), "\n", " "));
  }
  std::string text =
      bars.empty() ? "" : "\n" + sparkline("loss", losses, NAN) + sparkline("tokens/s", speeds, 0);
  if (marks.find('!') != std::string::npos) text += fmt::format("{:<9}{}\n", "trouble", marks);
  return list.empty() ? text : text + "\n" + list;
}

}  // namespace grappe::cli
