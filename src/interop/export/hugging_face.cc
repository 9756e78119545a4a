// A marker file lists what an export wrote, so that the next export replaces only those files.
#include "interop/export/hugging_face.h"

#include <algorithm>
#include <list>

#include "interop/peft.h"
#include "interop/published_tensors.h"
#include "io/json_file.h"

namespace grappe {
namespace {

// Lists the files that the export wrote, and so may replace.
constexpr const char* kMarkerFile = "grappe_export.json";
constexpr const char* kExportLockFile = ".grappe_export.lock";

std::vector<std::string> files_of_earlier_export(const ExportDestination& destination) {
  const Path& out = destination.path;
  if (std::filesystem::exists(out / kMarkerFile)) {
    const Json marker = read_json_object(out / kMarkerFile);
    if (!destination.replaces_any_export && member(marker, "run_id") != destination.run_id)
      destination.reject_foreign_export();
    return reading_json(kMarkerFile,
                        [&] { return marker.at("files").get<std::vector<std::string>>(); });
  }
  for (const auto& entry : std::filesystem::directory_iterator(out)) {
    if (entry.path().filename() != kExportLockFile)
      reject("{} exists, and is not an earlier export. Give a new or empty folder", out.string());
  }
  return {};
}

using Shards = std::map<std::string, std::vector<FileTensor>>;

// A tensor that is larger than the limit has a file to itself.
Shards split_into_files(std::span<const FileTensor> tensors, DType type, int64_t max_bytes) {
  std::vector<std::vector<FileTensor>> shards;
  int64_t bytes_left = 0;
  for (const FileTensor& tensor : tensors) {
    const int64_t bytes = tensor.matrix.size() * size_of(tensor.type_for(type));
    if (bytes > bytes_left) {
      shards.emplace_back();
      bytes_left = max_bytes;
    }
    shards.back().push_back(tensor);
    bytes_left -= bytes;
  }
  if (shards.size() == 1) return {{"model.safetensors", shards[0]}};
  Shards files;
  for (size_t i = 0; i < shards.size(); ++i)
    files[fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size())] = shards[i];
  return files;
}

std::string index_of(const Shards& files, DType type) {
  Json weight_map;
  int64_t bytes = 0;
  for (const auto& [name, tensors] : files) {
    for (const FileTensor& tensor : tensors) {
      weight_map[tensor.name] = name;
      bytes += tensor.matrix.size() * size_of(tensor.type_for(type));
    }
  }
  return Json{{"metadata", {{"total_size", bytes}}}, {"weight_map", weight_map}}.dump(2) + "\n";
}

void write_folder(const Shards& shards, DType type, const ModelFiles& files, int64_t step,
                  const ExportDestination& destination) {
  const Path& out = destination.path;
  if (std::filesystem::exists(out) && !std::filesystem::is_directory(out))
    reject("{} exists, and is not an earlier export. Give a new or empty folder", out.string());
  make_folders(out);
  const ExportLock lock(out / kExportLockFile);
  const std::vector<std::string> earlier = files_of_earlier_export(destination);
  std::set<std::string> names;
  for (const auto& [name, tensors] : shards) names.insert(name);
  for (const auto& [name, contents] : files) names.insert(name);

  std::set<std::string> old_and_new = names;
  old_and_new.insert(earlier.begin(), earlier.end());
  write_json_file(out / kMarkerFile, {{"run_id", destination.run_id}, {"files", old_and_new}});
  // Every file is written before any is renamed, so a full disk leaves the earlier export intact.
  std::list<AtomicFile> written;
  for (const auto& [name, tensors] : shards) {
    remove_partial_files(out / name);
    write_safetensors(tensors, type, written.emplace_back(out / name).file());
    written.back().file().sync();
  }
  for (const auto& [name, contents] : files)
    written.emplace_back(out / name).file().write(contents);
  for (AtomicFile& file : written) file.commit();
  for (const std::string& name : earlier) {
    if (!names.contains(name)) std::filesystem::remove(out / Path(name).filename());
  }
  write_json_file(out / kMarkerFile,
                  {{"run_id", destination.run_id}, {"step", step}, {"files", names}});
}

}  // namespace

void export_folder(const ModelDescription& model, const TensorSource& weights,
                   std::span<const FileTensor> untrained, int64_t step, DType type,
                   int64_t max_shard_bytes, const ExportDestination& destination) {
  std::vector<FileTensor> tensors = published_tensors(model.config, weights);
  if (model.is_wrapped()) {
    for (FileTensor& tensor : tensors)
      tensor.name = wrapped_name(tensor.name, model.config.published.wrapper);
  }
  tensors.insert(tensors.end(), untrained.begin(), untrained.end());
  const Shards shards = split_into_files(tensors, type, max_shard_bytes);
  ModelFiles files = model.folder_files(type);
  if (shards.size() > 1) files["model.safetensors.index.json"] = index_of(shards, type);
  write_folder(shards, type, files, step, destination);
}

void export_adapter(const ModelDescription& model, const Adapter& adapter,
                    const std::vector<NamedTensor>& tensors, const std::string& base, int64_t step,
                    DType type, const ExportDestination& destination) {
  ModelFiles files = model.files;
  files[kAdapterConfigFile] = adapter_config_text(adapter.lora, base, model, tensors);
  write_folder({{kAdapterWeightsFile, peft_tensors(adapter, model, tensors)}}, type, files, step,
               destination);
}

}  // namespace grappe
