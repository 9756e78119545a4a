// A kernel costs a launch, its memory traffic and its FLOPs; a collective, latency and bandwidth.
#include "plan/cost_model.h"

#include <fmt/core.h>

#include <cmath>

namespace grappe {
namespace {

// An unknown GPU gets an A100's rates, which suffice to rank layouts. It gets no peak, since an MFU
// against another GPU's peak would be wrong.
Rates rates_of_gpu(const std::string& model) {
  if (const auto preset = preset_of_gpu(model)) return preset->rates;
  Rates rates = cluster_preset("a100").value().rates;
  rates.peak_flops = 0;
  return rates;
}

}  // namespace

Rates nominal_rates(const DeviceTraits& device, int workers_per_machine) {
  const double threads = device.threads;
  Rates rates = device.memory_bytes > 0
                    ? rates_of_gpu(device.model)
                    : Rates{.matmul_flops = 70e9 * threads,
                            .attention_flops = 55e9 * threads,
                            .memory_bytes_per_s = 10e9 * threads,
                            .copy_bytes_per_s = 2e9,
                            .launch_s = 3e-6,
                            .within_machine = {1.5e9, 50e-6},
                            .between_machines = {1e9 / workers_per_machine, 100e-6},
                            .compute_lost_to_transfers = 1};
  rates.workers_per_machine = workers_per_machine;
  return rates;
}

double peak_flops_of(const Backend& backend, DType type) {
  const double measured = backend.measure_peak_flops(type);
  if (measured > 0) return measured;
  // A GPU's listed peak is that of its tensor cores, which fp32 does not use.
  return type == DType::bf16 ? nominal_rates(backend.traits(), 1).peak_flops : 0;
}

double CostModel::kernel_s(const Instruction& instruction) const {
  if (!measured_s.empty()) {
    const auto found = measured_s.find(instruction.kernel_key());
    if (found != measured_s.end()) return found->second;
  }
  const Cost cost = instruction.cost();
  const double fixed_s =
      rates.launch_s + static_cast<double>(cost.bytes) / rates.memory_bytes_per_s;
  const Op& op = instruction.op;
  double flops_per_s =
      rates.sustained * (cost.is_attention ? rates.attention_flops : rates.matmul_flops);
  if (op.is_grouped_matmul()) flops_per_s *= rates.grouped_matmul_fraction;
  if (op.is_delta_rule()) flops_per_s *= rates.delta_rule_fraction;
  if (op.is_attention() && op.forward<ops::Attention>().query_parts > 1)
    flops_per_s *= rates.own_attention_fraction;
  return fixed_s + (cost.flops + cost.repeated_flops) / flops_per_s;
}

// The expected slowest of that many normally distributed devices, which all others wait for.
double CostModel::straggler_factor(const Layout& layout) const {
  return 1 + rates.speed_deviation * std::sqrt(2 * std::log(layout.workers()));
}

double CostModel::transfer_s(const Op& collective, double bytes, const Layout& layout) const {
  const Group group = collective.group();
  const int members = span_of(layout.mesh, group);
  const int stride = stride_of(layout.mesh, group);
  if (members == 1) return 0;
  const bool is_send = is_link(group);
  const bool is_pair = definition_of(group).members != GroupDefinition::Members::all;
  const int span = members * stride;
  const bool crosses_machines =
      layout.workers() > rates.workers_per_machine && rates.workers_per_machine % span != 0;
  Link link = crosses_machines ? rates.between_machines : rates.within_machine;
  if (crosses_machines &&
      (is_pair ? 2 * stride : span) > int64_t{rates.machines_per_pod} * rates.workers_per_machine)
    link.bytes_per_s /= rates.oversubscription;
  const int on_machine = std::clamp(rates.workers_per_machine / stride, 1, members);
  if (collective.is<ops::AllToAll, ops::ExpertAllToAll>()) {
    // Each member sends to each other, and to other machines only through its own adapter.
    const double each = bytes / members;
    const int remote = crosses_machines ? members - on_machine : 0;
    return std::ceil(std::log2(members)) * link.latency_s +
           std::max(each * remote / link.bytes_per_s,
                    each * (members - 1 - remote) / rates.within_machine.bytes_per_s);
  }
  // A ring enters each machine through the network adapters of all its members there.
  if (crosses_machines && !is_pair)
    link.bytes_per_s = std::min(rates.within_machine.bytes_per_s, on_machine * link.bytes_per_s);
  if (is_send) return link.latency_s + bytes / link.bytes_per_s;
  const double count = is_pair ? 2 : members;
  const int passes = collective.is<ops::AllReduce>() ? 2 : 1;
  return passes * (std::ceil(std::log2(count)) * link.latency_s +
                   (count - 1) / count * bytes / link.bytes_per_s);
}

double CostModel::seconds(const Instruction& instruction, const Layout& layout) const {
  if (instruction.op.has_kernel()) return kernel_s(instruction);
  if (instruction.op.is<ops::Copy>())
    return rates.launch_s +
           static_cast<double>(instruction.cost().bytes) / rates.offload_bytes_per_s;
  if (!instruction.op.is_collective()) return 0;
  return transfer_s(instruction.op, static_cast<double>(instruction.cost().bytes), layout);
}

}  // namespace grappe
