// Both begin with the head's matmul.
#include "objectives/next_token.h"

#include "base/token.h"

namespace grappe {

void add_next_token_loss(Builder& builder, const ModelOutput& model) {
  const ValueId logits = builder.apply(ops::Linear{}, {model.hidden_states, model.head_weight});
  const ValueId totals = builder.apply(ops::CrossEntropy{},
                                       {logits, builder.column(kTargetsColumn), builder.scalars()});
  builder.store(totals, kTotals);
}

void add_logits(Builder& builder, const ModelOutput& model) {
  const ValueId logits = builder.apply(ops::Linear{}, {model.hidden_states, model.head_weight});
  builder.store(builder.apply(ops::Cast{}, {logits}), kLogits);
}

}  // namespace grappe
