// Gives each whole matrix to one rank. Ranks write their parts into a stack of zeros, so that a
// reduce-scatter assembles and distributes the matrices without rounding. All-gathers bring the
// results back. A matrix's bits so depend on no layout.
#include <algorithm>
#include <map>
#include <ranges>
#include <tuple>
#include <vector>

#include "compile/passes/program_passes.h"

namespace grappe {
namespace {

// Small matrices are stacked until each rank has this much to transform at once.
constexpr int64_t kBytesPerRank = 16 << 20;
// Each rank holds the whole stack, so with large matrices some ranks get none.
constexpr int64_t kMaxStackBytes = int64_t{2} << 30;

// Consecutive matrices of one bucket.
struct Run {
  size_t bucket;
  HeldMatrices held;
  int64_t first;  // the index of its first matrix among all of its kind
};

// One of the process groups that a stack is divided over.
struct Level {
  Group group;
  bool has_parts;  // its members hold different parts of a matrix, and not the same
};

// Matrices of one shape, which the same ranks hold in the same way.
struct Kind {
  const Bucket* bucket = nullptr;  // any of theirs
  std::vector<Run> runs{};
  int64_t count = 0;
};

class MatrixTransformer {
 public:
  MatrixTransformer(Program& program, std::span<BucketViews> views, const Layout& layout,
                    const StateLayout& state)
      : program_(program), views_(views), layout_(layout), state_(state) {}

  void run() {
    std::map<std::tuple<int32_t, bool, bool, int64_t, int64_t>, Kind> kinds;
    for (size_t index = 0; index < views_.size(); ++index) {
      const Bucket& bucket = state_.buckets()[index];
      if (transform_of(bucket) == nullptr) continue;
      views_[index].direction = program_.temporary({1, bucket.shard.size()}, layout_.type);
      for (const HeldMatrices& held : state_.matrices_in(bucket)) {
        Kind& kind = kinds[{bucket.group, bucket.unsplit, bucket.is_of_own_experts, held.shape.rows,
                            held.shape.columns}];
        kind.bucket = &bucket;
        kind.runs.push_back({index, held, kind.count});
        kind.count += held.count;
      }
    }
    for (const auto& [key, kind] : kinds) {
      const int64_t size = stack_size(kind);
      for (int64_t first = 0; first < kind.count; first += size)
        transform_stack(kind, {first, std::min(first + size, kind.count)});
    }
  }

 private:
  const MatrixTransform* transform_of(const Bucket& bucket) const {
    const ParameterGroup& group = state_.group_of(bucket);
    return group.trains() ? group.optimizer->matrix_transform() : nullptr;
  }

  // The fastest links come first, since they carry the whole stack.
  std::vector<Level> levels_of(const Bucket& bucket) const {
    std::vector<Level> levels = {{Group::tensor, !bucket.unsplit},
                                 {bucket.sharded_over, bucket.mode != Shard::none},
                                 {state_.group_of(bucket).replicated_over, false}};
    std::erase_if(levels,
                  [&](const Level& level) { return span_of(layout_.mesh, level.group) == 1; });
    return levels;
  }

  int64_t stack_size(const Kind& kind) const {
    const int64_t bytes = kind.runs[0].held.shape.size() * size_of(layout_.type);
    int64_t ranks = 1;
    for (const Level& level : levels_of(*kind.bucket)) ranks *= span_of(layout_.mesh, level.group);
    const int64_t most = std::max<int64_t>(layout_.mesh.tensor, kMaxStackBytes / bytes);
    return std::min(most, ranks * std::max<int64_t>(1, kBytesPerRank / bytes));
  }

  // Calls visit(shard, window) for this rank's parts of `wanted`, in a stack that begins at
  // `first`.
  template <class Visit>
  void for_each_part(const Kind& kind, Range wanted, int64_t first, const Visit& visit) {
    for (const Run& run : kind.runs) {
      const Range matrices = wanted.shifted(-run.first).intersect({0, run.held.count});
      const Bucket& bucket = state_.buckets()[run.bucket];
      for (const auto& [begin, box] : run.held.boxes) {
        const Range range = matrices.scaled(box.size()).shifted(begin).intersect(bucket.shard);
        if (range.empty()) continue;
        BucketShard shard(program_, state_, bucket, range, views_[run.bucket], {});
        visit(shard,
              ops::StackWindow{.rows = run.held.shape.rows,
                               .columns = run.held.shape.columns,
                               .first_row = box.rows.begin,
                               .first_column = box.columns.begin,
                               .box_rows = box.rows.size(),
                               .box_columns = box.columns.size(),
                               .first = range.begin - begin + (run.first - first) * box.size()});
      }
    }
  }

  void transform_stack(const Kind& kind, Range matrices) {
    const MatrixTransform& transform = *transform_of(*kind.bucket);
    const Shape shape = kind.runs[0].held.shape;
    const View stack = program_.temporary({matrices.size(), shape.size()}, layout_.type);
    const std::vector<Level> levels = levels_of(*kind.bucket);
    // This rank's rows of the stack before each level, and after the last.
    std::vector<Range> rows = {{0, matrices.size()}};
    for (const Level& level : levels) {
      rows.push_back(split_evenly(rows.back().size(), span_of(layout_.mesh, level.group),
                                  index_in(layout_.mesh, level.group, state_.coordinates()))
                         .shifted(rows.back().begin));
    }

    const auto first_with_parts = std::ranges::find_if(levels, &Level::has_parts);
    const Range written = rows[first_with_parts - levels.begin()];
    if (first_with_parts != levels.end() && !written.empty())
      emit(ops::Zero{}, {}, {stack.rows(written)});
    for_each_part(kind, written.shifted(matrices.begin), matrices.begin,
                  [&](BucketShard& shard, const ops::StackWindow& window) {
                    transform.write(shard, window, stack, program_);
                  });
    if (written.empty()) emit(ops::Zero{}, {}, {stack.elements({0, 1})});  // begins its lifetime
    for (size_t i = 0; i < levels.size(); ++i) {
      if (levels[i].has_parts && !rows[i].empty())
        emit(ops::ReduceScatter{levels[i].group}, {stack.rows(rows[i])}, {stack.rows(rows[i + 1])});
    }
    if (!rows.back().empty()) transform.transform(stack.rows(rows.back()), shape, program_);
    for (size_t i = levels.size(); i-- > 0;) {
      if (!rows[i].empty())
        emit(ops::AllGather{levels[i].group}, {stack.rows(rows[i + 1])}, {stack.rows(rows[i])});
    }
    for_each_part(kind, matrices, matrices.begin,
                  [&](BucketShard& shard, const ops::StackWindow& window) {
                    emit(ops::TakeFromStack{window}, {stack}, {shard.direction()});
                  });
  }

  void emit(const Op& op, std::vector<View> inputs, std::vector<View> outputs) {
    program_.instructions.push_back(
        {.op = op, .inputs = std::move(inputs), .outputs = std::move(outputs)});
  }

  Program& program_;
  std::span<BucketViews> views_;
  const Layout& layout_;
  const StateLayout& state_;
};

}  // namespace

void transform_matrices(Program& program, std::span<BucketViews> views, const Layout& layout,
                        const StateLayout& state) {
  MatrixTransformer(program, views, layout, state).run();
}

}  // namespace grappe
