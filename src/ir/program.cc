// Makes buffers, adds up their sizes, and prints programs.
#include "ir/program.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "ir/step_values.h"

namespace grappe {
namespace {

constexpr std::array<std::string_view, 3> kPhaseNames = {"forward", "backward", "weight gradients"};

std::string name_of(const Region& region) {
  constexpr std::array kKinds = {
      "arena",   "weights", "master",  "optimizer_state", "gradients", "column",     "constant",
      "scalars", "totals",  "margins", "expert_loads",    "kv_cache",  "page_table", "logits"};
  static_assert(kKinds.size() == static_cast<size_t>(Region::Kind::logits) + 1);
  std::string name(region.name.empty() ? kKinds.at(static_cast<size_t>(region.kind)) : region.name);
  return region.index == 0 ? name : fmt::format("{}.{}", name, region.index);
}

std::string to_text(const Program& program, const View& view) {
  const Buffer& buffer = program.buffers[view.buffer];
  std::string name = name_of(buffer.region);
  int64_t offset = view.offset;
  if (buffer.region == kScalars || buffer.region == kTotals) return name;
  if (buffer.region.is_arena()) {
    name = fmt::format("%{}", view.buffer);
  } else if (buffer.parameter >= 0) {
    name = program.parameter_names[buffer.parameter];
  } else {
    offset += buffer.offset_bytes / size_of(view.type);
  }
  if (offset != 0) name += fmt::format("+{}", offset);
  return fmt::format("{}:{}[{}x{}]", name, name_of(view.type), view.shape.rows, view.shape.columns);
}

std::string to_text(const Program& program, const std::vector<View>& views) {
  std::vector<std::string> words;
  words.reserve(views.size());
  for (const View& view : views) words.push_back(to_text(program, view));
  return join(words, ", ");
}

std::string to_text(const Program& program, const Instruction& instruction) {
  const Op& op = instruction.op;
  std::string text(op.name());
  if (op.is<ops::Wait>()) return fmt::format("{} for {}", text, op.as<ops::Wait>().instruction);
  if (op.is_collective()) text += fmt::format("<{}>", name_of(op.group()));
  if (!instruction.inputs.empty()) text += " " + to_text(program, instruction.inputs);
  if (!instruction.outputs.empty()) text += " -> " + to_text(program, instruction.outputs);
  if (op.accumulates()) text += " (accumulate)";
  if (instruction.stream() != StreamId::compute) text += " (async)";
  return text;
}

}  // namespace

OperandTypes Instruction::operand_types() const {
  OperandTypes types;
  for (const View& view : inputs) types.inputs.push_back(view.tensor_type());
  for (const View& view : outputs) types.outputs.push_back(view.tensor_type());
  return types;
}

View Program::temporary(Shape shape, DType type) { return stored(kArena, 0, shape, type); }

View Program::stored(Region region, int64_t offset, Shape shape, DType type) {
  buffers.push_back({.region = region,
                     .bytes = shape.size() * size_of(type),
                     .offset_bytes = offset * size_of(type)});
  return {.buffer = static_cast<BufferId>(buffers.size() - 1), .type = type, .shape = shape};
}

View Program::scalars() { return stored(kScalars, 0, {1, sizeof(StepScalars)}, DType::u8); }

View Program::totals() { return stored(kTotals, 0, {1, kTotalsWords}, DType::i64); }

RegionSizes Program::region_sizes() const {
  std::vector<bool> is_used(buffers.size());
  for (const Instruction& instruction : instructions)
    instruction.for_each_view([&](const View& view) { is_used[view.buffer] = true; });
  RegionSizes sizes;
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (!is_used[i]) continue;
    int64_t& size = sizes[buffers[i].region];
    size = std::max(size, buffers[i].offset_bytes + buffers[i].bytes);
  }
  return sizes;
}

bool Program::uses(Group group) const {
  return std::ranges::any_of(instructions, [&](const Instruction& instruction) {
    return instruction.op.is_collective() && instruction.op.group() == group;
  });
}

std::string_view name_of(Phase phase) { return kPhaseNames.at(static_cast<size_t>(phase)); }

std::string to_text(const Program& program) {
  std::string text;
  for (const auto& [region, bytes] : program.region_sizes())
    text += fmt::format("# {}: {} bytes\n", name_of(region), bytes);
  int32_t task = -1;
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    const Instruction& instruction = program.instructions[i];
    if (instruction.task > task) {
      task = instruction.task;
      const auto [phase, stage, micro_batch] = program.tasks[task];
      text += fmt::format("# {}, stage {}, micro-batch {}\n", name_of(phase), stage, micro_batch);
    }
    text += fmt::format("{:6} {}\n", i, to_text(program, instruction));
  }
  return text;
}

}  // namespace grappe
