// Each loss is one op with the head's matmul, so that all logits never exist at once.
#include "objectives/objectives.h"

#include "base/token.h"

namespace grappe {
namespace {

using Loss = ops::LossHead::Loss;

void add_head(Builder& builder, const ModelOutput& model, ops::LossHead head,
              std::initializer_list<ValueId> loss_inputs) {
  std::vector inputs = {model.hidden_states, model.head_weight, builder.column(kTargetsColumn)};
  inputs.insert(inputs.end(), loss_inputs);
  head.first_added_id = model.first_added_id;
  if (head.has_added_rows()) inputs.push_back(model.added_rows);
  builder.end_with(head, inputs);
}

}  // namespace

void add_next_token_loss(Builder& builder, const ModelOutput& model) {
  add_head(builder, model, {}, {});
}

void add_preference_loss(Builder& builder, const ModelOutput& model, double beta) {
  add_head(builder, model,
           {.loss = Loss::preference, .preference = {.beta = static_cast<float>(beta)}},
           {builder.column(kSidesColumn), builder.column(kReferenceColumn, DType::f32)});
}

void add_distillation_loss(Builder& builder, const ModelOutput& student, const ModelOutput& teacher,
                           double weight, double temperature) {
  add_head(builder, student,
           {.loss = Loss::distillation,
            .distillation = {.weight = static_cast<float>(weight),
                             .temperature = static_cast<float>(temperature)}},
           {teacher.hidden_states, teacher.head_weight});
}

void add_logits(Builder& builder, const ModelOutput& model) {
  const ValueId targets = builder.column(kTargetsColumn);
  builder.store(builder.apply(ops::Linear{}, {model.hidden_states, model.head_weight, targets}),
                kLogits);
}

}  // namespace grappe
