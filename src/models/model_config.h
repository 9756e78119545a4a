#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/ops.h"
#include "models/rope.h"

namespace grappe {

// All of config.json that decides what the model computes.
struct ModelConfig {
  std::string family;
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t layers = 0;
  Heads heads;
  float norm_eps = 1e-6F;
  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  int32_t padding_id = -1;
  RopeConfig rope;

  float init_deviation = 0.02F;
  int64_t max_positions = 0;
  std::vector<int32_t> end_ids;  // the first one ends each document
};

}  // namespace grappe
