#pragma once

#include "backend/reference/matrix.h"
#include "ir/ops.h"

namespace grappe::reference {

using Matrices = std::vector<Matrix>;

// What a kernel should give, by plain fp64 loops that share no code with any back end. `outputs`
// are their values before.
Matrices answer(OpKind kind, const Matrices& inputs, Matrices outputs,
                const Attributes& attributes);

// The parts of answer(). Each returns whether the op is one of its own.
bool answer_layer(OpKind kind, const Matrices& in, Matrices& out, const Attributes& attributes);
bool answer_step(OpKind kind, const Matrices& in, Matrices& out, const Attributes& attributes);

}  // namespace grappe::reference
