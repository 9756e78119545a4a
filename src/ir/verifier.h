// Checks the invariants of both IRs. The compiler runs it after each pass.
#pragma once

#include <string_view>

#include "ir/program.h"

namespace grappe {

// Each node's operands fit its op's signature, and each activation is written once, before it is
// read. In a sharded graph, activations are also placed as their ops' sharding rules say. It throws
// with the name of the pass, the node and the operand.
void verify(const Graph& graph, std::string_view after_pass);

// Likewise for instructions. Also, each view lies within its buffer, nothing is left that has no
// kernel, and each wait names an earlier instruction on another stream.
void verify(const Program& program, std::string_view after_pass);

}  // namespace grappe
