// Opens the shards, and finds their slices by the manifest's index.
#include "checkpoint/checkpoint.h"

#include <memory>
#include <vector>

#include "checkpoint/chunk_checksums.h"

namespace grappe {

Manifest read_manifest(const Storage& storage, const std::string& folder,
                       const OpenShard& open_shard) {
  const std::string key = folder + "/" + kManifestFile;
  const std::string origin = storage.location(key);
  const std::string text = as_damage(origin, [&] {
    const std::shared_ptr<const Readable> file = storage.open(key);
    if (file->size() > kMaxManifestBytes) reject("{} has over {} bytes", origin, kMaxManifestBytes);
    return file->read_text_at(0, file->size());
  });
  return decode_manifest(text, origin, open_shard);
}

Checkpoint::Checkpoint(const Storage& storage, const std::string& folder, Verify verify) {
  const auto open_shard = [&](const std::string& file) {
    return storage.open(folder + "/" + file);
  };
  Manifest manifest = read_manifest(storage, folder, open_shard);
  step_ = manifest.step;
  run_ = std::move(manifest.run);
  as_damage(storage.location(folder), [&] {
    // All are opened before any is read through: a live run may prune the folder meanwhile.
    std::vector<std::shared_ptr<const VerifiedShard>> shards;
    for (const ShardIndex& index : manifest.shards) {
      shards.push_back(std::make_shared<VerifiedShard>(open_shard(index.file), index));
      add_shard(shards.back(), index.slices);
    }
    if (verify == Verify::on_read) return;
    for (const auto& shard : shards) shard->verify_all();
  });
}

}  // namespace grappe
