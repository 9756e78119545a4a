// A field that is null counts as absent, as clients send it.
#include "infer/serve/api_request.h"

#include <algorithm>
#include <random>

#include "base/text.h"
#include "data/chat/messages.h"

namespace grappe {
namespace {

constexpr int64_t kMaxTopLogprobs = 20;
constexpr size_t kMaxStops = 16;
constexpr size_t kMaxStopBytes = 256;
constexpr int64_t kDefaultCompletionTokens = 16;

class RequestReader {
 public:
  RequestReader(const Json& body, Prompter& prompter, int64_t context)
      : body_(body), prompter_(prompter), context_(context) {}

  ApiRequest read(bool is_chat) {
    refuse_unsupported();
    ApiRequest request{.is_chat = is_chat,
                       .streams = flag("stream"),
                       .streams_usage = member(field("stream_options"), "include_usage") == true,
                       .stops = stops()};
    const bool echoes = !is_chat && flag("echo");
    GenerateRequest choice{.sampling = sampling(), .top_logprobs = top_logprobs(is_chat)};
    choice.scores_prompt = echoes && choice.top_logprobs;
    if (!flag("ignore_eos")) choice.end_ids = prompter_.model().tokens.stop_ids;
    const uint64_t seed = choice.sampling.seed;
    const int64_t copies = integer("n", 1, kMaxChoices).value_or(1);
    const std::vector<const Json*> all = is_chat ? std::vector{&field("messages")} : prompts();
    if (std::ssize(all) * copies > kMaxChoices)
      reject("the prompts times n are {}, and the most is {}", std::ssize(all) * copies,
             kMaxChoices);
    for (const Json* prompt : all) {
      choice.prompt = is_chat ? ids_of_messages(*prompt) : ids_of_prompt(*prompt);
      choice.max_tokens = max_tokens(std::ssize(choice.prompt), is_chat);
      request.prompt_tokens += std::ssize(choice.prompt);
      for (int64_t copy = 0; copy < copies; ++copy) {
        choice.sampling.seed = seed + copy * 0x9e3779b97f4a7c15U;
        request.choices.push_back(choice);
        if (echoes) request.echoes.push_back(text_of(*prompt, choice.prompt));
      }
    }
    return request;
  }

 private:
  const Json& field(const char* name) const { return member(body_, name); }

  bool flag(const char* name) const {
    if (!field(name).is_null() && !field(name).is_boolean())
      reject("{} must be true or false", name);
    return field(name) == true;
  }

  static double number_in(const Json& value, std::string_view name, double least, double most) {
    if (!value.is_number() || value < least || value > most)
      reject("{} must be a number from {} to {}", name, least, most);
    return value;
  }

  double number(const char* name, double least, double most, double absent) const {
    return field(name).is_null() ? absent : number_in(field(name), name, least, most);
  }

  std::optional<int64_t> integer(const char* name, int64_t least, int64_t most) const {
    const Json& value = field(name);
    if (value.is_null()) return std::nullopt;
    const bool is_signed = !value.is_number_unsigned() || value.get<uint64_t>() <= INT64_MAX;
    if (!value.is_number_integer() || !is_signed || value < least || value > most)
      reject("{} must be a whole number from {} to {}", name, least, most);
    return value.get<int64_t>();
  }

  void refuse_unsupported() const {
    for (const char* name : {"tools", "functions"}) {
      if (!field(name).empty()) reject("this server has no tool calling, so leave out {}", name);
    }
    const Json& format = field("response_format");
    if (!format.is_null() && member(format, "type") != "text")
      reject("this server has no structured output, so leave out response_format");
    if (!field("suffix").is_null() &&
        field("suffix") != "")  // NOLINT(*-size-empty): a string is never empty()
      reject("this server cannot fill in before a suffix");
    if (number("repetition_penalty", 0, 100, 1) != 1)
      reject("this server has no repetition_penalty. Use frequency_penalty or presence_penalty");
    if (integer("best_of", 1, kMaxChoices) > integer("n", 1, kMaxChoices).value_or(1))
      reject("this server has no best_of. Ask for n choices with logprobs");
  }

  std::vector<std::string> stops() const {
    const Json& given = field("stop");
    std::vector<std::string> all;
    for (const Json& stop : given) {
      if (!stop.is_string() || given.is_object())
        reject("stop must be a string, or a list of strings");
      if (!stop.get_ref<const std::string&>().empty()) all.push_back(stop);
    }
    const auto is_long = [](const std::string& stop) { return stop.size() > kMaxStopBytes; };
    if (all.size() > kMaxStops || std::ranges::any_of(all, is_long))
      reject("stop takes up to {} strings, of up to {} bytes", kMaxStops, kMaxStopBytes);
    return all;
  }

  Sampling sampling() const {
    const auto seed = integer("seed", INT64_MIN, INT64_MAX);
    Sampling sampling{.temperature = number("temperature", 0, 100, 1),
                      .top_k = std::max<int64_t>(0, integer("top_k", -1, INT32_MAX).value_or(0)),
                      .top_p = number("top_p", 0, 1, 1),
                      .seed = seed ? static_cast<uint64_t>(*seed) : std::random_device()(),
                      .presence_penalty = number("presence_penalty", -2, 2, 0),
                      .frequency_penalty = number("frequency_penalty", -2, 2, 0)};
    const Json& biases = field("logit_bias");
    constexpr size_t kMaxBiases = 1024;
    if (!biases.is_null() && (!biases.is_object() || biases.size() > kMaxBiases))
      reject("logit_bias must map up to {} token ids to numbers", kMaxBiases);
    for (const auto& [key, bias] : biases.items()) {
      const int64_t id = parse_integer(key).value_or(-1);
      if (id < 0 || id >= prompter_.model().config.vocabulary)
        reject("logit_bias has the key {:.40}, which is no token id of this model", key);
      sampling.logit_bias[static_cast<int32_t>(id)] = number_in(bias, "each logit_bias", -100, 100);
    }
    return sampling;
  }

  std::optional<int> top_logprobs(bool is_chat) const {
    const auto count = integer(is_chat ? "top_logprobs" : "logprobs", 0, kMaxTopLogprobs);
    if (!is_chat) return count;
    if (flag("logprobs")) return count.value_or(0);
    if (count > 0) reject("top_logprobs needs logprobs = true");
    return std::nullopt;
  }

  int64_t max_tokens(int64_t prompt_tokens, bool is_chat) const {
    std::optional<int64_t> asked = integer("max_completion_tokens", 0, INT32_MAX);
    if (!asked) asked = integer("max_tokens", 0, INT32_MAX);
    // The last token that is generated never passes through the model.
    const int64_t room = context_ + 1 - prompt_tokens;
    if (asked.value_or(1) > room || room < 1) {
      reject(
          "the prompt has {} tokens and max_tokens is {}, but this server's context is {} tokens. "
          "Shorten one, or start it with a larger --context",
          prompt_tokens, asked.value_or(1), context_);
    }
    return asked.value_or(is_chat ? room : std::min(room, kDefaultCompletionTokens));
  }

  std::vector<const Json*> prompts() const {
    const Json& given = field("prompt");
    if (!given.is_array() || given.empty() || given[0].is_number()) return {&given};
    std::vector<const Json*> all;
    for (const Json& prompt : given) all.push_back(&prompt);
    return all;
  }

  std::vector<int32_t> ids_of_prompt(const Json& prompt) const {
    if (prompt.is_string()) return prompter_.ids_of(prompt.get_ref<const std::string&>());
    const auto is_id = [](const Json& id) {
      return id.is_number_unsigned() && id.get<uint64_t>() <= INT32_MAX;
    };
    if (!prompt.is_array() || !std::ranges::all_of(prompt, is_id))
      reject("prompt must be a string, a list of token ids, or a list of either");
    auto ids = prompt.get<std::vector<int32_t>>();
    check_prompt_ids(ids, prompter_.model());
    return ids;
  }

  std::vector<int32_t> ids_of_messages(const Json& list) const {
    if (!list.is_array() || list.empty())
      reject("messages must be a list with at least one message");
    const Json& variables = field("chat_template_kwargs");
    if (!variables.is_null() && !variables.is_object())
      reject("chat_template_kwargs must be an object");
    JsonParser parser;
    const std::vector<Message> messages =
        read_messages(parser.parse_nested(to_text(list)), "messages", parser);
    const jinja::Value given = parser.parse_nested(variables.is_null() ? "{}" : to_text(variables));
    return prompter_.ids_of(messages,
                            given.dict() != nullptr ? given.dict()->members : jinja::Members());
  }

  std::string text_of(const Json& prompt, std::span<const int32_t> ids) const {
    if (prompt.is_string()) return prompt;
    std::string bytes;
    for (const int32_t id : ids) bytes += prompter_.tokenizer().bytes_of(id);
    return take_characters(bytes, true);
  }

  const Json& body_;
  Prompter& prompter_;
  int64_t context_;
};

}  // namespace

ApiRequest read_api_request(std::string_view body, bool is_chat, Prompter& prompter,
                            int64_t context) {
  const Json json = parse_json(body, "the request's body");
  if (!json.is_object()) reject("the request's body must be a JSON object");
  return RequestReader(json, prompter, context).read(is_chat);
}

}  // namespace grappe
