// Short words are looked up in a direct-mapped cache before they are merged.

#include "data/tokenizer/bpe.h"

#include <algorithm>

namespace grappe {

void Bpe::encode(std::string_view word, std::vector<int32_t>& ids) {
  while (!word.empty()) {
    const size_t size = vocabulary_->separable_prefix_size(word);
    encode_with_cache(word.substr(0, size), ids);
    word.remove_prefix(size);
  }
}

void Bpe::encode_with_cache(std::string_view word, std::vector<int32_t>& ids) {
  constexpr size_t kCacheSlots = 1 << 17;
  if (word.size() > sizeof(CachedWord::text) || !vocabulary_->has_merges()) return merge(word, ids);
  cache_.resize(kCacheSlots);
  CachedWord& cached = cache_[std::hash<std::string_view>()(word) % kCacheSlots];
  if (std::string_view(cached.text.data(), cached.size) == word) {
    for (size_t i = 0; i < cached.count; ++i) ids.push_back(cached.ids[i]);
    return;
  }
  const size_t first = ids.size();
  merge(word, ids);
  const std::span merged = std::span(ids).subspan(first);
  if (merged.size() > cached.ids.size()) return;
  cached.size = static_cast<uint8_t>(word.size());
  cached.count = static_cast<uint8_t>(merged.size());
  std::ranges::copy(word, cached.text.begin());
  std::ranges::copy(merged, cached.ids.begin());
}

// Merges the lowest rank first, and the leftmost among equals. A heap and a linked list keep the
// time for a long word nearly linear.
void Bpe::merge(std::string_view word, std::vector<int32_t>& ids) {
  if (const int32_t id = vocabulary_->whole_word(word); id >= 0) return ids.push_back(id);
  const size_t first = ids.size();
  vocabulary_->append_smallest_tokens(word, ids);
  const auto size = static_cast<int32_t>(ids.size() - first);
  if (size < 2 || !vocabulary_->has_merges()) return;
  symbols_.resize(size);
  for (int32_t at = 0; at < size; ++at)
    symbols_[at] = {.id = ids[first + at], .previous = at - 1, .next = at + 1};

  const auto comes_later = [](const Candidate& a, const Candidate& b) {
    return a.rank != b.rank ? a.rank > b.rank : a.at > b.at;
  };
  const auto consider = [&](int32_t at) {
    if (at < 0 || symbols_[at].next == size) return;
    const int32_t right_id = symbols_[symbols_[at].next].id;
    const Vocabulary::Merge* found = vocabulary_->find_merge(symbols_[at].id, right_id);
    if (found == nullptr) return;
    candidates_.push_back({.rank = found->rank,
                           .at = at,
                           .left_id = symbols_[at].id,
                           .right_id = right_id,
                           .merged_id = found->id});
    std::ranges::push_heap(candidates_, comes_later);
  };
  for (int32_t at = 0; at < size; ++at) consider(at);
  while (!candidates_.empty()) {
    std::ranges::pop_heap(candidates_, comes_later);
    const Candidate best = candidates_.back();
    candidates_.pop_back();
    Symbol& left = symbols_[best.at];
    const bool is_stale =
        left.id != best.left_id || left.next == size || symbols_[left.next].id != best.right_id;
    if (is_stale) continue;
    symbols_[left.next].id = -1;
    left = {.id = best.merged_id, .previous = left.previous, .next = symbols_[left.next].next};
    if (left.next < size) symbols_[left.next].previous = best.at;
    consider(left.previous);
    consider(best.at);
  }
  ids.resize(first);
  for (int32_t at = 0; at < size; at = symbols_[at].next) ids.push_back(symbols_[at].id);
}

}  // namespace grappe
