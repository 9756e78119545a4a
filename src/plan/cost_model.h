// Predicts how long kernels and collectives take, from nominal rates or from measurements.
#pragma once

#include <map>

#include "backend/device.h"
#include "compile/layout.h"
#include "config/cluster_file.h"
#include "ir/program.h"

namespace grappe {

// Typical rates for the device. They are the same at every start, so "auto" always chooses alike.
Rates nominal_rates(const DeviceTraits& device, int workers_per_machine);

// One device's peak FLOP/s in that type, measured or looked up by its name. 0 if neither is
// possible.
double peak_flops_of(const Backend& backend, DType type);

// Gives the time of an instruction, in seconds.
struct CostModel {
  Rates rates;
  std::map<KernelKey, double> measured_s{};  // other kernels are predicted from the rates

  double kernel_s(const Instruction& instruction) const;
  // What a step takes longer because devices differ in speed.
  double straggler_factor(const Layout& layout) const;
  // `bytes` is the size of the whole operand.
  double transfer_s(const Op& collective, double bytes, const Layout& layout) const;
  double seconds(const Instruction& instruction, const Layout& layout) const;
};

}  // namespace grappe
