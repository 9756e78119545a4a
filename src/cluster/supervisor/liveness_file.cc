// The time has a fixed width and is overwritten in place, so the file is never truncated.
#include "cluster/supervisor/liveness_file.h"

#include <fstream>

#include "base/text.h"

namespace grappe {
namespace {

// The same for all processes of a machine, and never set back.
double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

void LivenessFile::beat() {
  if (path_.empty() || (since_beat_ && since_beat_->seconds() < 1)) return;
  since_beat_.emplace();
  std::ofstream(path_, std::ios::app).close();
  std::ofstream(path_, std::ios::in) << fmt::format("{:015.1f}\n", steady_seconds());
}

std::optional<double> LivenessFile::age_s() const {
  const std::optional<double> written_s = parse_number(first_line(path_));
  return written_s ? std::optional(steady_seconds() - *written_s) : std::nullopt;
}

}  // namespace grappe
