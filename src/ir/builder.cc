// Declares parameters and inputs, and appends the forward nodes.
#include "ir/builder.h"

#include <algorithm>
#include <utility>

#include "base/token.h"
#include "ir/step_values.h"

namespace grappe {

ValueId Builder::matrix(const std::vector<Rows>& parts, int64_t columns, Placement split) {
  Parameter parameter{.parts = {}, .split = split};
  for (const Rows& part : parts)
    parameter.parts.push_back(
        {.name = part.name, .shape = {part.count, columns}, .sections = part.sections});
  return graph_.add_parameter(std::move(parameter), request_.type);
}

ValueId Builder::vector(const std::vector<Rows>& parts, Fill fill, Placement split) {
  Parameter parameter{.parts = {}, .split = split};
  for (const Rows& part : parts) {
    parameter.parts.push_back(
        {.name = part.name, .shape = {part.count, 1}, .is_vector = true, .fill = fill});
  }
  return graph_.add_parameter(std::move(parameter), request_.type);
}

ValueId Builder::parameter(Parameter parameter) {
  const DType type = parameter.use == Parameter::Use::routing_bias ? DType::f32 : request_.type;
  return graph_.add_parameter(std::move(parameter), type);
}

ValueId Builder::constant(Shape shape, Constant compute) {
  const Region region{.kind = Region::Kind::constant,
                      .index = static_cast<int32_t>(graph_.constants.size())};
  graph_.constants.push_back(std::move(compute));
  return graph_.add_value({.shape = shape, .type = DType::f32, .region = region});
}

ValueId Builder::column(std::string_view name, DType type) {
  return graph_.add_value({.shape = {request_.sequences * request_.seq_len, 1},
                           .type = type,
                           .region = column_region(name)});
}

ValueId Builder::scalars() {
  return graph_.add_value(
      {.shape = {1, sizeof(StepScalars)}, .type = DType::u8, .region = kScalars});
}

ValueId Builder::apply(const Op& op, std::vector<ValueId> inputs) {
  return graph_.append(op, std::move(inputs), block_).outputs.at(0);
}

std::pair<ValueId, ValueId> Builder::apply_for_two(const Op& op, std::vector<ValueId> inputs) {
  const Node& node = graph_.append(op, std::move(inputs), block_);
  return {node.outputs.at(0), node.outputs.at(1)};
}

ValueId Builder::apply_with_cache(const Op& op, std::vector<ValueId> inputs) {
  const auto [y, cache] = apply_for_two(op, std::move(inputs));
  store(cache, kKvCache);
  return y;
}

std::vector<ValueId> Builder::with_positions(std::vector<ValueId> inputs) {
  if (request_.masks_documents) inputs.push_back(column(kPositionsColumn));
  return inputs;
}

std::vector<ValueId> Builder::with_slots(std::vector<ValueId> inputs) {
  inputs.insert(inputs.end(), {column(kPositionsColumn), column(kSlotsColumn)});
  return inputs;
}

ValueId Builder::rope(ValueId qkv, Heads heads, ValueId table) {
  if (uses_cache()) {
    return apply(ops::Rope{.heads = heads, .seq_len = 1, .masks_documents = true},
                 {qkv, table, column(kPositionsColumn)});
  }
  return apply(ops::Rope{.heads = heads,
                         .seq_len = static_cast<int32_t>(request_.seq_len),
                         .masks_documents = request_.masks_documents},
               with_positions({qkv, table}));
}

ValueId Builder::attention(ValueId qkv, ops::Attention op, ValueId sinks) {
  std::vector inputs = {qkv};
  if (const std::optional<CacheShape>& cache = request_.cache) {
    inputs = with_slots(inputs);
    inputs.push_back(graph_.add_value(
        {.shape = {cache->slots, cache->slot_pages()}, .type = DType::i32, .region = kPageTable}));
    if (sinks != kNoValue) inputs.push_back(sinks);
    const ops::CachedAttention cached{.heads = op.heads,
                                      .pages = cache->pages,
                                      .softmax_scale = op.softmax_scale,
                                      .window = op.window};
    return apply_with_cache(cached, inputs);
  }
  if (sinks != kNoValue) inputs.push_back(sinks);
  op.seq_len = static_cast<int32_t>(request_.seq_len);
  op.masks_documents = request_.masks_documents;
  op.has_sinks = sinks != kNoValue;
  if (op.window >= op.seq_len) op.window = 0;
  return apply(op, with_positions(inputs));
}

ValueId Builder::causal_conv(ValueId x, ValueId weight) {
  if (request_.cache)
    return apply_with_cache(ops::CachedConv{request_.cache->slots}, with_slots({x, weight}));
  return apply(ops::CausalConv{.seq_len = static_cast<int32_t>(request_.seq_len),
                               .masks_documents = request_.masks_documents},
               with_positions({x, weight}));
}

ValueId Builder::delta_rule(ValueId qkv, ValueId gates, ops::DeltaHeads heads) {
  if (request_.cache)
    return apply_with_cache(ops::CachedDeltaRule{heads, request_.cache->slots},
                            with_slots({qkv, gates}));
  return apply(ops::DeltaRule{.heads = heads,
                              .seq_len = static_cast<int32_t>(request_.seq_len),
                              .masks_documents = request_.masks_documents},
               with_positions({qkv, gates}));
}

std::pair<ValueId, ValueId> Builder::route(const ops::Router& router, ValueId logits, ValueId bias,
                                           int layers) {
  std::vector inputs = {logits};
  if (router.has_bias) inputs.push_back(bias);
  if (!uses_cache()) inputs.push_back(column(kBalanceColumn, DType::f32));
  const ValueId shares = inputs.back();
  const std::vector<ValueId> routing = graph_.append(ops::Route{router}, inputs, block_).outputs;
  if (uses_cache() || is_beside_) return {routing[0], routing[1]};

  const ops::TokenRun run{.sequences = static_cast<int32_t>(request_.sequences),
                          .seq_len = static_cast<int32_t>(request_.seq_len)};
  const ValueId counts =
      apply(ops::CountChoices{.experts = router.experts, .run = run}, {routing[1]});
  inputs = {logits, counts, shares, scalars()};
  if (router.has_bias) inputs.push_back(bias);
  const ops::BalanceLoss loss{.router = router,
                              .run = run,
                              .scale = 1 / static_cast<float>(layers),
                              .weight = request_.balance_weight};
  const std::vector<ValueId> sums = graph_.append(loss, inputs, block_).outputs;
  store(sums[0], kTotals);
  store(sums[1], kExpertLoads);
  graph_.values[sums[1]].first_row = graph_.expert_loads.rows;
  graph_.expert_loads = {graph_.expert_loads.rows + 1, router.experts};
  return {routing[0], routing[1]};
}

ValueId Builder::through_experts(ValueId x, int32_t count, std::pair<ValueId, ValueId> routing,
                                 const std::function<ValueId(const ExpertRows&)>& experts) {
  const auto [weights, choices] = routing;
  const auto rows = static_cast<int32_t>(graph_.values[choices].shape.size());
  const size_t first_node = graph_.nodes.size();
  const std::vector<ValueId> sorted =
      graph_.append(ops::SortByExpert{.experts = count}, {choices}, block_).outputs;
  const ValueId results = experts(
      {.groups = {.experts = count, .even_rows = rows},
       .x = apply(ops::Permute{.rows = rows}, {x, sorted[0]}),
       .weights = apply(ops::Permute{.rows = rows, .by_choice = true}, {weights, sorted[0]}),
       .offsets = sorted[1]});
  const ValueId y = apply(ops::Unpermute{.rows = rows}, {results, sorted[0]});
  for (Node& node : std::span(graph_.nodes).subspan(first_node)) {
    node.expert_chunk = 0;
    node.is_recomputed = node.op.is<ops::Permute>();
  }
  return y;
}

void Builder::end_with(const Op& loss, std::vector<ValueId> inputs) {
  graph_.append(loss, std::move(inputs), block_);
}

ModelOutput Builder::add_beside(const std::function<ModelOutput()>& forward,
                                const std::string& prefix, int32_t group) {
  const size_t first_node = graph_.nodes.size();
  const size_t first_parameter = graph_.parameters.size();
  const int32_t head = std::exchange(block_, 0);
  is_beside_ = true;
  const ModelOutput output = forward();
  is_beside_ = false;
  const int32_t own_head = std::exchange(block_, head);
  for (Node& node : std::span(graph_.nodes).subspan(first_node)) {
    if (node.block == own_head) {
      node.block = head;
    } else if (node.block > 0) {
      node.block = 1 + (node.block - 1) * (head - 1) / (own_head - 1);
    }
  }
  for (Parameter& parameter : std::span(graph_.parameters).subspan(first_parameter)) {
    parameter.group = group;
    for (NamedTensor& part : parameter.parts) part.name.insert(0, prefix);
  }
  return output;
}

Graph Builder::finish() {
  for (Node& node : graph_.nodes) {
    if (node.op.is<ops::Linear>()) node.op.as<ops::Linear>().is_decoding = uses_cache();
    if (node.op.is<ops::GroupedLinear>())
      node.op.as<ops::GroupedLinear>().is_decoding = uses_cache();
  }
  graph_.blocks = block_ + 1;
  graph_.tokens = request_.sequences * request_.seq_len;
  return std::move(graph_);
}

}  // namespace grappe
