#include "compile/compiler.h"

#include "compile/passes/graph_passes.h"
#include "compile/passes/program_passes.h"
#include "compile/schedule.h"

namespace grappe {

Compiler::Compiler(const Graph& graph, const Layout& layout, int rank)
    : graph_(graph),
      layout_(layout),
      rank_(rank),
      at_(layout.position(rank)),
      stage_of_block_(balance_stages(graph, layout.stages())),
      state_(graph, stage_of_block_, layout, rank) {}

Program Compiler::lower(Graph graph, const TaskOrder& tasks) const {
  for (Op& op : graph.ops) op.attributes.deterministic |= layout_.exact;
  fuse_add_norm(graph, stage_of_block_);
  Program program = unroll(graph, stage_of_block_, tasks, layout_, state_, rank_);
  if (layout_.shard == Shard::all) gather_weights(program, state_);
  return program;
}

Program Compiler::finish(Program program) const {
  place_waits(program, layout_);
  plan_memory(program);
  return program;
}

Graph Compiler::with_backward_pass() const {
  Graph graph = shard_tensors(graph_, layout_.tensor, at_.tensor);
  differentiate(graph);
  if (layout_.recompute == Recompute::block) {
    recompute_blocks(graph);
  } else if (layout_.recomputes_elementwise) {
    recompute_elementwise(graph);
  }
  return graph;
}

Program Compiler::training(int micro_batches) const {
  Program program =
      lower(with_backward_pass(), training_order(layout_, at_.pipeline, micro_batches));
  const std::vector<View> gradients = reduce_gradients(program, layout_, state_);
  append_update(program, gradients, layout_, state_);
  return finish(std::move(program));
}

Program Compiler::audit() const {
  Graph graph = with_backward_pass();
  for (Op& op : graph.ops) op.attributes.deterministic = layout_.gradients_agree_bitwise();
  Program program = lower(std::move(graph), training_order(layout_, at_.pipeline, 1));
  digest_gradients(program, layout_.gradients_agree_bitwise());
  return finish(std::move(program));
}

Program Compiler::forward(const Graph& graph, int micro_batches) const {
  return finish(lower(shard_tensors(graph, layout_.tensor, at_.tensor),
                      forward_order(layout_, at_.pipeline, micro_batches)));
}

Program Compiler::outer() const { return finish(outer_step(layout_, state_)); }

}  // namespace grappe
