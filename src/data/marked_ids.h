// The ids of records with answers carry marks, above the bits of any id.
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
// A first token is never trained. There both marks say that the record is one more text of the
// conversation before it.
constexpr int32_t kContinuedMarks = kFirstMark | kTrainedMark;

constexpr int64_t kUntrainedLabel = -100;

constexpr bool is_trained(int32_t id) { return (id & kContinuedMarks) == kTrainedMark; }

// The documents of a record that brings its input_ids, each with its trained ids marked. Several
// where the record is packed. Throws RecordError.
std::vector<std::vector<int32_t>> marked_documents(const Record& record, int64_t vocabulary,
                                                   JsonParser& json);

}  // namespace grappe
