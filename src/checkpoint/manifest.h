// A checkpoint's manifest, which commits it, and its shards' indexes.
// docs/run-directory.md describes the format.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/run_spec.h"
#include "checkpoint/shards.h"

namespace grappe {

constexpr int kCheckpointVersion = 2;
constexpr int64_t kMaxManifestBytes = int64_t{256} << 20;  // also of a shard's index

// All that a reader needs to find and to verify any slice of one shard file.
struct ShardIndex {
  std::string file{};
  int64_t bytes = 0;
  int64_t chunk_bytes = 0;
  std::vector<std::string> chunk_hashes{};
  std::vector<ShardSlice> slices{};
};

// Its size does not depend on the number of workers.
struct Manifest {
  int64_t step = 0;
  RunSpec run{};
  std::string id{};  // of this save, which each shard's index repeats
  int shards = 0;
  int64_t bytes = 0;                   // of all shards
  std::string suffix{};                // of their files' names
  std::vector<ShardIndex> migrated{};  // format 1 had no files of indexes

  std::string shard_file(int number) const;
  std::string index_file(int number) const;
};

// Thrown when a checkpoint's files differ from what was written.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

class DamagedShard : public DamagedCheckpoint {
 public:
  DamagedShard(const std::string& message, int shard) : DamagedCheckpoint(message), number(shard) {}
  int number;
};

std::string encode_manifest(const Manifest& manifest);

// Opens one of the checkpoint's files by its name.
using OpenShard = std::function<std::shared_ptr<const Readable>(const std::string& file)>;

// Decodes any supported format version. If `open_shard` is empty, a manifest of an older format
// comes back without slices. `origin` names the text in errors.
Manifest decode_manifest(std::string_view text, const std::string& origin,
                         const OpenShard& open_shard);

std::string encode_shard_index(const ShardIndex& index, const Manifest& manifest);
ShardIndex decode_shard_index(std::string_view text, const std::string& origin,
                              const Manifest& manifest, int number);

// Runs `read`, and reports what it rejects as damage.
template <class Read>
auto as_damage(const std::string& origin, const Read& read) {
  try {
    return reading_json(origin, read);
  } catch (const DeniedError&) {
    throw;
  } catch (const InputError& error) {
    throw DamagedCheckpoint(error.what());
  }
}

}  // namespace grappe
