// Context parallelism, as in DeepSpeed-Ulysses: a rank has some of the tokens, except in attention,
// where it has all tokens and some of the heads. That balances any mask and any packing. Ranks
// beyond the number of heads divide the queries, into runs of equal work under the causal mask.
#include <algorithm>
#include <set>
#include <utility>

#include "compile/passes/graph_passes.h"
#include "compile/passes/graph_rewriter.h"

namespace grappe {
namespace {

class ContextSharder {
 public:
  ContextSharder(const Graph& graph, const Layout& layout, const Coordinates& at)
      : whole_(graph),
        rewriter_(graph),
        mesh_(layout.mesh),
        tensor_rank_(at.tensor),
        rank_(layout.context_rank(at)),
        tokens_(split_evenly(graph.tokens, mesh_.context, rank_)) {}

  Graph run() {
    for (const Node& node : whole_.nodes) {
      if (node.op.is<ops::Rope>()) {
        rotate(node);
      } else if (node.op.is<ops::Attention>()) {
        attend(node);
      } else if (node.op.is_collective()) {
        move_between_tensor_ranks(node);
      } else {
        work_on_own_tokens(node);
      }
    }
    return std::move(graph());
  }

 private:
  Graph& graph() { return rewriter_.graph(); }

  // Returns the node as it is to be marked, and gives it all tokens of this rank's heads.
  Node gather_sequences(Node node, const ops::HeadSplit& split) {
    // With copies of heads, keeping them would take more than this rank's share of the memory.
    node.is_recomputed = split.degree > split.heads.key_value || split.query_parts() > 1;
    const ValueId qkv = rewriter_.value_for(node.inputs[0]);
    if (has_all_tokens_.contains(qkv)) return node;
    const ValueId blocks = rewriter_.add(node, ops::SplitHeads{split}, {qkv});
    rewriter_.replace(node.inputs[0],
                      rewriter_.exchange(node, ops::AllToAll{}, blocks, whole_.tokens));
    return node;
  }

  void rotate(const Node& node) {
    ops::Rope op = node.op.as<ops::Rope>();
    const auto split = ops::HeadSplit::of(op.heads, mesh_.context);
    op.heads = split.local_heads();
    const Node marked = gather_sequences(node, split);
    has_all_tokens_.insert(rewriter_.copy(marked, op, rewriter_.inputs_for(node)).outputs[0]);
  }

  void attend(const Node& node) {
    ops::Attention op = node.op.as<ops::Attention>();
    auto split = ops::HeadSplit::of(op.heads, mesh_.context);
    op.heads = split.local_heads();
    op.first_sink = op.has_sinks ? rank_ % split.head_groups * op.heads.query : 0;
    op.query_parts = split.query_parts();
    op.query_part = rank_ / split.head_groups;
    gather_sequences(node, split);
    const ValueId y = rewriter_.copy(node, op, rewriter_.inputs_for(node)).outputs[0];
    const ValueId blocks = rewriter_.exchange(node, ops::AllToAll{.gathers = false}, y,
                                              mesh_.context * tokens_.size());
    split.has_keys = false;
    rewriter_.replace(node.outputs[0], rewriter_.add(node, ops::MergeHeads{split}, {blocks}));
  }

  void move_between_tensor_ranks(const Node& node) {
    const ValueId output = rewriter_.copy(node, node.op, rewriter_.inputs_for(node)).outputs[0];
    graph().values[output].shape.rows =
        node.op.is<ops::AllGather>()
            ? tokens_.size()
            : split_evenly(tokens_.size(), mesh_.tensor, tensor_rank_).size();
  }

  void work_on_own_tokens(const Node& node) {
    Op op = node.op;
    std::vector<ValueId> inputs = rewriter_.inputs_for(node);
    const auto first_token = static_cast<int32_t>(tokens_.begin);
    if (op.is<ops::LossHead>()) {
      op.as<ops::LossHead>().first_token = first_token;
    } else {
      for (ValueId& input : inputs) input = own_part(input);
    }
    if (op.is<ops::CountChoices>()) op.as<ops::CountChoices>().run.first_token = first_token;
    if (op.is<ops::BalanceLoss>()) {
      auto& loss = op.as<ops::BalanceLoss>();
      loss.run.first_token = first_token;
      loss.counts_load = loss.counts_load && rank_ == 0;
      inputs[1] = rewriter_.exchange(node, ops::AllGather{Group::context}, inputs[1],
                                     int64_t{mesh_.context} * loss.run.sequences);
    }
    rewriter_.copy(node, op, std::move(inputs));
  }

  ValueId own_part(ValueId id) {
    Value value = graph().values[id];
    if (value.region.kind != Region::Kind::column) return id;
    value.first_row = tokens_.begin;
    value.shape.rows = tokens_.size();
    return graph().add_value(value);
  }

  const Graph& whole_;
  GraphRewriter rewriter_;
  Mesh mesh_;
  int tensor_rank_;
  int rank_;
  Range tokens_;
  std::set<ValueId> has_all_tokens_;
};

}  // namespace

Graph shard_context(const Graph& graph, const Layout& layout, const Coordinates& at) {
  return ContextSharder(graph, layout, at).run();
}

bool can_shard_context(const Graph& graph) {
  return std::ranges::none_of(
      graph.nodes, [](const Node& node) { return node.op.is<ops::CausalConv, ops::DeltaRule>(); });
}

}  // namespace grappe
