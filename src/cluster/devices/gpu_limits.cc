// An original limit is kept in milliwatts, in a file that is named after the GPU's UUID.
#include "cluster/devices/gpu_limits.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {

GpuLimits::GpuLimits(Sensors& sensors, std::vector<std::string> uuids, Path folder)
    : sensors_(sensors), uuids_(std::move(uuids)), folder_(std::move(folder)) {
  for (size_t gpu = 0; gpu < uuids_.size(); ++gpu) {
    const std::optional<int64_t> milliwatts = parse_integer(first_line(folder_ / uuids_[gpu]));
    if (!milliwatts) continue;
    originals_w_[gpu] = static_cast<double>(*milliwatts) * 1e-3;
    note("putting gpu{}'s power limit back to {:g} W, which a killed run had lowered", gpu,
         originals_w_[gpu]);
    restore(gpu);
  }
}

GpuLimits::~GpuLimits() {
  for (size_t gpu = 0; gpu < uuids_.size(); ++gpu) restore(gpu);
}

void GpuLimits::lower(size_t gpu, double watts) {
  const std::optional<PowerLimit> limit = sensors_.power_limit(gpu);
  if (!limit) return;
  const double original_w = originals_w_.contains(gpu) ? originals_w_[gpu] : limit->watts;
  watts = std::min(std::max(watts, limit->least_w), original_w);
  if (std::abs(watts - limit->watts) < 0.02 * watts) return;
  if (!originals_w_.contains(gpu)) {
    make_folder(folder_);
    write_file_atomically(folder_ / uuids_[gpu], fmt::format("{:.0f}\n", original_w * 1e3));
    originals_w_[gpu] = original_w;
  }
  if (const std::string refusal = sensors_.set_power_limit(gpu, watts); !refusal.empty())
    fail("cannot set gpu{}'s power limit: {}", gpu, refusal);
}

void GpuLimits::restore(size_t gpu) {
  const auto original = originals_w_.extract(gpu);
  if (!original) return;
  const std::string refusal = sensors_.set_power_limit(gpu, original.mapped());
  std::error_code ignored;
  if (refusal.empty()) {
    std::filesystem::remove(folder_ / uuids_[gpu], ignored);
  } else {
    note("warning: gpu{0}'s power limit stays lowered ({1}). Run nvidia-smi -i {2} -pl {3:g}", gpu,
         refusal, uuids_[gpu], original.mapped());
  }
}

}  // namespace grappe
