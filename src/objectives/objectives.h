// What a graph ends in, after the model's hidden states: one of the losses, or the logits.
#pragma once

#include "ir/builder.h"

namespace grappe {

// For pretraining and supervised fine-tuning (SFT): the cross-entropy of each token that has a
// target.
void add_next_token_loss(Builder& builder, const ModelOutput& model);

// Direct preference optimization (DPO). The batch brings the reference model's margins.
void add_preference_loss(Builder& builder, const ModelOutput& model, double beta);

// Mixes the cross-entropy with the divergence from a teacher, on each token that has a target.
void add_distillation_loss(Builder& builder, const ModelOutput& student, const ModelOutput& teacher,
                           double weight, double temperature);

// For decoding: leaves the logits in their region, in fp32.
void add_logits(Builder& builder, const ModelOutput& model);

}  // namespace grappe
