// Expert parallelism. A rank's buffers have room for the worst routing, in which all ranks' tokens
// choose its experts. So nothing in them is kept for the backward pass, which sends the tokens
// again, and only the chunks under way take memory.
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "compile/passes/graph_passes.h"
#include "compile/passes/graph_rewriter.h"

namespace grappe {
namespace {

class ExpertSharder {
 public:
  ExpertSharder(const Graph& graph, const Layout& layout, const Coordinates& at)
      : whole_(graph),
        rewriter_(graph),
        degree_(layout.mesh.expert),
        rank_(layout.expert_rank(at)),
        chunks_(degree_ > 1 ? layout.expert_chunks : 1),
        chunk_tokens_(ceil_div(ceil_div(graph.tokens, layout.mesh.context), chunks_)) {}

  Graph run() {
    std::vector<Node> section;
    for (const Node& node : whole_.nodes) {
      if (node.expert_chunk) {
        section.push_back(node);
      } else {
        rewriter_.copy(node, node.op, rewriter_.inputs_for(node));
      }
      if (node.op.is<ops::Unpermute>()) rewrite_section(std::exchange(section, {}));
    }
    return std::move(rewriter_.graph());
  }

 private:
  // From SortByExpert to Unpermute.
  void rewrite_section(std::vector<Node> section) {
    const int64_t choices = whole_.values[section.front().inputs[0]].shape.columns;
    const int32_t experts = section.front().op.as<ops::SortByExpert>().experts / degree_;
    const int64_t worst_rows = degree_ * chunk_tokens_ * std::min<int64_t>(choices, experts);
    if (worst_rows > INT32_MAX) fail("a micro-batch has too many tokens for its experts");
    exchange_ = {.source_rows = static_cast<int32_t>(chunk_tokens_ * choices),
                 .expert_rows = static_cast<int32_t>(worst_rows)};
    groups_ = {.experts = experts, .sources = degree_, .even_rows = exchange_.source_rows};

    const Node& last = section.back();
    ValueId sum = kNoValue;
    for (int32_t chunk = 0; chunk < chunks_; ++chunk) {
      for (Node& node : section) {
        node.expert_chunk = chunk;
        rewrite(node);
      }
      const ValueId part = rewriter_.value_for(last.outputs[0]);
      sum = chunk == 0 ? part : rewriter_.add(last, ops::Add{}, {sum, part});
    }
    rewriter_.replace(last.outputs[0], sum);
  }

  void rewrite(Node node) {
    std::vector<ValueId> inputs = rewriter_.inputs_for(node);
    if (node.op.is<ops::SortByExpert>()) return sort(node, inputs[0]);
    if (node.op.is<ops::Unpermute>()) {
      node.op.as<ops::Unpermute>().rows = exchange_.source_rows;
      inputs[0] = send(node, inputs[0], false);
      rewriter_.copy(node, node.op, inputs);
      return;
    }
    node.is_recomputed = node.is_recomputed || degree_ > 1;
    if (node.op.is<ops::Permute>()) {
      node.op.as<ops::Permute>().rows = exchange_.source_rows;
      const ValueId rows = rewriter_.copy(node, node.op, inputs).outputs[0];
      rewriter_.replace(node.outputs[0], send(node, rows, true));
      return;
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Value& whole = whole_.values[node.inputs[i]];
      if (whole.parameter >= 0)
        rewriter_.graph().values[inputs[i]].shape.rows = whole.shape.rows / degree_;
    }
    node.op.set_expert_groups(groups_);
    rewriter_.copy(node, node.op, inputs);
  }

  void sort(const Node& node, ValueId choices) {
    ops::SortByExpert op = node.op.as<ops::SortByExpert>();
    op.chunks = chunks_;
    op.chunk = node.expert_chunk.value();
    const ValueId offsets = rewriter_.copy(node, op, {choices}).outputs[1];
    if (degree_ == 1) return;
    all_offsets_ = rewriter_.exchange(node, ops::AllGather{Group::expert}, offsets, degree_);
    rewriter_.replace(
        node.outputs[1],
        rewriter_.add(node, ops::ExpertOffsets{.rank = rank_, .rows = exchange_.expert_rows},
                      {all_offsets_}));
  }

  ValueId send(const Node& beside, ValueId rows, bool to_experts) {
    if (degree_ == 1) return rows;
    exchange_.to_experts = to_experts;
    return rewriter_.add(beside, exchange_, {rows, all_offsets_});
  }

  const Graph& whole_;
  GraphRewriter rewriter_;
  int32_t degree_;
  int32_t rank_;
  int32_t chunks_;
  int64_t chunk_tokens_;  // the most on any rank
  // These three describe the section or the chunk that is being rewritten.
  ops::ExpertAllToAll exchange_;
  ops::ExpertGroups groups_;
  ValueId all_offsets_ = kNoValue;
};

}  // namespace

Graph shard_experts(const Graph& graph, const Layout& layout, const Coordinates& at) {
  return ExpertSharder(graph, layout, at).run();
}

void finish_expert_gradients(Graph& graph, bool by_source) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    std::optional<ops::ExpertGroups> groups = node.op.expert_groups();
    const bool is_for_weights = groups && node.phase == Phase::weight;
    if (is_for_weights) node.phase = Phase::backward;
    if (!is_for_weights || !by_source) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    for (groups->only_source = 0; groups->only_source < groups->sources; ++groups->only_source) {
      node.op.set_expert_groups(*groups);
      node.outputs = {graph.add_value(Value(graph.values[node.outputs[0]]))};
      graph.nodes.push_back(node);
    }
  }
}

}  // namespace grappe
