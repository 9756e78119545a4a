// Models and objectives build their graph with this class. Shapes are global: nothing here knows of
// ranks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace grappe {

// The size of a paged KV cache.
struct CacheShape {
  int64_t slots = 1;    // sequences that it holds at once
  int64_t context = 1;  // the most tokens of one sequence
  int64_t pages = 1;

  int64_t slot_pages() const { return ceil_div(context, ops::kPageTokens); }
};

// What a graph is built for. The model's function is the same for all.
struct GraphRequest {
  int64_t sequences = 1;
  int64_t seq_len = 1;
  std::optional<CacheShape> cache{};  // for decoding, where each row may be of another sequence
  DType type = DType::f32;
  bool masks_documents = false;
  float balance_weight = 0;  // of the routers' balance loss
};

// What a model returns, and an objective computes its loss from.
struct ModelOutput {
  ValueId hidden_states;
  ValueId head_weight;  // multiplies the hidden states into the logits
  // Rows that train in a frozen head, which has zeros in their place.
  ValueId added_rows = kNoValue;
  int32_t first_added_id = -1;
};

class Builder {
 public:
  // One named tensor of a parameter.
  struct Rows {
    std::string name;
    int64_t count;
    std::vector<int64_t> sections{};  // as in NamedTensor
  };

  explicit Builder(const GraphRequest& request) : request_(request) {}

  ValueId matrix(const std::vector<Rows>& parts, int64_t columns, Placement split);
  ValueId vector(const std::vector<Rows>& parts, Fill fill, Placement split);
  ValueId parameter(Parameter parameter);
  ValueId constant(Shape shape, Constant compute);
  // The batch column with this name.
  ValueId column(std::string_view name, DType type = DType::i32);
  ValueId scalars();

  // Starts a unit of pipelining, sharding and activation checkpointing.
  void next_block() { ++block_; }
  // Returns the op's first output.
  ValueId apply(const Op& op, std::vector<ValueId> inputs);
  std::pair<ValueId, ValueId> apply_for_two(const Op& op, std::vector<ValueId> inputs);
  // The graph's last node.
  void end_with(const Op& loss, std::vector<ValueId> inputs);
  // Puts a result where it outlives the program.
  void store(ValueId value, Region region) { graph_.values.at(value).region = region; }

  // These four follow the request: with document masking, or through the KV cache.
  ValueId rope(ValueId qkv, Heads heads, ValueId table);
  ValueId attention(ValueId qkv, ops::Attention op, ValueId sinks = kNoValue);
  ValueId causal_conv(ValueId x, ValueId weight);
  ValueId delta_rule(ValueId qkv, ValueId gates, ops::DeltaHeads heads);
  // Returns the weights and the experts of each token. Where the model trains, it also adds the
  // balance loss, of which the model has `layers`. `bias` is only for a router that has one.
  std::pair<ValueId, ValueId> route(const ops::Router& router, ValueId logits, ValueId bias,
                                    int layers);
  // What is applied to the tokens, once they are sorted by expert.
  struct ExpertRows {
    ops::ExpertGroups groups;
    ValueId x;
    ValueId weights;
    ValueId offsets;
  };
  // Routes the tokens through `experts`, and sums what it returns for each.
  ValueId through_experts(ValueId x, int32_t count, std::pair<ValueId, ValueId> routing,
                          const std::function<ValueId(const ExpertRows&)>& experts);
  // The number of positions that a RoPE table must cover.
  int64_t positions() const { return request_.cache ? request_.cache->context : request_.seq_len; }

  // Adds a second model, whose layers are spread over the blocks of the first. Its parameters get
  // the prefix and the group.
  ModelOutput add_beside(const std::function<ModelOutput()>& forward, const std::string& prefix,
                         int32_t group);

  // For a pass that changes a model before its objective is added.
  Graph& graph() { return graph_; }
  Graph finish();

 private:
  bool uses_cache() const { return request_.cache.has_value(); }
  // For an op whose second output is its cache.
  ValueId apply_with_cache(const Op& op, std::vector<ValueId> inputs);
  // Adds the columns that say which token of which sequence each row is.
  std::vector<ValueId> with_slots(std::vector<ValueId> inputs);
  // Adds the tokens' positions in their documents, if those are masked.
  std::vector<ValueId> with_positions(std::vector<ValueId> inputs);

  GraphRequest request_;
  Graph graph_;
  int32_t block_ = 0;
  bool is_beside_ = false;
};

}  // namespace grappe
