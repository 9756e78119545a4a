// The ranks exchange only the save's id and the sum of their bytes.
#include "runtime/save_together.h"

#include <array>

#include "io/system.h"

namespace grappe {

bool save_together(HostGroup& group, const CheckpointStore& store, const CollectiveSave& save) {
  Manifest manifest = store.begin(save.step, save.run, save.shards, group.broadcast(random_hex(8)));
  const auto all_succeed = [&](const std::function<int64_t()>& own_part) {
    std::array<int64_t, 2> sums{};
    auto& [bytes, failures] = sums;
    try {
      bytes = own_part();
    } catch (const std::exception& error) {
      if (!is_storage_error(error)) throw;
      save.on_storage_error(error);
      ++failures;
    }
    group.sum(sums);
    manifest.bytes += bytes;
    return failures == 0;
  };
  const auto write_own = [&] {
    int64_t bytes = 0;
    for (const int number : save.own)
      bytes += store.write_shard(manifest, number, save.parts_of(number));
    return bytes;
  };
  const auto commit = [&] {
    if (group.rank() == 0) save.commit(manifest);
    return 0;
  };

  if (all_succeed(write_own) && all_succeed(commit)) return true;
  for (const int number : save.own) store.remove_shard(manifest, number);
  return false;
}

}  // namespace grappe
