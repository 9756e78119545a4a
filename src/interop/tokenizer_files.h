// What the files beside tokenizer.json say: special tokens, added tokens and the chat template.
#pragma once

#include <optional>
#include <string>

#include "base/json.h"
#include "data/chat/chat_template.h"
#include "interop/model_folder.h"

namespace grappe {

constexpr const char* kTokenizerFile = "tokenizer.json";
constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";
constexpr const char* kSpecialTokensFile = "special_tokens_map.json";
constexpr const char* kGenerationFile = "generation_config.json";

// A small JSON file's contents, or null.
Json json_file(const ModelFiles& files, const std::string& name);
// Leaves the file's bytes unchanged if it already holds this JSON.
void set_json_file(ModelFiles& files, const std::string& name, const Json& json);

// The text of each named token, by "eos_token" and the like.
std::map<std::string, std::string> named_tokens(const ModelFiles& files);

// Adds to tokenizer.json the tokens that only the other files list, as transformers does when it
// loads them. Returns whether there were any.
bool merge_added_tokens(const ModelFiles& files, Json& tokenizer);

// The result's origin and time are not set.
ChatFormat chat_format_in(const ModelFiles& files);
// An empty source removes the template.
void set_chat_template(ModelFiles& files, const ChatFormat& chat);

}  // namespace grappe
