// The passes over one micro-batch's graph, in the order in which they run.
#pragma once

#include <span>
#include <vector>

#include "compile/layout.h"
#include "ir/graph.h"
#include "optim/parameter_group.h"

namespace grappe {

// The pipeline stage of each block: consecutive runs of about equal cost. Takes the global forward
// graph.
std::vector<int> balance_stages(const Graph& graph, int stages);
int max_stages(const Graph& graph);

// Returns one tensor rank's graph: local shapes, with collectives wherever an op needs another
// placement of its input. Between the matmuls, tokens are split among the ranks (sequence
// parallelism).
Graph shard_tensors(const Graph& graph, int degree, int rank);
// Whether each rank gets whole heads and at least one row or column of each parameter.
bool can_shard_tensors(const Graph& graph, int degree);

// Returns one context rank's graph, which has a run of the micro-batch's tokens.
Graph shard_context(const Graph& graph, const Layout& layout, const Coordinates& at);
// False if an op carries a state from token to token, as those of linear attention do.
bool can_shard_context(const Graph& graph);

// Returns one expert rank's graph, with all-to-alls around its experts. It also sizes the experts'
// rows for the tokens that shard_context has left.
Graph shard_experts(const Graph& graph, const Layout& layout, const Coordinates& at);

// Appends the backward pass, as far as any trained parameter needs it.
void differentiate(Graph& graph, const ParameterGroups& groups);

// Under expert parallelism: keeps the experts' weight gradients from being deferred, which would
// keep their inputs alive. For exact mode, `by_source` makes one for each rank's micro-batch, as a
// rank that had all experts would.
void finish_expert_gradients(Graph& graph, bool by_source);

// Recomputes only the nodes that are marked for it, which the next two also do.
void recompute_marked(Graph& graph);

// Activation checkpointing: the backward pass of each layer computes its activations again from the
// layer's input.
void recompute_blocks(Graph& graph);
// Selective activation checkpointing: recomputes only cheap ops, such as norms and SwiGLU. That
// saves a third of the activations and repeats no matmul.
void recompute_elementwise(Graph& graph);

// Orders the chunks of the experts so that their all-to-alls run beside the others' matmuls.
void overlap_expert_exchanges(Graph& graph);

// Where a matmul's result is added to a value that nothing else reads, has the matmul add to that
// value in place. Such a value is the one exception to being written once.
void fuse_matmul_add(Graph& graph);

// Joins each residual sum with the norm that follows it in the same stage.
void fuse_add_norm(Graph& graph, std::span<const int> stage_of_block);
// Where the backward pass recomputes SwiGLU, has the kernel of its gradient do that too.
void fuse_swiglu_backward(Graph& graph);

}  // namespace grappe
