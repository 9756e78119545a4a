// Writes answers in the form of OpenAI's API: as one JSON object, or as server-sent events.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "infer/answers.h"
#include "infer/serve/api_request.h"

namespace grappe {

class ApiReply {
 public:
  ApiReply(ApiRequest request, const std::string& model, const Tokenizer& tokenizer);

  const ApiRequest& request() const { return request_; }
  // The next piece of the body, for one part of each choice.
  std::string next(std::span<const AnswerPart> parts, bool is_end);

 private:
  // How far a choice has been written.
  struct Written {
    bool has_begun = false;
    int64_t characters = 0;
    std::string unfinished{};
  };

  Json choice_of(size_t index, const AnswerPart& part);
  Json chat_logprobs(const AnswerPart& part) const;
  Json completion_logprobs(size_t index, const AnswerPart& part);
  std::string text_of(int32_t id) const;
  Json with_choices(Json choices, bool has_usage) const;

  ApiRequest request_;
  const Tokenizer& tokenizer_;
  Json envelope_;
  std::vector<Written> written_;
  int64_t completion_tokens_ = 0;
};

Json api_error(const std::string& message, int status);
std::string server_sent_event(const Json& data);

}  // namespace grappe
