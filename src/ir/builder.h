#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace grappe {

// What a graph is built for. The model's function is the same for all.
struct GraphRequest {
  enum class Output : uint8_t {
    loss,
    logits,  // through the key-value cache
    cache,   // fills the cache, and stops before the head
  };
  Output output = Output::loss;
  int64_t sequences = 1;
  int64_t seq_len = 1;
  int64_t cache_positions = 0;
  DType type = DType::f32;
  bool masks_documents = false;
};

// The vocabulary of model files. Shapes are global: nothing here knows of ranks.
class Builder {
 public:
  struct Rows {
    std::string name;
    int64_t count;
  };

  explicit Builder(const GraphRequest& request);

  ValueId matrix(const std::vector<Rows>& parts, int64_t columns, Split split);
  ValueId vector(const std::vector<Rows>& parts, Fill fill, Split split);

  // Starts a unit of pipelining, sharding and recomputation.
  void next_block() { ++block_; }

  ValueId embedding(ValueId table, int32_t padding_id);
  ValueId rms_norm(ValueId x, ValueId weight, float eps);
  ValueId linear(ValueId x, ValueId weight);
  ValueId add_bias(ValueId x, ValueId bias);
  ValueId add(ValueId a, ValueId b);
  ValueId qk_norm(ValueId qkv, Heads heads, ValueId query_weight, ValueId key_weight, float eps);
  ValueId rope(ValueId qkv, Heads heads);
  ValueId attention(ValueId qkv, Heads heads);
  ValueId swiglu(ValueId gate_up);
  // Ends the graph.
  Graph head(ValueId x, ValueId weight);

 private:
  ValueId declare(Parameter parameter);
  ValueId ids(Storage storage);
  ValueId scalars();
  ValueId apply_over(OpKind kind, std::vector<ValueId> inputs, Heads heads);
  bool uses_cache() const { return request_.output != GraphRequest::Output::loss; }

  GraphRequest request_;
  Graph graph_;
  int32_t block_ = 0;
};

}  // namespace grappe
