// Reads the body of a request to OpenAI's completions or chat completions API.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "infer/sequence.h"
#include "infer/serve/prompter.h"

namespace grappe {

constexpr size_t kMaxRequestBytes = 4'000'000;
constexpr int64_t kMaxChoices = 128;  // of one request: its prompts times `n`

struct ApiRequest {
  bool is_chat = false;
  bool streams = false;
  bool streams_usage = false;
  std::vector<std::string> stops{};
  std::vector<GenerateRequest> choices{};
  std::vector<std::string> echoes{};  // with `echo`, each choice's prompt as text
  int64_t prompt_tokens = 0;
};

// Rejects a field that is wrong, or that asks for what the server cannot do. It ignores unknown
// ones.
ApiRequest read_api_request(std::string_view body, bool is_chat, Prompter& prompter,
                            int64_t context);

}  // namespace grappe
