// Reads both the current and the older files in which transformers stores these settings.
#include "interop/tokenizer_files.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/text.h"

namespace grappe {
namespace {

constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr const char* kTemplateJsonFile = "chat_template.json";

Json added_token(int64_t id, const Json& listed) {
  Json token = {{"id", static_cast<uint64_t>(id)}, {"content", listed.at("content")}};
  for (const char* flag : {"single_word", "lstrip", "rstrip", "special"})
    token[flag] = member_or(listed, flag, false);
  token["normalized"] = member_or(listed, "normalized", token["special"] == false);
  return token;
}

std::map<int64_t, Json> listed_tokens(const ModelFiles& files) {
  std::map<int64_t, Json> tokens;
  const Json settings = json_file(files, kTokenizerConfigFile);
  for (const auto& [key, token] : member(settings, "added_tokens_decoder").items()) {
    if (const std::optional<int64_t> id = parse_integer(key)) tokens[*id] = added_token(*id, token);
  }
  if (!tokens.empty()) return tokens;
  const std::map<std::string, std::string> named = named_tokens(files);
  const Json older = json_file(files, "added_tokens.json");
  for (const auto& [text, id] : older.items()) {
    const bool is_special =
        std::ranges::count(named | std::views::values, text) > 0 ||
        std::ranges::count(member(settings, "additional_special_tokens"), Json(text)) > 0;
    tokens[id] = added_token(id, {{"content", text}, {"special", is_special}});
  }
  return tokens;
}

}  // namespace

Json json_file(const ModelFiles& files, const std::string& name) {
  return files.contains(name) ? parse_json(files.at(name), name) : Json();
}

void set_json_file(ModelFiles& files, const std::string& name, const Json& json) {
  if (json_file(files, name) != json) files[name] = json.dump(2) + "\n";
}

std::map<std::string, std::string> named_tokens(const ModelFiles& files) {
  std::map<std::string, std::string> tokens;
  const Json settings = json_file(files, kTokenizerConfigFile);
  for (const Json& table :
       {settings, member(settings, "extra_special_tokens"), json_file(files, kSpecialTokensFile)}) {
    for (const auto& [key, token] : table.items()) {
      const Json& text = token.is_object() ? member(token, "content") : token;
      if (key.ends_with("_token") && text.is_string()) tokens.emplace(key, text);
    }
  }
  return tokens;
}

bool merge_added_tokens(const ModelFiles& files, Json& tokenizer) {
  return reading_json(kTokenizerConfigFile, [&] {
    std::set<std::string> texts;
    std::set<int64_t> ids;
    for (const Json& token : member(tokenizer, "added_tokens")) {
      texts.insert(token.at("content").get<std::string>());
      ids.insert(token.at("id").get<int64_t>());
    }
    bool has_added = false;
    for (const auto& [id, token] : listed_tokens(files)) {
      if (texts.contains(token["content"]) || ids.contains(id)) continue;
      tokenizer["added_tokens"].push_back(token);
      has_added = true;
    }
    return has_added;
  });
}

ChatFormat chat_format_in(const ModelFiles& files) {
  ChatFormat chat{.special_tokens = named_tokens(files)};
  if (files.contains(kTemplateFile)) {
    chat.source = files.at(kTemplateFile);
    return chat;
  }
  for (const char* file : {kTemplateJsonFile, kTokenizerConfigFile}) {
    const Json templates = member(json_file(files, file), "chat_template");
    if (templates.is_string()) chat.source = templates;
    for (const Json& named : templates) {
      const Json& source = member(named, "template");
      if (source.is_string() && member(named, "name") == "default") chat.source = source;
      if (source.is_string() && member(named, "name") == "tool_use") chat.tool_use_source = source;
    }
    if (!chat.source.empty()) break;
  }
  return chat;
}

void set_chat_template(ModelFiles& files, const ChatFormat& chat) {
  files.erase(kTemplateFile);
  files.erase(kTemplateJsonFile);
  Json settings = json_file(files, kTokenizerConfigFile);
  if (settings.is_object()) settings.erase("chat_template");
  if (!chat.tool_use_source.empty()) {
    settings["chat_template"] = {{{"name", "default"}, {"template", chat.source}},
                                 {{"name", "tool_use"}, {"template", chat.tool_use_source}}};
  } else if (!chat.source.empty()) {
    files[kTemplateFile] = chat.source;
  }
  set_json_file(files, kTokenizerConfigFile, settings);
}

}  // namespace grappe
