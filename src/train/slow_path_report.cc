#include "train/slow_path_report.h"

#include <algorithm>

#include "io/console.h"
#include "plan/slow_paths.h"

namespace grappe {
namespace {

// Those of the first rank that has any.
std::vector<SlowPath> gather_refusals(Worker& worker) {
  const std::vector<SlowPath> own = worker.device().refusals();
  Json list = Json::array();
  for (const auto& [op, cause] : own) list.push_back({{"op", op}, {"cause", cause}});
  const std::string text = own.empty() ? "" : to_text(list);
  const std::vector<int64_t> sizes = worker.gather(std::ssize(text));
  const auto first = std::ranges::find_if(sizes, [](int64_t size) { return size > 0; });
  if (first == sizes.end()) return {};

  std::vector<int64_t> characters(*first);
  if (first - sizes.begin() == worker.rank()) std::ranges::copy(text, characters.begin());
  worker.everyone().sum(characters);
  std::vector<SlowPath> refusals;
  for (const Json& path : Json::parse(std::string(characters.begin(), characters.end())))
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
