#pragma once

#include <compare>
#include <cstdint>

namespace grappe {

// The whole state after one step, in parts that lie in the memory of several machines. Sets order
// from old to new, and at one step a snapshot comes before parked state.
struct SnapshotId {
  int64_t generation = 0;
  int64_t step = 0;
  bool is_just_in_time =
      false;  // by workers as they ended, rather than a snapshot taken on the way
  int parts = 0;
  bool is_verified = false;  // an audit passed at this step

  auto operator<=>(const SnapshotId&) const = default;
};

struct SnapshotPartId {
  SnapshotId set;
  int part = 0;

  auto operator<=>(const SnapshotPartId&) const = default;
};

}  // namespace grappe
