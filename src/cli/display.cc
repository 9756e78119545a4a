// The helpers only build strings; the commands print them.
#include "cli/display.h"

#include <algorithm>

namespace grappe::cli {

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return (letter < ' ' && letter != '\n') || letter == 127; },
      '?');
  return text;
}

std::string figure(const Json& value, std::string_view unit) {
  return value.is_number() ? fmt::format("{:.0f} {}", value.get<double>(), unit) : "unknown";
}

std::string quarantine_text(std::span<const FaultyDevice> devices) {
  std::string text;
  for (const FaultyDevice& device : devices) {
    text += fmt::format("{}:{}{} is quarantined: {}\n", device.host, device.device,
                        device.uuid.empty() ? "" : " (" + device.uuid + ")", device.reason);
  }
  return text;
}

}  // namespace grappe::cli
