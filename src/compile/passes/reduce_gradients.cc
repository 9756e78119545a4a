// Accumulates gradients into flat buckets, in fixed point in exact mode, and inserts the
// collectives that sum the buckets over the ranks.
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "compile/passes/program_passes.h"

namespace grappe {
namespace {

class GradientReducer {
 public:
  GradientReducer(Program& program, const Layout& layout, const StateLayout& state)
      : program_(program),
        layout_(layout),
        state_(state),
        type_(layout.gradient_type()),
        shards_(state.buckets().size()) {}

  std::vector<View> run() {
    std::vector<Instruction> original = std::exchange(program_.instructions, {});
    for (size_t i = 0; i < original.size(); ++i) {
      for (const View& view : original[i].outputs) {
        if (parameter_of(view) < 0) continue;
        last_write_of_part_[view.buffer] = i;
        sums_[key_of(original[i], view)].last_write = i;
      }
    }
    for (size_t i = 0; i < original.size(); ++i) rewrite(std::move(original[i]), i);
    accumulate_in_flight_shard();
    finish();
    return shards_;
  }

 private:
  // A bucket's gradient, summed over the step. Under Shard::all no rank may keep a whole bucket, so
  // it is summed over one task.
  struct Sum {
    size_t last_write = 0;
    View flat;
    std::set<int32_t> written;  // parameters
  };
  using SumKey = std::pair<int, int32_t>;  // bucket and task

  int32_t parameter_of(const View& view) const { return program_.buffers[view.buffer].parameter; }

  SumKey key_of(const Instruction& instruction, const View& part) const {
    const int bucket = state_.bucket_of(parameter_of(part));
    return {bucket, state_.buckets()[bucket].mode == Shard::all ? instruction.task : 0};
  }

  void emit(Instruction instruction) { program_.instructions.push_back(std::move(instruction)); }

  void all_reduce(const View& view, Group group) {
    if (span_of(layout_.mesh, group) > 1) emit({.op = ops::AllReduce{group}, .outputs = {view}});
  }

  void rewrite(Instruction instruction, size_t index) {
    std::vector<Instruction> conversions;
    std::set<SumKey> completed;
    for (View& part : instruction.outputs) {
      const int32_t parameter = parameter_of(part);
      if (parameter < 0) continue;
      const SumKey key = key_of(instruction, part);
      Sum& sum = sums_[key];
      if (sum.last_write == index) completed.insert(key);
      if (layout_.exact && last_write_of_part_[part.buffer] != index) continue;

      if (sum.written.empty()) {
        sum.flat = program_.temporary({1, state_.buckets()[key.first].size}, type_);
      }
      View slot = sum.flat.elements(state_.slot_of(parameter));
      slot.shape = part.shape;
      const bool accumulate = !sum.written.insert(parameter).second;
      if (layout_.exact) {
        conversions.push_back({.op = ops::ToFixedPoint{.accumulate = accumulate},
                               .inputs = {part, program_.scalars()},
                               .outputs = {slot, program_.totals()},
                               .task = instruction.task});
      } else {
        part = slot;
        instruction.op.set_accumulate(accumulate);
      }
    }
    emit(std::move(instruction));
    for (Instruction& conversion : conversions) emit(std::move(conversion));
    for (const SumKey& key : completed) reduce(key.first, sums_[key]);
  }

  void reduce(int index, const Sum& sum) {
    const Bucket& bucket = state_.buckets()[index];
    for (const Bucket::Slot& slot : bucket.slots) {
      if (!sum.written.contains(slot.parameter))
        emit({.op = ops::Zero{}, .outputs = {sum.flat.elements(slot.range)}});
    }
    View shard = sum.flat.elements(bucket.shard);
    if (bucket.mode == Shard::all) {
      accumulate_in_flight_shard();
      shard = program_.temporary(shard.shape, type_);
    }
    if (bucket.mode == Shard::none) {
      all_reduce(shard, bucket.sharded_over);
    } else {
      emit({.op = ops::ReduceScatter{bucket.sharded_over},
            .inputs = {sum.flat.in_rows_of(Bucket::kAlignment)},
            .outputs = {shard.in_rows_of(Bucket::kAlignment)}});
    }
    if (bucket.mode == Shard::all) {
      in_flight_ = {index, shard};
      return;
    }
    shards_[index] = shard;
    sum_over_replicas(index);
  }

  // Accumulates the result of the last reduce-scatter. This is deferred until the next bucket is
  // complete, so that the transfer overlaps that bucket's work. The resulting wait also frees the
  // unsharded bucket.
  void accumulate_in_flight_shard() {
    if (!in_flight_) return;
    const auto [index, reduced] = *in_flight_;
    in_flight_.reset();
    View& total = shards_[index];
    if (total.buffer < 0) {
      total = reduced;
      emit({.op = ops::Wait{}, .inputs = {reduced}});
    } else {
      emit({.op = ops::Add{}, .inputs = {total, reduced}, .outputs = {total}});
    }
  }

  // The sums that cross stages or tensor ranks come last, where they hold up no other work.
  void finish() {
    std::vector<size_t> trained;
    for (size_t i = 0; i < shards_.size(); ++i) {
      if (state_.group_of(state_.buckets()[i]).trains()) trained.push_back(i);
    }
    for (const size_t i : trained) {
      if (state_.buckets()[i].mode == Shard::all) sum_over_replicas(i);
    }
    for (const size_t i : trained) {
      const Bucket& bucket = state_.buckets()[i];
      if (bucket.unsplit) all_reduce(shards_[i], Group::tensor);
      if (bucket.tied) all_reduce(shards_[i], Group::tied);
    }
  }

  void sum_over_replicas(size_t index) {
    all_reduce(shards_[index], state_.group_of(state_.buckets()[index]).replicated_over);
  }

  Program& program_;
  const Layout& layout_;
  const StateLayout& state_;
  DType type_;
  std::unordered_map<BufferId, size_t> last_write_of_part_;
  std::map<SumKey, Sum> sums_;
  std::vector<View> shards_;
  std::optional<std::pair<int, View>> in_flight_;
};

}  // namespace

std::vector<View> reduce_gradients(Program& program, const Layout& layout,
                                   const StateLayout& state) {
  return GradientReducer(program, layout, state).run();
}

}  // namespace grappe
