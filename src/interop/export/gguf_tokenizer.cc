// Translates a Hugging Face tokenizer into the `tokenizer.*` entries of a GGUF header.
#include <algorithm>

#include "base/text.h"
#include "data/tokenizer/tokenizer.h"
#include "data/tokenizer/vocabulary.h"
#include "interop/export/gguf.h"
#include "io/console.h"

namespace grappe {
namespace {

enum TokenType : int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// llama.cpp has each family's split patterns built in, and takes only their name.
std::string name_of_patterns(const std::vector<std::string>& patterns, const Json& json,
                             std::string_view origin) {
  using Patterns = std::vector<std::string>;
  const auto with_digits = [](std::string_view digits) {
    return Patterns{fmt::format(
        R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
        digits)};
  };
  const std::string gpt2(kGpt2Pattern);
  if (patterns == Patterns{gpt2} || json.at("model").at("merges").empty()) return "gpt-2";
  if (patterns == Patterns{R"(\p{N})", gpt2}) return "smollm";
  if (patterns == with_digits(R"(\p{N})")) return "qwen2";
  if (patterns == with_digits(R"(\p{N}{1,3})"))
    return member(json.at("model"), "ignore_merges") == true ? "llama-bpe" : "dbrx";
  if (patterns ==
      Patterns{replaced(replaced(with_digits(R"(\p{N})")[0], R"(?\p{L}+)", R"(?[\p{L}\p{M}]+)"),
                        R"([^\s\p{L})", R"([^\s\p{L}\p{M})")})
    return "qwen35";
  const std::string_view cased =
      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)";
  if (patterns.size() == 1 && patterns[0].starts_with(cased) &&
      patterns[0].ends_with(R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"))
    return "tekken";
  if (patterns.size() == 1 &&
      patterns[0].starts_with(std::string(cased.substr(0, cased.size() - 1)) + "(?i:'s|") &&
      patterns[0].ends_with(R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"))
    return "gpt-4o";
  reject(
      "{}: GGUF can name the split patterns of GPT-2, SmolLM2, Llama 3, Qwen, GPT-4o and Tekken, "
      "and "
      "this tokenizer has another. Export it as safetensors",
      origin);
}

void describe_tokens(const Json& json, int64_t count, bool is_byte_level, GgufHeader& header) {
  std::vector<std::string> texts(count);
  std::vector<int32_t> types(count, kUnused);
  for (int64_t id = 0; id < count; ++id) texts[id] = fmt::format("[PAD{}]", id);
  const Json& model = json.at("model");
  for (const auto& [text, id] : model.at("vocab").items()) {
    // llama.cpp would truncate the token at the NUL, and then refuse the file for a duplicate.
    if (text.find('\0') != std::string::npos) continue;
    texts.at(id) = text;
    types.at(id) = !is_byte_level && fallback_byte(text) >= 0 ? kByte : kNormal;
  }
  for (const Json& token : member(json, "added_tokens")) {
    const size_t id = token.at("id");
    if (id >= texts.size()) continue;
    texts[id] = token.at("content");
    // llama.cpp prints a user-defined token as it is written, and Gemma's runs of spaces are added.
    if (types[id] == kNormal && !is_byte_level && texts[id].starts_with(kSpaceMark)) continue;
    if (token.at("content") == member(model, "unk_token") && !is_byte_level) {
      types.at(id) = kUnknown;
    } else if (member(token, "special") == true) {
      types.at(id) = kControl;
    } else {
      types.at(id) = kUserDefined;
    }
  }
  header.add_list("tokenizer.ggml.tokens", texts);
  header.add_list("tokenizer.ggml.token_type", types);
}

void describe_merges(const Json& model, GgufHeader& header) {
  std::vector<std::string> merges;
  for (const Json& merge : model.at("merges")) merges.push_back(join(read_merge(merge), " "));
  header.add_list("tokenizer.ggml.merges", merges);
}

// SentencePiece merges by score where tokenizer.json merges by rank.
void describe_scores(const Json& model, int64_t count, GgufHeader& header) {
  std::vector<float> scores(count, -1e9F);
  float score = 0;
  for (const Json& merge : model.at("merges")) {
    float& token_score = scores.at(model.at("vocab").at(join(read_merge(merge), "")));
    token_score = std::max(token_score, score);
    --score;
  }
  header.add_list("tokenizer.ggml.scores", scores);
}

void describe_special_ids(const ModelDescription& model, const Tokenizer& tokenizer,
                          GgufHeader& header) {
  const std::map<std::string, std::string> names = named_tokens(model.files);
  const auto named = [&](const char* key) {
    return names.contains(key) ? tokenizer.find(names.at(key)) : std::nullopt;
  };
  const auto add = [&](std::string_view kind, std::optional<int32_t> id) {
    if (id && *id < model.config.vocabulary)
      header.add_count(fmt::format("tokenizer.ggml.{}_token_id", kind), *id);
  };
  const int32_t end_id = model.text_encoding().end_id;
  const std::vector<int32_t>& leading = tokenizer.leading_ids();
  add("bos", leading.empty() ? named("bos_token").value_or(end_id) : leading[0]);
  add("eos", end_id);
  add("unknown", named("unk_token"));
  add("padding", named("pad_token"));
  header.add_flag("tokenizer.ggml.add_bos_token", !leading.empty());
  header.add_flag("tokenizer.ggml.add_eos_token", false);
  // GGUF has keys for two more stop tokens. The end-of-turn token is the last of `stop_ids`.
  std::vector<int32_t> stops = model.tokens.stop_ids;
  std::erase(stops, end_id);
  for (const char* kind : {"eot", "eom"}) {
    if (stops.empty()) break;
    add(kind, stops.back());
    stops.pop_back();
  }
}

}  // namespace

void describe_tokenizer(const ModelDescription& model, GgufHeader& header) {
  if (!model.files.contains("tokenizer.json")) {
    reject(
        "GGUF needs a tokenizer, and this run has none. Name one in data.tokenizer when you "
        "train, or export it as safetensors");
  }
  Tokenizer tokenizer = Tokenizer::parse(model.tokenizer_json(), model.tokenizer_origin);
  const int64_t count = model.config.vocabulary;
  const Json json = json_file(model.files, kTokenizerFile);
  if (std::ranges::any_of(json.at("model").at("vocab"),
                          [&](const Json& id) { return id >= count; })) {
    reject(
        "{} has {} tokens and the model only {}, which GGUF cannot hold. Export it as safetensors",
        model.tokenizer_origin, tokenizer.size(), count);
  }
  // The text-only Gemma 3 models have such a token, for images.
  if (tokenizer.size() > count)
    note("the file leaves out {}, for which the model has no row",
         count_of(tokenizer.size() - count, "added token"));
  const bool is_byte_level = tokenizer.pre_tokenizer().is_byte_level();
  std::vector<int32_t> ids;
  tokenizer.encode("a", ids, {.end = false});
  const bool adds_space = ids.size() > tokenizer.leading_ids().size() &&
                          tokenizer.bytes_of(ids[tokenizer.leading_ids().size()]).starts_with(' ');
  if (is_byte_level && adds_space)
    reject("{}: llama.cpp has no add_prefix_space for byte-level BPE. Export it as safetensors",
           model.tokenizer_origin);

  header.add_text("tokenizer.ggml.model", is_byte_level ? "gpt2" : "llama");
  header.add_text("tokenizer.ggml.pre", is_byte_level
                                            ? name_of_patterns(tokenizer.pre_tokenizer().patterns(),
                                                               json, model.tokenizer_origin)
                                            : "default");
  header.add_flag("tokenizer.ggml.add_space_prefix", adds_space);
  describe_tokens(json, count, is_byte_level, header);
  if (is_byte_level) {
    describe_merges(json.at("model"), header);
  } else {
    describe_scores(json.at("model"), count, header);
  }
  describe_special_ids(model, tokenizer, header);
  if (const std::string text = chat_format_in(model.files).source; !text.empty())
    header.add_text("tokenizer.chat_template", text);
}

}  // namespace grappe
