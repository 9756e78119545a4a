// Rectangles travel with a hash of their set and tensor. A collision only opens a shard too many.
#include "runtime/shard_lookup.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/hash.h"
#include "base/parallel.h"

namespace grappe {
namespace {

// Ranks first agree on which tensors are wanted at all, in this many classes of their hashes.
constexpr size_t kTensorClasses = 1024;

struct Rectangle {
  uint64_t tensor;
  Box box;
  int64_t shard;
};

uint64_t key_of(const std::string& set, const std::string& tensor) {
  return hash_of(set + "/" + tensor);
}

// The rectangles of some shards, by tensor.
class RectangleIndex {
 public:
  explicit RectangleIndex(std::span<const Rectangle> all) {
    for (const Rectangle& rectangle : all) {
      Tensor& tensor = tensors_[rectangle.tensor];
      tensor.rectangles.push_back(rectangle);
      tensor.most_rows = std::max(tensor.most_rows, rectangle.box.rows.size());
    }
    for (auto& [key, tensor] : tensors_) std::ranges::sort(tensor.rectangles, {}, first_row);
  }

  template <class Visit>
  void for_each_overlap(const Rectangle& wanted, const Visit& visit) const {
    const auto found = tensors_.find(wanted.tensor);
    if (found == tensors_.end()) return;
    const auto& [rectangles, most_rows] = found->second;
    for (auto each =
             std::ranges::upper_bound(rectangles, first_row(wanted) - most_rows, {}, first_row);
         each != rectangles.end() && first_row(*each) < wanted.box.rows.end; ++each) {
      if (const int64_t size = each->box.intersect(wanted.box).size(); size > 0) visit(*each, size);
    }
  }

 private:
  struct Tensor {
    std::vector<Rectangle> rectangles;
    int64_t most_rows = 0;
  };
  static int64_t first_row(const Rectangle& rectangle) { return rectangle.box.rows.begin; }

  std::unordered_map<uint64_t, Tensor> tensors_;
};

// On rank 0: for each rank, the numbers of the shards that overlap its wants.
std::vector<std::string> match(std::span<const std::string> held_by_rank,
                               std::span<const std::string> wanted_by_rank) {
  std::vector<Rectangle> held;
  for (const std::string& text : held_by_rank)
    std::ranges::copy(unpack<Rectangle>(text), std::back_inserter(held));
  const RectangleIndex index(held);
  std::vector<std::string> answers;
  for (const std::string& text : wanted_by_rank) {
    std::set<int> shards;
    for (const Rectangle& wanted : unpack<Rectangle>(text)) {
      index.for_each_overlap(wanted, [&](const Rectangle& found, int64_t /*size*/) {
        shards.insert(static_cast<int>(found.shard));
      });
    }
    answers.push_back(pack<int>(std::vector(shards.begin(), shards.end())));
  }
  return answers;
}

std::string join_lines(const std::set<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) text += line + "\n";
  return text;
}

void add_lines(std::string_view text, std::set<std::string>& lines) {
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    lines.emplace(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
}

}  // namespace

ShardLookup::ShardLookup(HostGroup& group, ShardSource source)
    : group_(group), source_(std::move(source)) {
  std::vector<int> share;
  for (int number = group.rank(); number < source_.count; number += group.workers())
    share.push_back(number);
  if (share.empty() && source_.has_whole_replicas) share = {group.rank() % source_.count};
  open_shards(share);

  for (const auto& [number, shard] : opened_) {
    for (const ShardSlice& slice : shard.slices) sets_.names.insert(slice.set);
  }
  for (const std::string& text : group.gather(join_lines(sets_.names)))
    add_lines(text, sets_.names);
  add_lines(group.broadcast(join_lines(sets_.names)), sets_.names);
}

void ShardLookup::open_shards(std::span<const int> numbers) {
  std::vector<std::pair<int, OpenedShard*>> missing;
  for (const int number : numbers) {
    if (const auto [entry, is_new] = opened_.try_emplace(number); is_new)
      missing.emplace_back(number, &entry->second);
  }
  for_each_index(std::ssize(missing), source_.concurrency,
                 [&](int64_t i) { *missing[i].second = source_.open(missing[i].first); });
}

std::vector<int> ShardLookup::find_holders(std::span<const WantedSlices> wanted) {
  std::vector<Rectangle> held;
  for (const auto& [number, shard] : opened_) {
    for (const ShardSlice& slice : shard.slices)
      held.push_back({key_of(slice.set, slice.tensor), slice.box, number});
  }

  const RectangleIndex own(held);
  std::vector<Rectangle> lacking;
  std::vector<int64_t> is_wanted(kTensorClasses);
  for (const auto& [set, slices] : wanted) {
    for (const TensorSlice& slice : slices) {
      const Rectangle rectangle{key_of(set, slice.name), slice.box, 0};
      int64_t covered = 0;
      own.for_each_overlap(rectangle,
                           [&](const Rectangle& /*found*/, int64_t size) { covered += size; });
      if (covered == slice.box.size()) continue;
      lacking.push_back(rectangle);
      is_wanted[rectangle.tensor % kTensorClasses] = 1;
    }
  }
  if (!group_.anyone(!lacking.empty())) return {};

  group_.max(is_wanted);
  std::erase_if(held, [&](const Rectangle& rectangle) {
    return group_.rank() >= source_.count || is_wanted[rectangle.tensor % kTensorClasses] == 0;
  });
  const std::vector<std::string> all_held = group_.gather(pack<Rectangle>(held));
  const std::vector<std::string> all_lacking = group_.gather(pack<Rectangle>(lacking));
  return unpack<int>(group_.scatter(match(all_held, all_lacking)));
}

ShardedState ShardLookup::open(std::span<const WantedSlices> wanted) {
  open_shards(find_holders(wanted));
  ShardedState state;
  for (const auto& [number, shard] : opened_) state.add_shard(shard, source_.concurrency);
  return state;
}

}  // namespace grappe
