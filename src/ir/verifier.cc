// Checks each node and instruction against its op's own signature and sharding rule.
#include "ir/verifier.h"

#include <optional>
#include <span>
#include <vector>

#include "base/error.h"

namespace grappe {
namespace {

void check_placements(const Graph& graph, const Node& node) {
  ShardingContext context{.global_inputs = graph.types_of(node.inputs)};
  for (const ValueId input : node.inputs)
    context.placements.push_back(graph.values[input].placements.tensor);
  const std::optional<ShardingRule> rule = Op(node.op).shard(context);
  if (!rule) return;

  const auto check = [&](ValueId id, Placement wanted, const char* side, int index) {
    const Value& value = graph.values[id];
    if (!value.has_tokens() || value.placements.tensor == wanted) return;
    fail("{}: {} {} has the wrong placement: it is {}, and must be {}", node.op.name(), side, index,
         name_of(value.placements.tensor), name_of(wanted));
  };
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    if (const auto wanted = rule->of_input(i)) check(node.inputs[i], *wanted, "input", i);
  }
  for (int i = 0; i < std::ssize(node.outputs); ++i)
    check(node.outputs[i], rule->outputs, "output", i);
}

void check_node(const Graph& graph, const Node& node, std::vector<bool>& is_written) {
  node.op.check(graph.operand_types(node));
  // These ops also serve as gradients, or on other groups, and their rules are not meant for that.
  const bool has_other_use = (node.expert_chunk && node.phase != Phase::forward) ||
                             (node.op.is_collective() && node.op.group() != Group::tensor);
  if (graph.mesh.tensor > 1 && !has_other_use) check_placements(graph, node);
  for (const ValueId input : node.inputs) {
    if (graph.values[input].region.is_arena() && !is_written[input])
      fail("{} reads a value that nothing has written", node.op.name());
  }
  for (const ValueId output : node.outputs) {
    if (is_written[output] && !node.op.accumulates())
      fail("{} writes a value a second time", node.op.name());
    is_written[output] = true;
  }
}

void check_wait(const Program& program, int32_t index) {
  const int32_t awaited = program.instructions[index].op.as<ops::Wait>().instruction;
  if (awaited < 0) return;  // place_waits has yet to find it
  if (awaited >= index || program.instructions[awaited].stream() == StreamId::compute)
    fail("it waits for instruction {}, which is not under way on another stream", awaited);
}

void check_instruction(const Program& program, int32_t index, std::vector<bool>& is_written) {
  const Instruction& instruction = program.instructions[index];
  const Op& op = instruction.op;
  op.check(instruction.operand_types());
  if (op.is<ops::Wait>()) {
    check_wait(program, index);
  } else if (!op.has_kernel() && !op.is_collective() && !op.is<ops::Copy, ops::Commit>()) {
    fail("{} has not been expanded", op.name());
  }
  instruction.for_each_view([&](const View& view) {
    const Range bytes = view.byte_range();
    if (!bytes.empty() && (bytes.begin < 0 || bytes.end > program.buffers.at(view.buffer).bytes))
      fail("{} reaches beyond a buffer", op.name());
  });
  for (const View& input : instruction.inputs) {
    if (program.buffers[input.buffer].region.is_arena() && !is_written[input.buffer])
      fail("{} reads a buffer that nothing has written", op.name());
  }
  for (const View& output : instruction.outputs) is_written[output.buffer] = true;
}

}  // namespace

void verify(const Graph& graph, std::string_view after_pass) {
  std::vector<bool> is_written(graph.values.size());
  for (const Node& node : graph.nodes) {
    try {
      check_node(graph, node, is_written);
    } catch (const std::runtime_error& error) {
      fail("the graph is invalid after {}, in block {}: {}", after_pass, node.block, error.what());
    }
  }
}

void verify(const Program& program, std::string_view after_pass) {
  std::vector<bool> is_written(program.buffers.size());
  for (int32_t index = 0; index < std::ssize(program.instructions); ++index) {
    try {
      check_instruction(program, index, is_written);
    } catch (const std::runtime_error& error) {
      fail("the program is invalid after {}, at instruction {}: {}", after_pass, index,
           error.what());
    }
  }
}

}  // namespace grappe
