// A reply that does not stream is made of a single part for each choice.
#include "infer/serve/api_reply.h"

#include <algorithm>

#include "base/text.h"
#include "io/system.h"

namespace grappe {
namespace {

int64_t characters_in(std::string_view text) {
  return std::ranges::count_if(text, std::not_fn(continues_character));
}

}  // namespace

ApiReply::ApiReply(ApiRequest request, const std::string& model, const Tokenizer& tokenizer)
    : request_(std::move(request)), tokenizer_(tokenizer), written_(request_.choices.size()) {
  const char* chat_object = request_.streams ? "chat.completion.chunk" : "chat.completion";
  envelope_ = {{"id", (request_.is_chat ? "chatcmpl-" : "cmpl-") + random_hex(12)},
               {"object", request_.is_chat ? chat_object : "text_completion"},
               {"created", static_cast<int64_t>(unix_seconds())},
               {"model", model}};
}

// As OpenAI writes a token that is no whole text.
std::string ApiReply::text_of(int32_t id) const {
  const std::string_view bytes = tokenizer_.bytes_of(id);
  if (!find_invalid_utf8(bytes)) return std::string(bytes);
  std::string text = "bytes:";
  for (const unsigned char byte : bytes) text += fmt::format("\\x{:02x}", byte);
  return text;
}

Json ApiReply::chat_logprobs(const AnswerPart& part) const {
  const auto entry_of = [&](int32_t id, double logprob) {
    const std::string_view bytes = tokenizer_.bytes_of(id);
    return Json{{"token", text_of(id)},
                {"logprob", logprob},
                {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  };
  Json content = Json::array();
  for (const ScoredToken& token : part.tokens) {
    Json& top = content.emplace_back(entry_of(token.id, token.logprob))["top_logprobs"] =
        Json::array();
    for (const auto& [id, logprob] : token.top) top.push_back(entry_of(id, logprob));
  }
  return {{"content", content}};
}

Json ApiReply::completion_logprobs(size_t index, const AnswerPart& part) {
  Written& written = written_[index];
  Json lists;
  for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"})
    lists[name] = Json::array();
  const auto add = [&](int32_t id, const Json& logprob, const Json& top) {
    lists["tokens"].push_back(text_of(id));
    lists["token_logprobs"].push_back(logprob);
    lists["top_logprobs"].push_back(top);
    lists["text_offset"].push_back(std::max<int64_t>(0, written.characters));
    written.unfinished += tokenizer_.bytes_of(id);
    written.characters += characters_in(take_characters(written.unfinished, false));
  };
  const GenerateRequest& choice = request_.choices[index];
  if (choice.scores_prompt && !written.has_begun) {
    // The echo lacks what the tokenizer put before the text, such as a begin token.
    std::string decoded;
    for (const int32_t id : choice.prompt) decoded += tokenizer_.bytes_of(id);
    written.characters =
        characters_in(request_.echoes[index]) - characters_in(take_characters(decoded, true));
    add(choice.prompt.front(), nullptr, nullptr);
  }
  for (const auto* tokens : {&part.prompt_scores, &part.tokens}) {
    for (const ScoredToken& token : *tokens) {
      Json top = Json::object();
      for (const auto& [id, logprob] : token.top) top.emplace(text_of(id), logprob);
      top.emplace(text_of(token.id), token.logprob);
      add(token.id, token.logprob, top);
    }
  }
  return lists;
}

Json ApiReply::choice_of(size_t index, const AnswerPart& part) {
  Json choice = {{"index", index}, {"logprobs", nullptr}, {"finish_reason", nullptr}};
  if (part.finish) choice["finish_reason"] = part.finish == Finish::length ? "length" : "stop";
  if (request_.choices[index].top_logprobs)
    choice["logprobs"] = request_.is_chat ? chat_logprobs(part) : completion_logprobs(index, part);
  const bool is_first = !std::exchange(written_[index].has_begun, true);
  if (request_.is_chat) {
    Json& message = choice[request_.streams ? "delta" : "message"] = {{"content", part.text}};
    if (is_first) message["role"] = "assistant";
  } else {
    choice["text"] =
        is_first && !request_.echoes.empty() ? request_.echoes[index] + part.text : part.text;
  }
  completion_tokens_ += std::ssize(part.tokens);
  return choice;
}

Json ApiReply::with_choices(Json choices, bool has_usage) const {
  Json reply = envelope_;
  reply["choices"] = std::move(choices);
  if (!has_usage) return reply;
  reply["usage"] = {{"prompt_tokens", request_.prompt_tokens},
                    {"completion_tokens", completion_tokens_},
                    {"total_tokens", request_.prompt_tokens + completion_tokens_}};
  return reply;
}

std::string ApiReply::next(std::span<const AnswerPart> parts, bool is_end) {
  Json choices = Json::array();
  for (size_t index = 0; index < parts.size(); ++index) {
    const AnswerPart& part = parts[index];
    if (part.finish || !part.tokens.empty() || !part.prompt_scores.empty())
      choices.push_back(choice_of(index, part));
  }
  if (!request_.streams) return to_text(with_choices(std::move(choices), true));
  std::string events;
  for (const Json& choice : choices)
    events += server_sent_event(with_choices(Json::array({choice}), false));
  if (is_end && request_.streams_usage)
    events += server_sent_event(with_choices(Json::array(), true));
  return is_end ? events + "data: [DONE]\n\n" : events;
}

Json api_error(const std::string& message, int status) {
  const char* type = status == 429 ? "rate_limit_error" : "invalid_request_error";
  return {{"error",
           {{"message", message},
            {"type", status >= 500 ? "server_error" : type},
            {"param", nullptr},
            {"code", nullptr}}}};
}

std::string server_sent_event(const Json& data) { return "data: " + to_text(data) + "\n\n"; }

}  // namespace grappe
