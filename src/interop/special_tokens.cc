// Reconciles the token ids of config.json, generation_config.json and the tokenizer's files.
#include "interop/special_tokens.h"

#include <algorithm>
#include <set>

#include "data/tokenizer/vocabulary.h"

namespace grappe {
namespace {

// Reads only the JSON, so that pre-tokenized data can be used with a tokenizer that Grappe does not
// implement.
class TokenTable {
 public:
  TokenTable(const Json& tokenizer, const std::string& origin)
      : vocabulary_(member(member(tokenizer, "model"), "vocab")), origin_(origin) {
    for (const Json& token : member(tokenizer, "added_tokens")) {
      const int32_t id = read_token_id(member(token, "id"), origin);
      if (member(token, "content").is_string()) added_[id] = token["content"];
      if (member(token, "special") == true) special_.insert(id);
    }
  }

  bool is_special(int32_t id) const { return special_.contains(id); }

  int64_t size() const {
    int64_t size = added_.empty() ? 0 : added_.rbegin()->first + 1;
    if (!vocabulary_.is_object()) return std::max<int64_t>(size, std::ssize(vocabulary_));
    for (const Json& id : vocabulary_)
      size = std::max<int64_t>(size, read_token_id(id, origin_) + 1);
    return size;
  }

  std::optional<int32_t> find(std::string_view text) const {
    for (const auto& [id, content] : added_) {
      if (content == text) return id;
    }
    const Json& id = member(vocabulary_, text);
    return id.is_null() ? std::nullopt : std::optional(read_token_id(id, origin_));
  }

  std::optional<std::string> text_of(int32_t id) const {
    if (added_.contains(id)) return added_.at(id);
    for (const auto& [text, token_id] : vocabulary_.items()) {
      if (token_id == id) return text;
    }
    return std::nullopt;
  }

  std::optional<int32_t> first_special_in(std::string_view text) const {
    std::optional<int32_t> first;
    size_t first_offset = std::string_view::npos;
    for (const auto& [id, content] : added_) {
      if (!is_special(id) || content.empty() || text.find(content) >= first_offset) continue;
      first_offset = text.find(content);
      first = id;
    }
    return first;
  }

 private:
  const Json& vocabulary_;
  const std::string& origin_;
  std::map<int32_t, std::string> added_;
  std::set<int32_t> special_;
};

// `value` is one id or a list: the JSON library iterates over either.
std::vector<int32_t> ids_in(const Json& value) {
  std::vector<int32_t> ids;
  for (const Json& id : value) {
    if (id.is_number_integer() && id >= 0 && id <= kMaxTokenId) ids.push_back(id);
  }
  return ids;
}

std::optional<int32_t> usual_end_id(const TokenTable& table) {
  for (const std::string_view usual : {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"}) {
    if (const auto id = table.find(usual)) return id;
  }
  return std::nullopt;
}

// A template that cannot be used is an error only where conversations need it.
std::optional<int32_t> end_of_turn(const ModelFiles& files, const TokenTable& table) {
  const ChatFormat format = chat_format_in(files);
  if (format.source.empty()) return std::nullopt;
  try {
    return table.first_special_in(ChatTemplate(format).frame().after_answer);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void write_end_token(ModelFiles& files, const std::optional<std::string>& text) {
  for (const char* name : {kTokenizerConfigFile, kSpecialTokensFile}) {
    Json settings = json_file(files, name);
    if (settings.is_null() && name == kSpecialTokensFile) continue;
    if (!settings.is_object())
      settings = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                  {"clean_up_tokenization_spaces", false}};
    settings.erase("eos_token");
    if (text) settings["eos_token"] = *text;
    set_json_file(files, name, settings);
  }
}

void write_stop_ids(ModelFiles& files, const Json& config, const std::vector<int32_t>& ids) {
  Json settings = json_file(files, kGenerationFile);
  if (settings.is_object() &&
      std::ranges::is_permutation(ids_in(member(settings, "eos_token_id")), ids))
    return;
  if (!settings.is_object()) settings = Json::object();
  for (const char* key : {"bos_token_id", "pad_token_id"}) {
    if (member(config, key).is_number_unsigned()) settings.emplace(key, config.at(key));
  }
  settings.erase("_from_model_config");  // with it, transformers 4 may take the config's instead
  if (!ids.empty()) settings["eos_token_id"] = ids;
  set_json_file(files, kGenerationFile, settings);
}

}  // namespace

SpecialTokens settle_special_tokens(ModelFiles& files, Json& config, bool end_is_chosen,
                                    const std::string& origin) {
  Json tokenizer =
      files.contains(kTokenizerFile) ? parse_json(files.at(kTokenizerFile), origin) : Json();
  if (tokenizer.is_object() && merge_added_tokens(files, tokenizer))
    files[kTokenizerFile] = to_text(tokenizer) + "\n";
  const TokenTable table(tokenizer, origin);
  const std::map<std::string, std::string> names = named_tokens(files);
  const auto named = [&](const char* key) {
    return names.contains(key) ? table.find(names.at(key)) : std::nullopt;
  };
  const std::vector<int32_t> configured = ids_in(member(config, "eos_token_id"));
  const std::vector<int32_t> begin_ids = ids_in(member(config, "bos_token_id"));
  const bool follows_tokenizer = named("eos_token") && (!end_is_chosen || configured.empty());

  std::optional<int32_t> end_id;
  if (follows_tokenizer) {
    end_id = named("eos_token");
  } else if (configured.empty()) {
    end_id = usual_end_id(table);
  } else {
    end_id = configured.front();
  }
  SpecialTokens tokens{.end_id = end_id,
                       .begin_id = begin_ids.empty() ? named("bos_token") : begin_ids.front(),
                       .tokenizer_size = table.size()};
  if (tokenizer.is_object() &&
      (!files.contains(kTokenizerConfigFile) || tokens.end_id != named("eos_token")))
    write_end_token(files, tokens.end_id ? table.text_of(*tokens.end_id) : std::nullopt);

  // A config's id that is an ordinary token was meant for another tokenizer.
  const auto is_stale = [&](int32_t id) {
    return follows_tokenizer && id != tokens.end_id && !table.is_special(id) &&
           std::ranges::count(configured, id) > 0;
  };
  const auto stop_at = [&](std::optional<int32_t> id) {
    if (id && !is_stale(*id) && std::ranges::count(tokens.stop_ids, *id) == 0)
      tokens.stop_ids.push_back(*id);
  };
  stop_at(tokens.end_id);
  std::ranges::for_each(configured, stop_at);
  if (!std::ranges::is_permutation(tokens.stop_ids, configured))
    config["eos_token_id"] =
        tokens.stop_ids.size() == 1 ? Json(tokens.stop_ids[0]) : Json(tokens.stop_ids);
  std::ranges::for_each(ids_in(member(json_file(files, kGenerationFile), "eos_token_id")), stop_at);
  stop_at(end_of_turn(files, table));
  write_stop_ids(files, config, tokens.stop_ids);
  return tokens;
}

}  // namespace grappe
