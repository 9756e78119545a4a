#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

// The passes over one micro-batch's graph, in the order in which they run.

namespace grappe {

// The stage of each block: consecutive runs of about equal cost. Takes the global forward graph.
std::vector<int> balance_stages(const Graph& graph, int stages);
int max_stages(const Graph& graph);

// One tensor rank's view: local shapes, with collectives wherever an op needs its input placed
// otherwise. Between the products, tokens are divided among the ranks.
Graph shard_tensors(const Graph& graph, int degree, int rank);
// Whether each rank gets whole heads and at least one row or column of each parameter.
bool can_shard_tensors(const Graph& graph, int degree);

// Appends the backward pass. Weight gradients that need not hold it up get Phase::weight.
void differentiate(Graph& graph);

// Has the backward pass of each layer compute its activations again from the layer's input.
void recompute_blocks(Graph& graph);
// The same for the outputs of norms and SwiGLU alone: a third of the activations, for no product.
void recompute_elementwise(Graph& graph);

// Joins each residual sum with the norm that follows it in the same stage.
void fuse_add_norm(Graph& graph, std::span<const int> stage_of_block);

}  // namespace grappe
