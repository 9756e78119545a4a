// Seen ranges are kept for each file, so that they survive a change in the order of the files.

#include "data/seen_tokens.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/hash.h"

namespace grappe {
namespace {

// Hashes only the file's size and its two ends, so that a large file is not read in full.
uint64_t identity_of(const TokenStream& stream, Range file) {
  std::vector<int32_t> ids(std::min<int64_t>(file.size(), 4096));
  Hasher hasher;
  hasher.add_field(std::to_string(file.size()));
  for (const int64_t first : {file.begin, file.end - std::ssize(ids)}) {
    stream.read(first, ids);
    hasher.add(std::as_bytes(std::span(ids)));
  }
  return hasher.digest();
}

}  // namespace

void SeenTokenRanges::add(const Dataset::Source& data,
                          const std::function<Sampler::Pick(int64_t)>& draw,
                          const SourceStart& start, int64_t drawn, int64_t epochs,
                          std::span<const RangeSet> before) {
  const std::vector<Dataset::Part>& parts = data.parts;
  const int64_t rest_size = start.rest ? start.rest->size() : 0;
  const bool is_in_rest = drawn < rest_size;
  const int64_t epoch_begin = is_in_rest ? 0 : drawn - (drawn - rest_size) % data.samples->size();
  std::map<const TokenStream*, std::vector<Range>> ranges;
  for (size_t i = 0; i < parts.size(); ++i)
    ranges[parts[i].tokens.stream.get()] = is_in_rest ? before[i].ranges() : std::vector<Range>();
  for (int64_t index = epoch_begin; index < drawn; ++index) {
    const Sampler::Pick pick = draw(index);
    for (const auto& [stream, range] : pick.among->extents(pick.sample))
      ranges[stream].push_back(range);
  }
  for (auto& [stream, own] : ranges) {
    const RangeSet seen(std::move(own));
    for (const Range file : stream->files()) {
      SeenOfFile& of_file = by_file_[identity_of(*stream, file)];
      of_file.epochs = epochs;
      for (const Range range : seen.within(file))
        of_file.ranges.push_back(range.shifted(-file.begin));
    }
  }
}

int64_t SeenTokenRanges::epochs_of(const Dataset::Source& source) const {
  int64_t epochs = INT64_MAX;
  for (const Dataset::Part& part : source.parts) {
    for (const Range file : part.tokens.stream->files()) {
      const auto found = by_file_.find(identity_of(*part.tokens.stream, file));
      epochs = std::min(epochs, found == by_file_.end() ? 0 : found->second.epochs);
    }
  }
  return epochs;
}

std::vector<RangeSet> SeenTokenRanges::positions_in(const Dataset::Source& source) const {
  std::vector<RangeSet> positions;
  for (const Dataset::Part& part : source.parts) {
    std::vector<Range> ranges;
    for (const Range file : part.tokens.stream->files()) {
      const auto found = by_file_.find(identity_of(*part.tokens.stream, file));
      if (found == by_file_.end()) continue;
      for (const Range range : found->second.ranges) ranges.push_back(range.shifted(file.begin));
    }
    positions.emplace_back(std::move(ranges));
  }
  return positions;
}

std::string encode_positions(std::span<const RangeSet> positions) {
  std::string bytes;
  for (int64_t part = 0; part < std::ssize(positions); ++part) {
    for (const Range range : positions[part].ranges()) {
      const auto entry =
          std::bit_cast<std::array<char, 24>>(std::array{part, range.begin, range.end});
      bytes.append(entry.data(), entry.size());
    }
  }
  return bytes;
}

std::vector<RangeSet> decode_positions(std::string_view bytes, size_t parts) {
  const IdArray numbers(bytes, 8, true);
  std::vector<std::vector<Range>> ranges(parts);
  for (int64_t first = 0; first + 3 <= numbers.size(); first += 3) {
    std::array<int64_t, 3> entry{};
    numbers.read(first, entry);
    ranges.at(entry[0]).push_back({entry[1], entry[2]});
  }
  return {std::make_move_iterator(ranges.begin()), std::make_move_iterator(ranges.end())};
}

}  // namespace grappe
