// The objective of pretraining and of supervised fine-tuning (SFT), and the logits for decoding.
#pragma once

#include "ir/builder.h"

namespace grappe {

// Adds the cross-entropy of each token that has a target. fuse_head rewrites it, with the matmul
// before it, so that all logits never exist at once.
void add_next_token_loss(Builder& builder, const ModelOutput& model);

// Leaves the logits in their region, in fp32.
void add_logits(Builder& builder, const ModelOutput& model);

}  // namespace grappe
