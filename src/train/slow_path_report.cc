// Combines the planner's slow paths with those that a rank's libraries have reported.
#include "train/slow_path_report.h"

#include <algorithm>

#include "io/console.h"
#include "plan/slow_paths.h"

namespace grappe {
namespace {

// On rank 0, returns the refusals of the first rank that has any.
std::vector<SlowPath> gather_refusals(Worker& worker) {
  const std::vector<SlowPath> own = worker.device().refusals();
  Json list = Json::array();
  for (const auto& [op, cause] : own) list.push_back({{"op", op}, {"cause", cause}});
  const std::vector<std::string> texts = worker.heartbeat().waiting(
      [&] { return worker.everyone().gather(own.empty() ? "" : to_text(list)); });
  const auto first =
      std::ranges::find_if(texts, [](const std::string& text) { return !text.empty(); });
  if (first == texts.end()) return {};
  std::vector<SlowPath> refusals;
  for (const Json& path : Json::parse(*first))
    refusals.push_back({path.at("op"), path.at("cause")});
  return refusals;
}

}  // namespace

void report_slow_paths(Worker& worker, const Workload& work, const DeviceTraits& device,
                       RunLog* log) {
  if (!device.gpu) return;
  std::vector<SlowPath> paths = slow_paths(work, worker.layout(), device);
  std::ranges::copy(gather_refusals(worker), std::back_inserter(paths));
  if (log == nullptr) return;
  for (const auto& [op, cause] : paths) {
    note("warning: slow path, {}: {}", op, cause);
    log->add_event("slow_path", {{"op", op}, {"cause", cause}});
  }
}

}  // namespace grappe
