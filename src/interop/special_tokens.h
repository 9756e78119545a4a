// The one rule for end and stop tokens, which training, `generate` and every export share.
#pragma once

#include <optional>
#include <vector>

#include "interop/tokenizer_files.h"

namespace grappe {

struct SpecialTokens {
  // Ends each document and answer: that of [model.config], or else the tokenizer's, or else the
  // first of config.json.
  std::optional<int32_t> end_id{};
  std::optional<int32_t> begin_id{};
  // The end id, those of generation_config.json, the special ones of config.json, and the token
  // that ends a turn in the chat template. Never one from the data.
  std::vector<int32_t> stop_ids{};
  int64_t tokenizer_size = 0;
};

// Also makes the files and the config agree with the result, so that other programs, and Grappe
// itself on an export, find the same. `end_is_chosen`: [model.config] sets eos_token_id.
SpecialTokens settle_special_tokens(ModelFiles& files, Json& config, bool end_is_chosen,
                                    const std::string& origin);

}  // namespace grappe
