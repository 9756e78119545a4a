#include "ir/program.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "ir/step_values.h"

namespace grappe {
namespace {

constexpr std::array<std::string_view, kStorageCount> kStorageNames = {
    "arena",   "weights",        "master",     "first_moment", "second_moment",
    "anchor",  "outer_momentum", "tokens",     "targets",      "positions",
    "scalars", "totals",         "rope_table", "kv_cache",     "logits"};
constexpr std::array<std::string_view, 3> kPhaseNames = {"forward", "backward", "weight gradients"};

std::string to_text(const Program& program, const View& view) {
  const Buffer& buffer = program.buffers[view.buffer];
  std::string name(kStorageNames.at(static_cast<size_t>(buffer.storage)));
  int64_t offset = view.offset;
  if (buffer.storage == Storage::scalars || buffer.storage == Storage::totals) return name;
  if (buffer.storage == Storage::arena) {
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
  const Attributes& attributes = instruction.attributes;
  std::string text(name_of(instruction.kind));
  if (instruction.kind == OpKind::wait) return fmt::format("{} for {}", text, attributes.wait_for);
  if (is_communication(instruction.kind)) text += fmt::format("<{}>", name_of(attributes.group));
  if (!instruction.inputs.empty()) text += " " + to_text(program, instruction.inputs);
  if (!instruction.outputs.empty()) text += " -> " + to_text(program, instruction.outputs);
  if (attributes.accumulate) text += " (accumulate)";
  if (instruction.stream() != StreamId::compute) text += " (async)";
  return text;
}

}  // namespace

StreamId stream_of(Group group) {
  switch (group) {
    case Group::shard:
    case Group::replica: return StreamId::data;
    case Group::forward_out: return StreamId::forward_out;
    case Group::forward_in: return StreamId::forward_in;
    case Group::backward_out: return StreamId::backward_out;
    case Group::backward_in: return StreamId::backward_in;
    default: return StreamId::compute;
  }
}

View Program::temporary(Shape shape, DType type) { return stored(Storage::arena, 0, shape, type); }

View Program::stored(Storage storage, int64_t offset, Shape shape, DType type) {
  buffers.push_back({storage, shape.size() * size_of(type), offset * size_of(type)});
  return {static_cast<BufferId>(buffers.size() - 1), type, 0, shape};
}

View Program::scalars() { return stored(Storage::scalars, 0, {1, sizeof(StepScalars)}, DType::u8); }

View Program::totals() { return stored(Storage::totals, 0, {1, kTotalsWords}, DType::i64); }

std::array<int64_t, kStorageCount> Program::storage_bytes() const {
  std::array<int64_t, kStorageCount> bytes{};
  for (const Instruction& instruction : instructions) {
    instruction.for_each_view([&](const View& view) {
      const Buffer& buffer = buffers[view.buffer];
      int64_t& most = bytes.at(static_cast<size_t>(buffer.storage));
      most = std::max(most, buffer.offset_bytes + buffer.bytes);
    });
  }
  return bytes;
}

bool Program::uses(Group group) const {
  return std::ranges::any_of(instructions, [&](const Instruction& instruction) {
    return is_communication(instruction.kind) && instruction.attributes.group == group;
  });
}

double Instruction::flops() const {
  const auto times_rows = [&](int64_t each_row) {
    return 2 * static_cast<double>(inputs[0].shape.rows) * static_cast<double>(each_row);
  };
  const int64_t attended = attributes.seq_len * attributes.heads.query_columns();
  switch (kind) {
    case OpKind::linear:
    case OpKind::linear_input_gradient: return times_rows(inputs[1].shape.size());
    case OpKind::linear_weight_gradient: return times_rows(outputs[0].shape.size());
    case OpKind::attention: return times_rows(attended);
    case OpKind::attention_backward: return 2 * times_rows(attended);
    default: return 0;
  }
}

int64_t Instruction::bytes() const {
  if (kind == OpKind::embedding) return 2 * outputs[0].byte_range().size();
  if (kind == OpKind::embedding_backward && attributes.accumulate)
    return 3 * inputs[0].byte_range().size();
  int64_t sum = 0;
  int64_t largest = 0;
  for_each_view([&](const View& view) {
    sum += view.byte_range().size();
    largest = std::max(largest, view.byte_range().size());
  });
  if (is_communication(kind)) return largest;
  if (attributes.accumulate) sum += outputs.back().byte_range().size();
  if (kind == OpKind::adamw) sum += 3 * outputs[0].byte_range().size();  // it reads what it updates
  return sum;
}

double Program::flops() const {
  double sum = 0;
  for (const Instruction& instruction : instructions) sum += instruction.flops();
  return sum;
}

std::string_view name_of(Phase phase) { return kPhaseNames.at(static_cast<size_t>(phase)); }

std::string to_text(const Program& program) {
  std::string text;
  const auto bytes = program.storage_bytes();
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] > 0) text += fmt::format("# {}: {} bytes\n", kStorageNames[i], bytes[i]);
  }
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
