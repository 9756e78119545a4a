// Merges the model's folder with the run file's config overrides, tokenizer and chat template.
#include "interop/model_description.h"

#include <algorithm>

#include "base/text.h"
#include "config/run_file.h"
#include "data/read/text_input.h"
#include "data/tokenizer/byte_level.h"
#include "data/tokenizer/tokenizer.h"
#include "io/json_file.h"
#include "models/config_json.h"
#include "models/wrapper_config.h"

namespace grappe {
namespace {

constexpr int64_t kMaxTemplateFileBytes = 2'000'000;

// The files of the tokenizer that data.tokenizer names, and where it is from.
std::pair<ModelFiles, std::string> chosen_tokenizer(const Path& base, const std::string& choice,
                                                    HubPins& pins) {
  const Location location = resolve_location(base, choice);
  const Path& path = location.path();
  if (choice == "byte" && !location.exists()) reject("data.tokenizer: did you mean \"bytes\"?");
  if (choice == "bytes") return {{{kTokenizerFile, byte_tokenizer_json()}}, "the byte tokenizer"};
  const bool is_file = location.is_file();
  if (is_file && path.filename() != kTokenizerFile)
    return {{{kTokenizerFile, location.read(kMaxJsonBytes)}}, path};
  if (!is_file && path.extension() == ".json")
    reject("data.tokenizer: there is no file {}", path.string());
  ModelFolder folder = is_file ? ModelFolder(path.parent_path(), ".", kTokenizerFile)
                               : ModelFolder(base, choice, kTokenizerFile, &pins);
  ModelFiles files = folder.companion_files();
  files.erase(kGenerationFile);  // it belongs to another model
  return {files, folder.path() / kTokenizerFile};
}

// The token ids in the model's config belong to its own tokenizer. Another tokenizer's ids replace
// them, unless [model.config] sets them.
void adopt_tokenizer(ModelDescription& model, ModelFiles files, const Json& overrides) {
  model.has_other_tokenizer = !model.files.contains(kTokenizerFile) ||
                              json_file(model.files, kTokenizerFile) !=
                                  parse_json(files.at(kTokenizerFile), model.tokenizer_origin);
  if (!model.has_other_tokenizer) {
    for (auto& [name, contents] : files) model.files[name] = std::move(contents);
    return;
  }
  Tokenizer::parse(files.at(kTokenizerFile), model.tokenizer_origin);
  model.has_other_vocabulary =
      !model.files.contains(kTokenizerFile) || !have_same_vocabulary(model.files, files);
  // Many models have more rows than their tokenizer has tokens.
  Json own_config = model.config_json;
  const int64_t own_size =
      settle_special_tokens(model.files, own_config, false, model.name).tokenizer_size;
  if (own_size > 0) model.pretrained_tokens = std::min(model.pretrained_tokens, own_size);
  model.files = std::move(files);
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (!overrides.contains(key)) model.config_json[key] = nullptr;
  }
}

ChatFormat chosen_template(const Path& base, const std::string& choice, HubPins& pins) {
  if (choice == "none") return {};
  const Location location = resolve_location(base, choice);
  const Path& path = location.path();
  const bool is_file = location.is_file();
  const auto may_be_hub_id = [&] {
    return looks_like_hub_id(choice) && choice.find('/') != std::string::npos &&
           path.extension() != ".jinja";
  };
  if (!is_file && !location.is_folder() && !may_be_hub_id()) {
    reject(
        "data.chat_template: there is no file {:.200}. Give \"model\", \"none\", a Jinja file, "
        "or the folder or hub id of a model that has a template",
        path.string());
  }
  ChatFormat chat;
  if (!is_file) {
    chat = chat_format_in(ModelFolder(base, choice, kTokenizerConfigFile, &pins).companion_files());
  } else if (path.extension() == ".json") {
    chat = chat_format_in({{kTokenizerConfigFile, location.read(kMaxJsonBytes)}});
  } else {
    const auto file = location.open();
    TextInput input(*file, "utf-8");
    input.reaches(kMaxTemplateFileBytes);  // the parser's own limit is far lower
    chat.source = input.ahead();
    if (find_invalid_utf8(chat.source)) reject("data.chat_template: save {} as UTF-8", choice);
  }
  if (chat.source.empty()) reject("data.chat_template: {} has no chat template", choice);
  return chat;
}

ModelDescription describe(const Path& base, const ModelSection& section,
                          const std::string& tokenizer, const std::string& chat_template,
                          HubPins& pins) {
  const Json overrides = parse_json(section.config_json, "[model.config]");
  ModelDescription model;
  model.name = section.from;
  std::string origin = "[model.config]";
  Json stored;
  if (!section.from.empty()) {
    const Path path =
        model.folder.emplace(base, section.from, "config.json", &pins).path() / "config.json";
    const UnwrappedConfig parts = unwrap_config(read_json_object(path));
    stored = parts.text;
    model.wrapper_json = parts.wrapper;
    origin = path.string() + (overrides.empty() ? "" : " with [model.config]");
  }
  const Json& vocabulary = member(stored, "vocab_size");
  model.pretrained_tokens = vocabulary.is_number_unsigned() ? vocabulary.get<int64_t>() : INT64_MAX;
  model.is_stored_in_bf16 =
      member(stored, stored.contains("dtype") ? "dtype" : "torch_dtype") == "bfloat16";
  model.config_json = merge_model_json(stored, overrides, origin);
  for (const auto& [key, location] : section.config_locations)
    check_override_key(key, stored, model.config_json, location);
  // Rejects an unsupported model before more of its files are fetched.
  if (model.config_json.contains("vocab_size")) read_model_config(model.config_json, origin);
  if (model.folder) {
    model.files = model.folder->companion_files();
    model.tokenizer_origin = model.folder->path() / kTokenizerFile;
  }
  if (tokenizer != "model") {
    auto [files, tokenizer_origin] = chosen_tokenizer(base, tokenizer, pins);
    model.tokenizer_origin = tokenizer_origin;
    adopt_tokenizer(model, std::move(files), overrides);
  }
  if (model.folder && model.is_wrapped()) model.files.merge(model.folder->processor_files());
  if (chat_template != "model") {
    model.template_origin = chat_template;
    set_chat_template(model.files, chosen_template(base, chat_template, pins));
  } else {
    model.template_origin = model.has_other_tokenizer ? model.tokenizer_origin : section.from;
  }
  model.tokens = settle_special_tokens(model.files, model.config_json,
                                       overrides.contains("eos_token_id"), model.tokenizer_origin);
  if (tokenizer != "model") model.config_json.emplace("vocab_size", model.tokens.tokenizer_size);
  if (!model.folder && !model.config_json.contains("vocab_size")) {
    reject(
        "{}: vocab_size is missing. Set that, or set data.tokenizer to the tokenizer that made the "
        "token ids, such as \"bytes\". Only with a tokenizer can the model take prompts",
        origin);
  }
  model.config = read_model_config(model.config_json, origin);
  if (model.name.empty()) model.name = model.config.family;
  return model;
}

}  // namespace

bool have_same_vocabulary(const ModelFiles& a, const ModelFiles& b) {
  const auto vocabulary_of = [](const ModelFiles& files) {
    return member(member(json_file(files, kTokenizerFile), "model"), "vocab");
  };
  return vocabulary_of(a) == vocabulary_of(b);
}

std::vector<NamedTensor> ModelDescription::tensors() const { return config.tensors(); }

const std::string& ModelDescription::tokenizer_json() const {
  if (!files.contains(kTokenizerFile)) {
    reject(
        "{} has no tokenizer.json, so it cannot take text. Use token ids, or name a tokenizer "
        "in the run file's data.tokenizer",
        name);
  }
  return files.at(kTokenizerFile);
}

TokenizerSetup ModelDescription::text_encoding() const {
  const std::string& json = tokenizer_json();
  if (!tokens.end_id)
    reject("{} has no end-of-text token. Set eos_token_id under [model.config]", tokenizer_origin);
  if (*tokens.end_id >= config.vocabulary) {
    reject(
        "the end-of-text id of {} is {}, outside the model's vocabulary. Set vocab_size to {} or "
        "more",
        tokenizer_origin, *tokens.end_id, *tokens.end_id + 1);
  }
  ChatFormat chat = chat_format_in(files);
  chat.origin = chat.source.empty() ? name : template_origin;
  return {.tokenizer_json = json,
          .origin = tokenizer_origin,
          .end_id = *tokens.end_id,
          .stop_ids = std::set(tokens.stop_ids.begin(), tokens.stop_ids.end()),
          .chat = chat};
}

ModelTokenInfo ModelDescription::token_space() const {
  return {.vocabulary = config.vocabulary,
          .encoding = [this] { return text_encoding(); },
          .delimiters = {tokens.end_id, tokens.begin_id}};
}

void ModelDescription::set_vocabulary(int64_t size) {
  config_json["vocab_size"] = size;
  config = read_model_config(config_json, name);
}

void ModelDescription::extend_context(int64_t positions) {
  if (positions <= config.max_positions) return;
  const RopeConfig& rope = config.rope;
  if (rope.scaling != RopeConfig::Scaling::none && rope.scaling != RopeConfig::Scaling::linear) {
    // If absent, these two keys are derived from the context length, so they are written out first.
    config_json["rope_scaling"]["factor"] = rope.factor;
    config_json["rope_scaling"]["original_max_position_embeddings"] =
        std::llround(rope.original_positions);
  }
  config_json["max_position_embeddings"] = positions;
  // The tokenizer truncates at model_max_length.
  Json settings = json_file(files, kTokenizerConfigFile);
  if (const Json& max_length = member(settings, "model_max_length");
      max_length.is_number() && max_length < positions) {
    settings["model_max_length"] = positions;
    set_json_file(files, kTokenizerConfigFile, settings);
  }
  config = read_model_config(config_json, name);
}

ModelFiles ModelDescription::folder_files(DType type) const {
  Json json = config_json;
  // Transformers 5 reads the first, and 4 the second.
  json["dtype"] = json["torch_dtype"] = type == DType::bf16 ? "bfloat16" : "float32";
  // The weights are no longer quantized, and have no layers for multi-token prediction.
  json.erase("quantization_config");
  json.erase("auto_map");
  if (config.published.has_prediction_layers) json["num_nextn_predict_layers"] = 0;
  json.update(config.published.config_changes);
  ModelFiles all = files;
  all["config.json"] = wrap_config({.text = json, .wrapper = wrapper_json}).dump(2) + "\n";
  return all;
}

ModelDescription describe_model(const RunConfig& config, bool reads_text, HubPins& pins) {
  const bool needs_default =
      config.data.tokenizer == "model" && config.model.from.empty() && reads_text;
  return describe(config.folder, config.model, needs_default ? "bytes" : config.data.tokenizer,
                  config.data.chat_template, pins);
}

ModelDescription describe_model(const std::string& folder_or_id) {
  HubPins pins;
  return describe_model("", folder_or_id, "model", pins);
}

ModelDescription describe_model(const Path& base, const std::string& folder_or_id,
                                const std::string& tokenizer, HubPins& pins) {
  return describe(base, {.from = folder_or_id}, tokenizer, "model", pins);
}

}  // namespace grappe
