// Defines the marks that fine-tuning records keep in the bits above each token id: the loss mask,
// and the start of each record.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/token.h"
#include "data/read/json_parser.h"
#include "data/tokenizer/vocabulary.h"

namespace grappe {

constexpr int32_t kTrainedMark = kMaxTokenId + 1;
constexpr int32_t kFirstMark = 2 * kTrainedMark;
// A record's first token is never a target. On it, both marks together mean that the record is a
// further text of the preceding conversation, or the rejected one of a preference pair.
constexpr int32_t kContinuedMarks = kFirstMark | kTrainedMark;

constexpr int64_t kUntrainedLabel = -100;

constexpr bool is_trained(int32_t id) { return (id & kContinuedMarks) == kTrainedMark; }

// Returns the documents of a pre-tokenized record (one with input_ids), with their target ids
// marked. A packed record gives several documents. Throws RecordError.
std::vector<std::vector<int32_t>> marked_documents(const Record& record, int64_t vocabulary,
                                                   JsonParser& json);

}  // namespace grappe
