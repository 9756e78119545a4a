// Builds a graph anew from a forward graph, for a pass that changes its shapes.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace grappe {

class GraphRewriter {
 public:
  explicit GraphRewriter(const Graph& old)
      : old_(old), graph_(old.without_nodes()), new_of_(old.values.size(), kNoValue) {}

  Graph& graph() { return graph_; }

  // What stands for an old value. Parameters and inputs are copied when they are first used.
  ValueId value_for(ValueId old);
  std::vector<ValueId> inputs_for(const Node& old);
  void replace(ValueId old, ValueId value) { new_of_[old] = value; }

  // Appends the op in the place of an old node, whose outputs it then stands for.
  Node& copy(const Node& old, const Op& op, std::vector<ValueId> inputs);
  // Appends a further op beside an old node. Its result has the placements of its first input.
  ValueId add(const Node& beside, const Op& op, std::vector<ValueId> inputs);
  // The same for a collective whose operands do not tell the rows of its result.
  ValueId exchange(const Node& beside, const Op& collective, ValueId input, int64_t rows);

 private:
  const Graph& old_;
  Graph graph_;
  std::vector<ValueId> new_of_;
};

}  // namespace grappe
