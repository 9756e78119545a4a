// The order of the passes. passes/graph_passes.h and passes/program_passes.h say what each does.
#include "compile/compiler.h"

#include "compile/passes/graph_passes.h"
#include "compile/passes/program_passes.h"
#include "compile/schedule.h"
#include "ir/verifier.h"

namespace grappe {

Compiler::Compiler(Graph graph, const ParameterGroups& groups, const Layout& layout, int rank,
                   Verify verify)
    : graph_(std::move(graph)),
      groups_(groups),
      layout_(layout),
      rank_(rank),
      verify_(verify),
      at_(layout.coordinates(rank)),
      stage_of_block_(balance_stages(graph_, layout.stages())),
      state_(graph_, groups, stage_of_block_, layout, rank) {}

template <class Ir>
void Compiler::check(const Ir& ir, std::string_view after_pass) const {
  if (verify_ == Verify::after_each_pass) verify(ir, after_pass);
}

Graph Compiler::shard(Graph graph) const {
  check(graph, "the builder");
  const Mesh& mesh = layout_.mesh;
  if (mesh.tensor > 1) {
    graph = shard_tensors(graph, mesh.tensor, at_.tensor);
    check(graph, "shard_tensors");
  }
  if (mesh.context > 1) {
    graph = shard_context(graph, layout_, at_);
    check(graph, "shard_context");
  }
  if (mesh.expert > 1 || mesh.context > 1) {
    graph = shard_experts(graph, layout_, at_);
    check(graph, "shard_experts");
  }
  return graph;
}

Graph Compiler::with_backward_pass(bool is_deterministic) const {
  Graph graph = shard(graph_);
  differentiate(graph, groups_);
  for (Node& node : graph.nodes) node.op.set_deterministic(is_deterministic);
  if (layout_.mesh.expert > 1) finish_expert_gradients(graph, layout_.exact);
  check(graph, "differentiate");
  if (layout_.recompute == Recompute::block) {
    recompute_blocks(graph);
    check(graph, "recompute_blocks");
  } else if (layout_.recomputes_elementwise) {
    recompute_elementwise(graph);
    check(graph, "recompute_elementwise");
  } else {
    recompute_marked(graph);
    check(graph, "recompute_marked");
  }
  return graph;
}

Program Compiler::lower(Graph graph, const TaskOrder& tasks) const {
  if (layout_.mesh.expert > 1) {
    overlap_expert_exchanges(graph);
    check(graph, "overlap_expert_exchanges");
  }
  fuse_matmul_add(graph);
  check(graph, "fuse_matmul_add");
  fuse_add_norm(graph, stage_of_block_);
  check(graph, "fuse_add_norm");
  fuse_swiglu_backward(graph);
  check(graph, "fuse_swiglu_backward");
  Program program = unroll(graph, stage_of_block_, tasks, layout_, state_, rank_);
  check(program, "unroll");
  if (layout_.mesh.tensor > 1) {
    overlap_tensor_collectives(program, layout_);
    check(program, "overlap_tensor_collectives");
  }
  if (layout_.shard == Shard::all) {
    gather_weights(program, state_);
    check(program, "gather_weights");
  }
  return program;
}

Program Compiler::finish(Program program) const {
  if (layout_.offload != Offload::none) {
    copy_offloaded(program, layout_);
    check(program, "copy_offloaded");
  }
  place_waits(program, layout_);
  check(program, "place_waits");
  plan_memory(program);
  check(program, "plan_memory");
  return program;
}

Program Compiler::training(int micro_batches) const {
  Program program = lower(with_backward_pass(layout_.exact),
                          training_order(layout_, at_.pipeline, micro_batches));
  const std::vector<View> gradients = reduce_gradients(program, layout_, state_);
  check(program, "reduce_gradients");
  append_update(program, gradients, layout_, state_);
  check(program, "append_update");
  if (layout_.shard == Shard::optimizer) {
    defer_weight_gathers(program, layout_);
    check(program, "defer_weight_gathers");
  }
  if (layout_.offloads(kGradients)) move_gradients_out_of_arena(program, gradients);
  return finish(std::move(program));
}

Program Compiler::audit() const {
  const bool compares_bits = layout_.gradients_agree_bitwise();
  Program program =
      lower(with_backward_pass(compares_bits), training_order(layout_, at_.pipeline, 1));
  digest_gradients(program, compares_bits, layout_, state_);
  check(program, "digest_gradients");
  return finish(std::move(program));
}

Program Compiler::forward(const Graph& graph, int micro_batches) const {
  return finish(lower(shard(graph), forward_order(layout_, at_.pipeline, micro_batches)));
}

Program Compiler::gather() const { return finish(weight_gathers(state_)); }

Program Compiler::outer() const {
  Program program = outer_step(layout_, state_);
  check(program, "outer_step");
  return finish(std::move(program));
}

}  // namespace grappe
