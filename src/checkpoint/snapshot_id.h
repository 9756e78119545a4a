// Identifies in-memory snapshots of the training state, and their parts.
#pragma once

#include <compare>
#include <cstdint>

namespace grappe {

// A snapshot is the whole state after one step, in parts that are held in the memory of several
// machines. Ids sort from old to new. At one step, a periodic snapshot precedes a just-in-time one.
struct SnapshotId {
  int64_t generation = 0;
  int64_t step = 0;
  bool is_just_in_time = false;  // taken by workers as they exited, rather than periodically
  int parts = 0;
  bool is_verified = false;  // an audit passed at this step

  auto operator<=>(const SnapshotId&) const = default;

  // Once `newer` is complete. Only a verified snapshot replaces another.
  bool is_replaced_by(const SnapshotId& newer) const {
    return *this < newer && (newer.is_verified || !is_verified);
  }
};

struct SnapshotPartId {
  SnapshotId set;
  int part = 0;

  auto operator<=>(const SnapshotPartId&) const = default;
};

}  // namespace grappe
