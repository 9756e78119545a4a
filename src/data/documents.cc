// The search for a boundary reads blocks of doubling size, so a short document costs little.

#include "data/documents.h"

#include <algorithm>

namespace grappe {

std::optional<int64_t> next_document(const TokenizedPart& part, int64_t from) {
  const int64_t size = part.stream->size();
  int64_t length = 256;
  for (int64_t first = from; first < size; first += length, length *= 2) {
    if (first - from > kLongestDocumentSearch) return std::nullopt;
    const std::vector<int64_t> starts =
        part.stream->document_starts({first, std::min(first + length, size)}, part.delimiters);
    if (!starts.empty()) return starts.front();
  }
  return size;
}

// At each of kProbes evenly spaced positions, takes the documents that bring the running total
// nearest to its target.
RangeSet documents_to_hold_out(const TokenizedPart& part, double fraction, int64_t min_tokens) {
  constexpr int64_t kProbes = 256;
  const int64_t size = part.stream->size();
  const int64_t wanted =
      std::max(min_tokens, static_cast<int64_t>(fraction * static_cast<double>(size)));
  // Records with answers cannot be split, so one that is too large is still the best choice.
  const int64_t largest = part.has_answers() ? size - 1 : 2 * wanted;
  std::vector<Range> taken;
  int64_t held = 0;
  int64_t from = 0;
  for (int64_t probe = 0; probe < kProbes; ++probe) {
    const int64_t deficit = wanted * (probe + 1) / kProbes - held;
    from = std::max(from, size * probe / kProbes);
    if ((deficit <= 0 && held >= min_tokens) || from >= size) continue;
    const std::optional<int64_t> begin = next_document(part, from);
    if (!begin) continue;
    const std::optional<int64_t> end = next_document(part, *begin + std::max<int64_t>(deficit, 1));
    if (!end) continue;
    from = *begin;
    const int64_t length = *end - *begin;
    const bool overshoots = length > 2 * deficit;
    if (overshoots && (held >= min_tokens || length > largest)) continue;
    taken.push_back({*begin, *end});
    held += length;
    from = *end;
  }
  const bool is_enough = held >= min_tokens && (part.has_answers() || 2 * held >= wanted);
  const bool leaves_enough = size - held >= min_tokens;
  return is_enough && leaves_enough ? RangeSet(std::move(taken)) : RangeSet();
}

}  // namespace grappe
