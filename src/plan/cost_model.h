#pragma once

#include <unordered_map>

#include "backend/device.h"
#include "config/cluster_file.h"
#include "ir/program.h"

namespace grappe {

// Typical ones, which are the same at every start, so that "auto" is too.
Rates nominal_rates(const DeviceTraits& device, int workers_per_machine);

// Of one device: measured, or by its name. 0 where neither gives it.
double peak_flops_of(const Backend& backend);

// Equal for kernels that take equally long.
std::string kernel_key(const Instruction& instruction);

// The seconds that instructions take.
struct CostModel {
  Rates rates;
  std::unordered_map<std::string, double> measured_s{};  // by kernel_key; others go by the rates

  double kernel_s(const Instruction& instruction) const;
  // `bytes` are the whole operand's.
  double transfer_s(OpKind kind, Group group, double bytes, const Layout& layout) const;
  double seconds(const Instruction& instruction, const Layout& layout) const;
};

}  // namespace grappe
