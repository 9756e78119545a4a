#include "cli/commands.h"
#include "cluster/supervisor/liveness_file.h"

namespace grappe::cli {

ExitCode probe(int max_age_s) {
  if (environment(kLivenessVariable).empty()) reject("{} names no file", kLivenessVariable);
  const std::optional<double> age_s = LivenessFile().age_s();
  if (!age_s) fail("the agent has not started yet");
  if (*age_s > max_age_s) fail("the agent has been silent for {:.0f} s", *age_s);
  return ExitCode::done;
}

}  // namespace grappe::cli
