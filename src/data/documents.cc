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

// At each of some evenly spaced places, it takes the documents that bring it nearest to its share.
RangeSet documents_to_hold_out(const TokenizedPart& part, double share, int64_t least) {
  constexpr int64_t kPlaces = 256;
  const int64_t size = part.stream->size();
  const int64_t wanted = std::max(least, static_cast<int64_t>(share * static_cast<double>(size)));
  // Records cannot be parted, so there one that is too large is still the best choice.
  const int64_t largest = part.has_answers() ? size - 1 : 2 * wanted;
  std::vector<Range> taken;
  int64_t held = 0;
  int64_t from = 0;
  for (int64_t place = 0; place < kPlaces; ++place) {
    const int64_t owed = wanted * (place + 1) / kPlaces - held;
    from = std::max(from, size * place / kPlaces);
    if ((owed <= 0 && held >= least) || from >= size) continue;
    const std::optional<int64_t> begin = next_document(part, from);
    const std::optional<int64_t> end =
        begin ? next_document(part, *begin + std::max<int64_t>(owed, 1)) : std::nullopt;
    if (!end) continue;
    from = *begin;
    const int64_t length = *end - *begin;
    if (length > 2 * owed && (held >= least || length > largest)) continue;
    taken.push_back({*begin, *end});
    held += length;
    from = *end;
  }
  const bool is_enough = held >= least && (part.has_answers() || 2 * held >= wanted);
  return is_enough && size - held >= least ? RangeSet(std::move(taken)) : RangeSet();
}

}  // namespace grappe
