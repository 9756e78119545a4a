#include "plan/cost_model.h"

#include <fmt/core.h>

#include <cmath>

namespace grappe {
namespace {

// A group's members are so many ranks apart.
struct Spread {
  int members;
  int stride;
};

Spread spread_of(Group group, const Layout& layout) {
  const int each_stage = layout.tensor * layout.shard_group;
  switch (group) {
    case Group::tensor: return {layout.tensor, 1};
    case Group::shard: return {layout.shard_group, layout.tensor};
    case Group::replica: return {layout.replicas, each_stage * layout.pipeline};
    case Group::step: return {layout.workers() / (layout.apart ? layout.replicas : 1), 1};
    default: return {layout.pipeline, each_stage};
  }
}

// Any GPU's rates will do to rank layouts, but no MFU may be counted against another's peak.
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
                            .transfers_take_compute = true};
  rates.workers_per_machine = workers_per_machine;
  return rates;
}

double peak_flops_of(const Backend& backend) {
  const double measured = backend.measure_peak_flops();
  return measured > 0 ? measured : nominal_rates(backend.traits(), 1).peak_flops;
}

std::string kernel_key(const Instruction& instruction) {
  const Attributes& attributes = instruction.attributes;
  std::string key = fmt::format("{} {:d}{:d}", name_of(instruction.kind), attributes.accumulate,
                                attributes.deterministic);
  instruction.for_each_view([&](const View& view) {
    key += fmt::format(" {}x{}{}", view.shape.rows, view.shape.columns, name_of(view.type));
  });
  return key;
}

double CostModel::kernel_s(const Instruction& instruction) const {
  if (!measured_s.empty()) {
    const auto found = measured_s.find(kernel_key(instruction));
    if (found != measured_s.end()) return found->second;
  }
  const double fixed_s =
      rates.launch_s + static_cast<double>(instruction.bytes()) / rates.memory_bytes_per_s;
  switch (instruction.kind) {
    case OpKind::attention: return fixed_s + instruction.flops() / rates.attention_flops;
    // It computes the scores again: five products where four count.
    case OpKind::attention_backward:
      return fixed_s + 1.25 * instruction.flops() / rates.attention_flops;
    default: return fixed_s + instruction.flops() / rates.matmul_flops;
  }
}

double CostModel::transfer_s(OpKind kind, Group group, double bytes, const Layout& layout) const {
  const auto [members, stride] = spread_of(group, layout);
  if (members == 1) return 0;
  const bool is_send = kind == OpKind::send || kind == OpKind::receive;
  const bool is_pair = is_send || group == Group::tied;
  const int span = members * stride;
  const bool crosses =
      layout.workers() > rates.workers_per_machine && rates.workers_per_machine % span != 0;
  Link link = crosses ? rates.between_machines : rates.within_machine;
  if (crosses && !is_pair) {
    // Rings enter each node through the adapters of all the members that it has.
    const int on_node = std::clamp(rates.workers_per_machine / stride, 1, members);
    link.bytes_per_s = std::min(rates.within_machine.bytes_per_s, on_node * link.bytes_per_s);
  }
  if (is_send) return link.latency_s + bytes / link.bytes_per_s;
  const double count = is_pair ? 2 : members;
  return (kind == OpKind::all_reduce ? 2 : 1) * (std::ceil(std::log2(count)) * link.latency_s +
                                                 (count - 1) / count * bytes / link.bytes_per_s);
}

double CostModel::seconds(const Instruction& instruction, const Layout& layout) const {
  if (instruction.is_kernel()) return kernel_s(instruction);
  if (!is_communication(instruction.kind)) return 0;
  return transfer_s(instruction.kind, instruction.attributes.group,
                    static_cast<double>(instruction.bytes()), layout);
}

}  // namespace grappe
