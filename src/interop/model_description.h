// Describes a model without its weights: its architecture, tokenizer and other small files.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "config/run_config.h"
#include "data/tokenized.h"
#include "interop/special_tokens.h"
#include "ir/parameter.h"
#include "models/model_config.h"

namespace grappe {

struct ModelDescription {
  std::string name;   // for messages
  Json config_json;   // of the text model
  Json wrapper_json;  // the rest of a multimodal model's config, or null
  ModelConfig config;
  ModelFiles files;
  std::string tokenizer_origin;
  std::string template_origin;
  SpecialTokens tokens;
  bool has_other_tokenizer = false;   // it differs from the one in the model's folder
  bool has_other_vocabulary = false;  // and not only in its added tokens or settings
  // The ids below this are those that the folder's weights were trained with.
  int64_t pretrained_tokens = 0;
  bool is_stored_in_bf16 = false;     // as its config.json says
  std::optional<ModelFolder> folder;  // where its pretrained weights are, if anywhere

  bool is_wrapped() const { return !wrapper_json.is_null(); }
  std::vector<NamedTensor> tensors() const;
  const std::string& tokenizer_json() const;
  TokenizerSetup text_encoding() const;
  // The result refers to this object.
  ModelTokenInfo token_space() const;

  void set_vocabulary(int64_t size);
  // Raises max_position_embeddings to `positions`, and leaves RoPE as it was.
  void extend_context(int64_t positions);

  // config.json and the rest, for a folder whose weights have this type.
  ModelFiles folder_files(DType type) const;
};

// Of two models that have a tokenizer. Added tokens do not count.
bool have_same_vocabulary(const ModelFiles& a, const ModelFiles& b);

// The model, tokenizer and chat template that a run file asks for.
ModelDescription describe_model(const RunConfig& config, bool reads_text, HubPins& pins);

// The model, tokenizer and chat template of a folder or a hub id.
ModelDescription describe_model(const std::string& folder_or_id);
// The same for a path that starts at `base`, and with the tokenizer that data.tokenizer would name.
ModelDescription describe_model(const Path& base, const std::string& folder_or_id,
                                const std::string& tokenizer, HubPins& pins);

}  // namespace grappe
