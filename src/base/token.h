// The special token id that masks a position out of the loss.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace grappe {

// A target that adds to neither the loss nor the gradient, like PyTorch's ignore_index.
constexpr int32_t kNoTarget = -1;

// In decoding, the slot of a row that is padding.
constexpr int32_t kNoSlot = -1;

// The columns of a batch. Each has one value for each token.
constexpr std::string_view kTokensColumn = "tokens";
constexpr std::string_view kTargetsColumn = "targets";
constexpr std::string_view kPositionsColumn = "positions";  // within the token's document
constexpr std::string_view kSlotsColumn = "slots";  // in decoding, which sequence it belongs to
// In fp32: the token's share in the routers' balance loss. It is 0 for a token that no target
// depends on, such as padding, and those go to no expert.
constexpr std::string_view kBalanceColumn = "balance_shares";
// These two are for preference pairs. The second is fp32, and is read at a pair's first token.
constexpr std::string_view kSidesColumn = "sides";
constexpr std::string_view kReferenceColumn = "reference_margins";

// Which answer of a pair a token belongs to. A pair's tokens are consecutive, the chosen first.
constexpr int32_t kNoSide = 0;
constexpr int32_t kChosenSide = 1;
constexpr int32_t kRejectedSide = 2;

// Tells one body of tokenized data from another.
struct DataFingerprint {
  int64_t count = 0;
  std::string hash{};  // in hexadecimal

  bool operator==(const DataFingerprint&) const = default;
};

}  // namespace grappe
