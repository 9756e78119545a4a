// Finds the documents of a stream without reading all of it.
#pragma once

#include <optional>

#include "data/range_set.h"
#include "data/tokenized.h"

namespace grappe {

constexpr int64_t kLongestDocumentSearch = 1 << 20;

// The first place from this one on where a document begins or the stream ends. Nothing where that
// is more than kLongestDocumentSearch away.
std::optional<int64_t> next_document(const TokenizedPart& part, int64_t from);

// Whole documents, evenly spaced, that make up about this share of the tokens and at least `least`.
// Empty where the documents are too few or too long for that.
RangeSet documents_to_hold_out(const TokenizedPart& part, double share, int64_t least);

}  // namespace grappe
