// Opens a Hugging Face model folder and its pretrained weights. The folder is on disk or in a
// bucket, or is fetched from the hub file by file.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "checkpoint/resharding.h"
#include "checkpoint/run_directory.h"
#include "interop/hub/repository.h"
#include "interop/tensor_views.h"
#include "io/location.h"
#include "models/model_config.h"

namespace grappe {

constexpr const char* kAdapterConfigFile = "adapter_config.json";  // marks a PEFT adapter

class ModelFolder {
 public:
  // `written` is a path relative to `base`, or else a hub id. `probe` is a file that must exist.
  ModelFolder(const Path& base, const std::string& written, const std::string& probe,
              HubPins* pins = nullptr);

  const Location& location() const { return location_; }
  const Path& path() const { return location_.path(); }
  bool has(const std::string& name);
  // The tokenizer's files and generation_config.json, as far as they are there.
  ModelFiles companion_files();
  // What a multimodal model needs besides, to read images and video.
  ModelFiles processor_files();

 private:
  ModelFiles read_those_there(std::initializer_list<const char*> names);

  std::optional<HubRepository> hub_;
  Location location_;
};

// Whether it is the embedding or the head.
bool has_row_per_token(std::string_view tensor);

struct PretrainedWeights {
  std::shared_ptr<const TensorSource> source;
  uint64_t fingerprint = 0;  // of a sample of each tensor
  // What Grappe does not train, and an export passes on: a vision tower, or layers for multi-token
  // prediction that have names of their own.
  std::vector<FileTensor> untrained{};
};

// Rejects a missing, unknown or misshapen tensor, and a truncated file. Where the vocabulary has
// grown beyond that of the folder's config, each new row is the mean of the stored ones.
PretrainedWeights open_pretrained(ModelFolder& folder, const ModelConfig& model);

}  // namespace grappe
