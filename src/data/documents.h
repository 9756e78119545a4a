// Finds document boundaries in a token stream without reading all of it.
#pragma once

#include <optional>

#include "data/range_set.h"
#include "data/tokenized.h"

namespace grappe {

constexpr int64_t kLongestDocumentSearch = 1 << 20;

// Returns the first position at or after `from` where a document begins or the stream ends, or
// nullopt if that is more than kLongestDocumentSearch tokens away.
std::optional<int64_t> next_document(const TokenizedPart& part, int64_t from);

// Picks evenly spaced whole documents that make up about `fraction` of the tokens, and at least
// `min_tokens`. The result is empty if the documents are too few or too long for that.
RangeSet documents_to_hold_out(const TokenizedPart& part, double fraction, int64_t min_tokens);

}  // namespace grappe
