#include "backend/reference/reference.h"

#include "base/error.h"

namespace grappe::reference {

Matrices answer(OpKind kind, const Matrices& inputs, Matrices outputs,
                const Attributes& attributes) {
  if (!answer_layer(kind, inputs, outputs, attributes) &&
      !answer_step(kind, inputs, outputs, attributes))
    fail("{} is not a kernel", name_of(kind));
  return outputs;
}

}  // namespace grappe::reference
