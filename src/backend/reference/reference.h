// The reference back end: what each kernel must give, by fp64 loops that share no code with any
// other back end. The op tests and the self-test of devices compare with it.
#pragma once

#include <vector>

#include "backend/reference/matrix.h"
#include "ir/op.h"

namespace grappe::reference {

using Matrices = std::vector<Matrix>;

// Computes the op. `outputs` holds the outputs' initial values, which some ops read.
Matrices answer(const Op& op, const Matrices& inputs, Matrices outputs);

// One use of an op, with operands.
struct Example {
  Op op;
  Matrices inputs;
  Matrices outputs;
  double slack = 1;  // multiplies the tolerance of the outputs' type
};

// One for each op that has kernels. The work grows with the cube of `scale`.
std::vector<Example> examples(DType type, int scale);

}  // namespace grappe::reference
