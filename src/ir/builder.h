// Models and objectives build their graph with this class. Shapes are global: nothing here knows of
// ranks.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace grappe {

// What a graph is built for. The model's function is the same for all.
struct GraphRequest {
  int64_t sequences = 1;
  int64_t seq_len = 1;
  int64_t cache_positions = 0;  // above 0, attention goes through a KV cache
  DType type = DType::f32;
  bool masks_documents = false;
};

// What a model returns, and an objective computes its loss from.
struct ModelOutput {
  ValueId hidden_states;
  ValueId head_weight;  // multiplies the hidden states into the logits
};

class Builder {
 public:
  // One named tensor of a parameter.
  struct Rows {
    std::string name;
    int64_t count;
  };

  explicit Builder(const GraphRequest& request) : request_(request) {}

  ValueId matrix(const std::vector<Rows>& parts, int64_t columns, Placement split);
  ValueId vector(const std::vector<Rows>& parts, Fill fill, Placement split);
  ValueId constant(Shape shape, Constant compute);
  // The batch column with this name.
  ValueId column(std::string_view name);
  ValueId scalars();

  // Starts a unit of pipelining, sharding and activation checkpointing.
  void next_block() { ++block_; }
  // Returns the op's first output.
  ValueId apply(const Op& op, std::vector<ValueId> inputs);
  // Puts a result where it outlives the program.
  void store(ValueId value, Region region) { graph_.values.at(value).region = region; }

  // These two follow the request: with document masking, or through the KV cache.
  ValueId rope(ValueId qkv, Heads heads, ValueId table);
  ValueId attention(ValueId qkv, Heads heads, float softmax_scale);
  // The number of positions that a RoPE table must cover.
  int64_t positions() const { return uses_cache() ? request_.cache_positions : request_.seq_len; }

  Graph finish();

 private:
  ValueId declare(Parameter parameter);
  bool uses_cache() const { return request_.cache_positions > 0; }

  GraphRequest request_;
  Graph graph_;
  int32_t block_ = 0;
};

}  // namespace grappe
