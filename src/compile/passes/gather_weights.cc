// Inserts the all-gathers of fully sharded weights, and points their readers at the gathered
// buffers.
#include <map>

#include "compile/passes/program_passes.h"

namespace grappe {

void gather_weights(Program& program, const StateLayout& state) {
  struct Gather {
    size_t first_use;
    Instruction instruction;
  };
  std::vector<Gather> gathers;
  std::map<std::pair<int32_t, int>, View> gathered;  // by task and bucket

  for (size_t i = 0; i < program.instructions.size(); ++i) {
    Instruction& instruction = program.instructions[i];
    for (View& view : instruction.inputs) {
      const Buffer buffer = program.buffers[view.buffer];
      if (buffer.region.kind != Region::Kind::weights) continue;
      const int index = state.bucket_of(buffer.parameter);
      const Bucket& bucket = state.buckets()[index];
      if (bucket.mode != Shard::all) continue;
      const auto [entry, is_new] = gathered.try_emplace({instruction.task, index});
      if (is_new) {
        const ParameterGroup& group = state.group_of(bucket);
        const View shard = program.stored(bucket.weights(), bucket.weights_begin,
                                          {1, bucket.shard.size()}, group.type);
        entry->second = program.temporary({1, bucket.size}, group.type);
        gathers.push_back(
            {.first_use = i,
             .instruction = {.op = ops::AllGather{bucket.sharded_over},
                             .inputs = {shard.in_rows_of(Bucket::kAlignment)},
                             .outputs = {entry->second.in_rows_of(Bucket::kAlignment)}}});
      }
      view.buffer = entry->second.buffer;
      view.offset += state.slot_of(buffer.parameter).begin;
    }
  }

  // A gather starts when the bucket before it is first read.
  std::vector<Instruction> instructions;
  size_t next = 0;
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    while (next < gathers.size() && gathers[next == 0 ? 0 : next - 1].first_use <= i) {
      instructions.push_back(gathers[next].instruction);
      ++next;
    }
    instructions.push_back(std::move(program.instructions[i]));
  }
  program.instructions = std::move(instructions);
}

}  // namespace grappe
