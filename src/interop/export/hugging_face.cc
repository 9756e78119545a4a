// A marker file lists what an export wrote, so that the next export replaces only those files.
#include "interop/export/hugging_face.h"

#include <algorithm>
#include <list>

#include "interop/peft.h"
#include "interop/published_tensors.h"
#include "io/json_file.h"
#include "io/system.h"

namespace grappe {
namespace {

// Lists the files that the export wrote, and so may replace.
constexpr const char* kMarkerFile = "grappe_export.json";
constexpr const char* kExportLockFile = ".grappe_export.lock";

std::vector<std::string> files_of_earlier_export(const ExportDestination& destination) {
  const Location out = destination.path;
  if ((out / kMarkerFile).exists()) {
    const Json marker = read_json_object(out / kMarkerFile);
    if (!destination.replaces_any_export && member(marker, "run_id") != destination.run_id)
      destination.reject_foreign_export();
    return reading_json(kMarkerFile,
                        [&] { return marker.at("files").get<std::vector<std::string>>(); });
  }
  for (const Location& entry : out.entries()) {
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

// Every file is written before any is renamed, so a full disk leaves the earlier export intact.
void write_files(const Shards& shards, DType type, const ModelFiles& files, const Path& out) {
  std::list<AtomicFile> written;
  for (const auto& [name, tensors] : shards) {
    remove_partial_files(out / name);
    File& file = written.emplace_back(out / name).file();
    write_safetensors(tensors, type, [&](std::span<const std::byte> bytes) { file.write(bytes); });
    file.sync();
  }
  for (const auto& [name, contents] : files)
    written.emplace_back(out / name).file().write(contents);
  for (AtomicFile& file : written) file.commit();
}

// A bucket cannot rename. So the folder has no config meanwhile, and nothing loads it half
// replaced.
void upload_files(const Shards& shards, DType type, const ModelFiles& files, const Location& out) {
  const std::string config =
      files.contains(kAdapterConfigFile) ? kAdapterConfigFile : "config.json";
  (out / config).remove();
  for (const auto& shard : shards)
    (out / shard.first).write([&](const Append& append) {
      write_safetensors(shard.second, type, append);
    });
  for (const auto& [name, contents] : files) {
    if (name != config) (out / name).write(contents);
  }
  (out / config).write(files.at(config));
}

void write_folder(const Shards& shards, DType type, const ModelFiles& files, int64_t step,
                  const ExportDestination& destination) {
  const Location out = destination.path;
  if (out.exists() && !out.is_folder())
    reject("{} exists, and is not an earlier export. Give a new or empty folder", out.string());
  out.make_folders();
  std::optional<ExportLock> lock;
  if (!out.is_in_bucket()) lock.emplace(out.path() / kExportLockFile);
  const std::vector<std::string> earlier = files_of_earlier_export(destination);
  std::set<std::string> names;
  for (const auto& [name, tensors] : shards) names.insert(name);
  for (const auto& [name, contents] : files) names.insert(name);

  std::set<std::string> old_and_new = names;
  old_and_new.insert(earlier.begin(), earlier.end());
  const Json marker = {
      {"run_id", destination.run_id}, {"files", old_and_new}, {"writer", random_hex(8)}};
  write_json_file(out / kMarkerFile, marker);

  out.is_in_bucket() ? upload_files(shards, type, files, out)
                     : write_files(shards, type, files, out.path());
  if (out.is_in_bucket() && read_json_object(out / kMarkerFile) != marker) {
    for (const char* config : {"config.json", kAdapterConfigFile}) (out / config).remove();
    fail("another export wrote to {} at the same time. Export again, one at a time", out.string());
  }
  for (const std::string& name : earlier) {
    if (!names.contains(name)) (out / Path(name).filename()).remove();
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
