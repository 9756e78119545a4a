#pragma once

#include <map>

#include "backend/device.h"
#include "config/cluster_file.h"
#include "ir/program.h"

namespace grappe {

// Typical ones, which are the same at every start, so that "auto" is too.
Rates nominal_rates(const DeviceTraits& device, int workers_per_machine);

// Of one device: measured, or by its name. 0 where neither gives it.
double peak_flops_of(const Backend& backend);

// The seconds that instructions take.
struct CostModel {
  Rates rates;
  std::map<KernelKey, double> measured_s{};  // other kernels go by the rates

  double kernel_s(const Instruction& instruction) const;
  // `bytes` are the whole operand's.
  double transfer_s(const Op& collective, double bytes, const Layout& layout) const;
  double seconds(const Instruction& instruction, const Layout& layout) const;
};

}  // namespace grappe
