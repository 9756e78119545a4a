// A checkpoint's manifest, which commits it. docs/run-directory.md describes the format.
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
// The index of a 70B model that is sharded over 8,192 workers takes a tenth of this.
constexpr int64_t kMaxManifestBytes = int64_t{4} << 30;

// All that a reader needs to find and to verify any slice of one shard file.
struct ShardIndex {
  std::string file{};
  int64_t bytes = 0;
  int64_t chunk_bytes = 0;
  std::vector<std::string> chunk_hashes{};
  std::vector<ShardSlice> slices{};
};

struct Manifest {
  int64_t step = 0;
  RunSpec run{};
  std::vector<ShardIndex> shards{};
};

// Thrown when a checkpoint's files differ from what was written.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

std::string encode_manifest(const Manifest& manifest);

// Opens one of the checkpoint's files by its name.
using OpenShard = std::function<std::shared_ptr<const Readable>(const std::string& file)>;

// Decodes any supported format version. If `open_shard` is empty, a manifest of an older format
// comes back without slices. `origin` names the text in errors.
Manifest decode_manifest(std::string_view text, const std::string& origin,
                         const OpenShard& open_shard);

// The form in which a rank sends its index to the rank that commits.
std::string encode_shard_index(const ShardIndex& index);
ShardIndex decode_shard_index(const std::string& text);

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
