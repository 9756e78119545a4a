// The file holds a safetensors header, each region of the state on a page of its own, and the
// trailer.
#include "train/shared_state.h"

#include <algorithm>

#include "checkpoint/safetensors.h"

namespace grappe {
namespace {

constexpr int64_t kPageBytes = 4096;

struct FileLayout {
  std::string header;
  std::map<Region, int64_t> offsets;
  int64_t bytes = 0;
};

std::optional<FileLayout> lay_out(const RankPlan& plan, int replica, int64_t header_bytes) {
  const RegionSizes sizes = plan.region_sizes();
  FileLayout file{.header = {}, .offsets = {}, .bytes = header_bytes};
  std::vector<TensorEntry> entries;
  for (const StateRegion& state : plan.state.regions()) {
    const int64_t begin = file.bytes;
    file.offsets[state.region] = begin;
    file.bytes += round_up(sizes.at(state.region), kPageBytes);
    if (!state.is_saved()) continue;
    const std::string set =
        tensor_set_name(state.contents.name, state.contents.is_outer ? 0 : replica);
    for (const TensorSlice& slice : plan.state.saved_slices(state, true)) {
      entries.push_back({.name = entry_name(set, slice),
                         .shape = {slice.box.rows.size(), slice.box.columns.size()},
                         .file_offset = begin + slice.offset * size_of(DType::f32)});
    }
  }
  file.bytes += sizeof(SnapshotTrailer);
  std::optional<std::string> header = make_safetensors_header(entries, header_bytes);
  if (!header) return std::nullopt;
  file.header = std::move(*header);
  return file;
}

}  // namespace

std::unique_ptr<SharedState> SharedState::make(const RankPlan& plan, const Layout& layout, int rank,
                                               const DeviceTraits& device,
                                               std::optional<File> earlier, bool has_state) {
  const auto is_narrow = [](const StateRegion& state) {
    return state.is_saved() && state.type != DType::f32;
  };
  if (device.memory_bytes > 0 || std::ranges::any_of(plan.state.regions(), is_narrow))
    return nullptr;

  std::optional<FileLayout> file;
  for (int64_t header_bytes = 4 * kPageBytes; !file; header_bytes *= 2)
    file = lay_out(plan, layout.coordinates(rank).diloco, header_bytes);
  const bool reuses = earlier && earlier->size() == file->bytes;
  std::unique_ptr<SharedState> state(new SharedState(
      reuses ? SharedMemory(std::move(*earlier)) : SharedMemory(file->bytes), reuses && has_state));

  const std::span<std::byte> bytes = state->memory_.bytes();
  for (const auto& [region, offset] : file->offsets) state->regions_[region] = &bytes[offset];
  if (state->has_state_) return state;
  state->trailer().seal(kUnsealed);
  if (reuses) std::ranges::fill(bytes.first(bytes.size() - sizeof(int64_t)), std::byte{});
  std::ranges::copy(std::as_bytes(std::span(file->header)), bytes.begin());
  return state;
}

}  // namespace grappe
