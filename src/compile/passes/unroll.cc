// Turns the graph of one micro-batch into one rank's instructions for all of its pipeline tasks.
#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "compile/passes/program_passes.h"
#include "ir/step_values.h"

namespace grappe {
namespace {

// What every micro-batch does in one phase of one stage.
struct Segment {
  std::vector<const Node*> nodes;
  std::vector<ValueId> received;
  std::vector<ValueId> sent;
};
using SegmentKey = std::pair<int, Phase>;

std::map<SegmentKey, Segment> split_into_segments(const Graph& graph,
                                                  std::span<const int> stage_of_block,
                                                  bool defers_weights) {
  std::map<SegmentKey, Segment> segments;
  std::unordered_map<ValueId, SegmentKey> producer_of;
  for (const Node& node : graph.nodes) {
    const int stage = stage_of_block[node.block];
    const bool joins_backward = node.phase == Phase::weight && !defers_weights;
    const SegmentKey key{stage, joins_backward ? Phase::backward : node.phase};
    segments[key].nodes.push_back(&node);
    for (const ValueId input : node.inputs) {
      const auto found = producer_of.find(input);
      if (found == producer_of.end() || found->second.first == stage) continue;
      const auto [source, phase] = found->second;
      // A teacher with fewer layers than there are stages passes its values through some.
      const int direction = phase == Phase::forward ? 1 : -1;
      if ((stage - source) * direction < 0)
        fail("{} in block {} reads a value from a later stage", node.op.name(), node.block);
      for (int from = source; from != stage; from += direction) {
        Segment& sender = segments[{from, phase}];
        if (std::ranges::count(sender.sent, input) > 0) continue;
        sender.sent.push_back(input);
        segments[{from + direction, phase}].received.push_back(input);
      }
    }
    for (const ValueId output : node.outputs) producer_of[output] = key;
  }
  return segments;
}

class Unroller {
 public:
  Unroller(const Graph& graph, const Layout& layout, const StateLayout& state, int rank)
      : graph_(graph), layout_(layout), state_(state), at_(layout.coordinates(rank)) {}

  Program run(std::span<const int> stage_of_block, const TaskOrder& tasks) {
    program_.tasks = tasks;
    program_.constants = graph_.constants;
    program_.expert_loads = graph_.expert_loads;
    for (const Parameter& parameter : graph_.parameters) {
      program_.parameter_names.push_back(parameter.parts.front().name +
                                         (parameter.parts.size() > 1 ? "..." : ""));
    }
    const bool defers_weights = std::ranges::count(tasks, Phase::weight, &Task::phase) > 0;
    auto segments = split_into_segments(graph_, stage_of_block, defers_weights);
    const auto receive_for = [&](const Task& task) {
      const Group link = task.phase == Phase::forward ? Group::forward_in : Group::backward_in;
      for (const ValueId value : segments[{task.stage, task.phase}].received) {
        emit(ops::Receive{link}, {}, {view_of(value, task)});
      }
    };

    for (task_ = 0; task_ < std::ssize(tasks); ++task_) {
      const Task& task = tasks[task_];
      // Receives are posted one task ahead, so that the transfer overlaps this task's work.
      if (task_ == 0) receive_for(task);
      if (task_ + 1 < std::ssize(tasks)) receive_for(tasks[task_ + 1]);
      emit_segment(segments[{task.stage, task.phase}], task);
    }
    return std::move(program_);
  }

 private:
  void emit(const Op& op, std::vector<View> inputs, std::vector<View> outputs) {
    program_.instructions.push_back(
        {.op = op, .inputs = std::move(inputs), .outputs = std::move(outputs), .task = task_});
  }

  View make_view(Value value, int micro_batch) {
    int64_t offset = value.first_row * value.shape.columns;
    if (value.region.kind == Region::Kind::column) {
      offset += micro_batch * graph_.tokens;
    } else if (value.region == kKvCache) {
      offset = cache_bytes_ / size_of(value.type);
      cache_bytes_ += round_up(value.tensor_type().bytes(), 256);
    } else if (value.region.kind == Region::Kind::weights) {
      const Bucket& bucket = state_.buckets()[state_.bucket_of(value.parameter)];
      value.region = bucket.weights();
      value.type = state_.group_of(bucket).type;
      value.shape.columns /= values_per_element(value.type);
      offset = StateLayout::offset(value.region, bucket, state_.slot_of(value.parameter).begin);
    }
    const View view = program_.stored(value.region, offset, value.shape, value.type);
    program_.buffers[view.buffer].parameter = value.parameter;
    return view;
  }

  // A value that comes back to this rank in a later stage gets another buffer, since its receive
  // may be posted before the value is computed.
  View view_of(ValueId id, const Task& task) {
    const int64_t stage_and_batch = int64_t{task.micro_batch} * layout_.stages() + task.stage;
    const int64_t key = stage_and_batch * std::ssize(graph_.values) + id;
    const auto [entry, is_new] = views_.try_emplace(key);
    if (is_new) entry->second = make_view(graph_.values[id], task.micro_batch);
    return entry->second;
  }

  std::vector<View> views_of(const std::vector<ValueId>& ids, const Task& task) {
    std::vector<View> views;
    views.reserve(ids.size());
    for (const ValueId id : ids) views.push_back(view_of(id, task));
    return views;
  }

  void emit_segment(const Segment& segment, const Task& task) {
    const Group link = task.phase == Phase::forward ? Group::forward_out : Group::backward_out;
    for (const Node* node : segment.nodes) {
      std::vector<View> inputs = views_of(node->inputs, task);
      for (size_t i = 0; i < inputs.size(); ++i) widen(inputs[i], graph_.values[node->inputs[i]]);
      const Instruction instruction{.op = node->op,
                                    .inputs = std::move(inputs),
                                    .outputs = views_of(node->outputs, task),
                                    .task = task_};
      if (node->op.is<ops::LossHead>()) {
        expand_head(instruction, layout_, at_, program_);
      } else {
        program_.instructions.push_back(instruction);
      }
    }
    for (const ValueId value : segment.sent) {
      emit(ops::Send{link}, {view_of(value, task)}, {});
    }
  }

  // The wide copy lives for one use.
  void widen(View& view, const Value& value) {
    if (view.type == value.type) return;
    const View wide = program_.temporary(value.shape, value.type);
    emit(view.type == DType::nf4 ? Op(ops::Dequantize{}) : Op(ops::Cast{}), {view}, {wide});
    view = wide;
  }

  const Graph& graph_;
  const Layout& layout_;
  const StateLayout& state_;
  Coordinates at_;
  Program program_;
  std::unordered_map<int64_t, View> views_;
  int32_t task_ = 0;
  int64_t cache_bytes_ = 0;
};

}  // namespace

Program unroll(const Graph& graph, std::span<const int> stage_of_block, const TaskOrder& tasks,
               const Layout& layout, const StateLayout& state, int rank) {
  return Unroller(graph, layout, state, rank).run(stage_of_block, tasks);
}

}  // namespace grappe
