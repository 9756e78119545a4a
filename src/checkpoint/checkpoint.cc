// Opens the shards, and finds their slices by their indexes.
#include "checkpoint/checkpoint.h"

#include "base/parallel.h"

namespace grappe {
namespace {

std::string read_text(const Storage& storage, const std::string& key) {
  return as_damage(storage.location(key), [&] {
    const std::shared_ptr<const Readable> file = storage.open(key);
    if (file->size() > kMaxManifestBytes)
      reject("{} has over {} bytes", file->name(), kMaxManifestBytes);
    return file->read_text_at(0, file->size());
  });
}

void verify_all(const OpenedShard& shard) {
  dynamic_cast<const VerifiedShard&>(*shard.file).verify_all();
}

}  // namespace

Manifest read_manifest(const Storage& storage, const std::string& folder,
                       const OpenShard& open_shard) {
  const std::string key = folder + "/" + kManifestFile;
  return decode_manifest(read_text(storage, key), storage.location(key), open_shard);
}

CheckpointShards::CheckpointShards(std::shared_ptr<const Storage> storage, std::string folder)
    : storage_(std::move(storage)),
      folder_(std::move(folder)),
      manifest_(read_manifest(*storage_, folder_, [&](const std::string& file) {
        return storage_->open(folder_ + "/" + file);
      })) {}

OpenedShard CheckpointShards::open(int number) const {
  const std::string key = folder_ + "/" + manifest_.index_file(number);
  try {
    return as_damage(storage_->location(folder_), [&]() -> OpenedShard {
      const ShardIndex index = manifest_.migrated.empty()
                                   ? decode_shard_index(read_text(*storage_, key),
                                                        storage_->location(key), manifest_, number)
                                   : manifest_.migrated.at(number);
      return {std::make_shared<VerifiedShard>(storage_->open(folder_ + "/" + index.file), index,
                                              number, recent_),
              index.slices};
    });
  } catch (const DamagedCheckpoint& error) {
    throw DamagedShard(error.what(), number);
  }
}

void CheckpointShards::verify(int number) const {
  as_damage(storage_->location(folder_), [&] { verify_all(open(number)); });
}

ShardSource CheckpointShards::source() const {
  return {.count = manifest_.shards,
          .open = [shards = *this](int number) { return shards.open(number); },
          .concurrency = storage_->concurrency()};
}

Checkpoint::Checkpoint(const CheckpointShards& shards, Verify verify)
    : step_(shards.manifest().step), run_(shards.manifest().run) {
  // All are opened before any is read through: a live run may prune the folder meanwhile.
  const ShardSource source = shards.source();
  std::vector<OpenedShard> opened(source.count);
  for_each_index(source.count, source.concurrency,
                 [&](int64_t number) { opened[number] = source.open(static_cast<int>(number)); });
  for (const OpenedShard& shard : opened) add_shard(shard, source.concurrency);
  if (verify == Verify::on_read) return;
  for_each_index(source.count, source.concurrency, [&](int64_t number) {
    as_damage(opened[number].file->name(), [&] { verify_all(opened[number]); });
  });
}

}  // namespace grappe
