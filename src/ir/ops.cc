#include "ir/ops.h"

namespace grappe {

std::string_view name_of(OpKind kind) {
  switch (kind) {
    case OpKind::embedding: return "embedding";
    case OpKind::embedding_backward: return "embedding_backward";
    case OpKind::rms_norm: return "rms_norm";
    case OpKind::add_rms_norm: return "add_rms_norm";
    case OpKind::rms_norm_backward: return "rms_norm_backward";
    case OpKind::add: return "add";
    case OpKind::linear: return "linear";
    case OpKind::linear_input_gradient: return "linear_input_gradient";
    case OpKind::linear_weight_gradient: return "linear_weight_gradient";
    case OpKind::add_bias: return "add_bias";
    case OpKind::bias_gradient: return "bias_gradient";
    case OpKind::qk_norm: return "qk_norm";
    case OpKind::qk_norm_backward: return "qk_norm_backward";
    case OpKind::rope: return "rope";
    case OpKind::rope_backward: return "rope_backward";
    case OpKind::attention: return "attention";
    case OpKind::attention_backward: return "attention_backward";
    case OpKind::cached_attention: return "cached_attention";
    case OpKind::swiglu: return "swiglu";
    case OpKind::swiglu_backward: return "swiglu_backward";
    case OpKind::convert: return "convert";
    case OpKind::head_loss: return "head_loss";
    case OpKind::softmax_stats: return "softmax_stats";
    case OpKind::cross_entropy: return "cross_entropy";
    case OpKind::zero: return "zero";
    case OpKind::to_fixed: return "to_fixed";
    case OpKind::sum_squares: return "sum_squares";
    case OpKind::adamw: return "adamw";
    case OpKind::outer_update: return "outer_update";
    case OpKind::all_reduce: return "all_reduce";
    case OpKind::all_gather: return "all_gather";
    case OpKind::reduce_scatter: return "reduce_scatter";
    case OpKind::send: return "send";
    case OpKind::receive: return "receive";
    case OpKind::wait: return "wait";
    case OpKind::commit: return "commit";
  }
  return "?";
}

std::string_view name_of(Group group) {
  switch (group) {
    case Group::tensor: return "tensor";
    case Group::shard: return "shard";
    case Group::replica: return "replica";
    case Group::tied: return "tied";
    case Group::step: return "step";
    case Group::forward_out: return "forward_out";
    case Group::forward_in: return "forward_in";
    case Group::backward_out: return "backward_out";
    case Group::backward_in: return "backward_in";
  }
  return "?";
}

bool is_attention(OpKind kind) {
  return kind == OpKind::attention || kind == OpKind::attention_backward;
}

bool is_matmul(OpKind kind) {
  return kind == OpKind::linear || kind == OpKind::linear_input_gradient ||
         kind == OpKind::linear_weight_gradient;
}

bool is_communication(OpKind kind) { return kind >= OpKind::all_reduce && kind <= OpKind::receive; }

int overwritable_input(OpKind kind) {
  switch (kind) {
    case OpKind::add:
    case OpKind::add_bias:
    case OpKind::rope:
    case OpKind::rope_backward:
    case OpKind::rms_norm_backward:
    case OpKind::qk_norm_backward: return 0;
    case OpKind::add_rms_norm:
    case OpKind::swiglu_backward: return 1;
    default: return -1;
  }
}

}  // namespace grappe
