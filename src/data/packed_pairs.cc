// Packing is best-fit decreasing: the longest pair goes first, into the fullest sequence with room.
#include "data/packed_pairs.h"

#include <algorithm>
#include <map>

#include "base/hash.h"

namespace grappe {

PreferencePair::PreferencePair(const Sampler::Pick& pick) : pick_(pick) {
  // A record's last token is only a target.
  const std::vector<Extent> records = pick.among->extents(pick.sample);
  chosen_length_ = records.at(0).range.size() - 1;
  length_ = chosen_length_ + records.at(1).range.size() - 1;
}

uint64_t PreferencePair::hash() const {
  std::vector<int32_t> columns(3 * length_);
  const auto column = [&](int64_t i) { return std::span(columns).subspan(i * length_, length_); };
  read({column(0), column(1), column(2)});
  Hasher hasher;
  hasher.add(std::as_bytes(std::span(columns)));
  return hasher.digest();
}

std::vector<PreferencePair> pairs_at(const Sampler& sampler, Range positions) {
  std::vector<PreferencePair> pairs;
  for (int64_t position = positions.begin; position < positions.end; ++position)
    pairs.emplace_back(sampler.pick(position));
  return pairs;
}

PackedPairs::PackedPairs(const std::vector<PreferencePair>& pairs, int64_t seq_len)
    : seq_len_(seq_len) {
  std::vector<PreferencePair> longest_first = pairs;
  std::ranges::stable_sort(longest_first, std::greater(), &PreferencePair::length);
  std::multimap<int64_t, int64_t> by_room;  // the sequences
  for (const PreferencePair& pair : longest_first) {
    auto fullest = by_room.lower_bound(pair.length());
    if (fullest == by_room.end()) fullest = by_room.emplace(seq_len, sequences_++);
    const auto [room, sequence] = *fullest;
    places_.push_back({pair, (sequence + 1) * seq_len - room});
    by_room.erase(fullest);
    by_room.emplace(room - pair.length(), sequence);
  }
  std::ranges::sort(places_, {}, &Place::first_token);
}

std::span<const PackedPairs::Place> PackedPairs::places_in(Range sequences) const {
  const auto first_from = [&](int64_t sequence) {
    return std::ranges::lower_bound(places_, sequence * seq_len_, {}, &Place::first_token);
  };
  return {first_from(sequences.begin), first_from(std::max(sequences.begin, sequences.end))};
}

void PackedPairs::fill(Range sequences, int64_t padded_count, const MarginOf& reference,
                       Batch& batch) const {
  const int64_t size = padded_count * seq_len_;
  batch.tokens.assign(size, 0);
  batch.targets.assign(size, kNoTarget);
  batch.positions.assign(size, 0);
  batch.sides.assign(size, kNoSide);
  batch.reference_margins.assign(size, 0);
  for (const auto& [pair, first_token] : places_in(sequences)) {
    const int64_t first = first_token - sequences.begin * seq_len_;
    const auto part = [&, length = pair.length()](std::span<int32_t> all) {
      return all.subspan(first, length);
    };
    pair.read({part(batch.tokens), part(batch.targets), part(batch.positions)});
    std::ranges::fill(part(batch.sides), kRejectedSide);
    std::ranges::fill(part(batch.sides).first(pair.chosen_length()), kChosenSide);
    batch.reference_margins[first] = reference(pair);
  }
}

}  // namespace grappe
