// Each header is checked against the file's size before any id is read.

#include "data/read/id_array.h"

#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace grappe {
namespace {

static_assert(std::endian::native == std::endian::little, "the file formats are little-endian");

constexpr size_t kIndexHeaderBytes = 34;
constexpr std::array kWidthOfType = {0, 1, 1, 2, 4, 8, 0, 0, 2};  // 6 and 7 are floats

template <class T>
void widen(const char* from, std::span<int64_t> out) {
  for (int64_t& value : out) {
    T stored;
    std::memcpy(&stored, from, sizeof stored);
    from += sizeof stored;
    value = stored;  // NOLINT(bugprone-signed-char-misuse): these are numbers
  }
}

// Returns 0 beyond the end.
template <class T>
T number_at(const Readable& file, size_t at) {
  T value{};
  if (std::cmp_less_equal(at + sizeof value, file.size()))
    file.read_at(static_cast<int64_t>(at), std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

}  // namespace

void IdArray::read(int64_t first, std::span<int64_t> out) const {
  const char* from = bytes_.data() + first * width_;
  switch (width_) {
    case 1: return is_signed_ ? widen<int8_t>(from, out) : widen<uint8_t>(from, out);
    case 2: return is_signed_ ? widen<int16_t>(from, out) : widen<uint16_t>(from, out);
    case 4: return is_signed_ ? widen<int32_t>(from, out) : widen<uint32_t>(from, out);
    default: return widen<int64_t>(from, out);
  }
}

IdLayout llmc_ids(const Readable& file) {
  const std::string origin = file.name();
  constexpr int64_t kHeaderBytes = 1024;  // 32-bit words: a magic number, a version, the count
  const auto magic = number_at<int32_t>(file, 0);
  const auto version = number_at<int32_t>(file, 4);
  int width = 0;
  if (magic == 20240520 && version == 1) {
    width = 2;
  } else if (magic == 20240801 && version == 7) {
    width = 4;
  } else {
    reject(
        "{} is no llm.c shard, and has no Megatron .idx beside it. For bare ids, run "
        "numpy.save(\"ids.npy\", numpy.fromfile(FILE, numpy.uint16)) with their type",
        origin);
  }
  const int64_t count = number_at<uint32_t>(file, 8);
  if (file.size() != kHeaderBytes + count * width) {
    reject("{} is truncated or damaged: it has {} bytes, and its {} ids need {}", origin,
           file.size(), count, kHeaderBytes + count * width);
  }
  return {kHeaderBytes, count, width, false};
}

// The index holds a magic string, a version, a type code and two counts; then each sequence's
// length, each sequence's offset, and each document's first sequence. Sequences are contiguous.
IdLayout megatron_ids(const Readable& file, const Readable& index) {
  const std::string origin = file.name();
  const auto index_bytes = static_cast<size_t>(index.size());
  if (index_bytes < kIndexHeaderBytes ||
      index.read_text_at(0, 9) != std::string_view("MMIDIDX\0\0", 9) ||
      number_at<uint64_t>(index, 9) != 1)
    reject("the .idx of {} is not a Megatron index of version 1", origin);
  const auto type = number_at<uint8_t>(index, 17);
  const int width = type < kWidthOfType.size() ? kWidthOfType.at(type) : 0;
  if (width == 0) reject("{} has the type code {}, and token ids must be integers", origin, type);
  const auto count = number_at<uint64_t>(index, 18);
  if (count > (index_bytes - kIndexHeaderBytes) / 12) reject("the .idx of {} is truncated", origin);
  uint64_t end = 0;
  if (count > 0) {
    const auto last_offset = number_at<uint64_t>(index, kIndexHeaderBytes + 12 * count - 8);
    const uint64_t last_length = number_at<uint32_t>(index, kIndexHeaderBytes + 4 * count - 4);
    end = last_offset + last_length * width;
  }
  if (std::cmp_not_equal(end, file.size())) {
    reject("{} is truncated, or its .idx is another file's: it has {} bytes, and the index says {}",
           origin, file.size(), end);
  }
  const bool is_signed = type != 1 && type != 8;
  return {0, file.size() / width, width, is_signed};
}

std::vector<int64_t> megatron_document_starts(const Readable& index, Range ids) {
  const int width = kWidthOfType.at(number_at<uint8_t>(index, 17));
  const auto sequences = number_at<uint64_t>(index, 18);
  const size_t offsets = kIndexHeaderBytes + 4 * sequences;
  const size_t first_sequences = offsets + 8 * sequences;
  const size_t documents = std::min(number_at<uint64_t>(index, 26),
                                    (static_cast<size_t>(index.size()) - first_sequences) / 8);
  const auto start_of = [&](size_t document) {
    const auto sequence = number_at<uint64_t>(index, first_sequences + 8 * document);
    return sequence < sequences ? number_at<int64_t>(index, offsets + 8 * sequence) / width
                                : INT64_MAX;
  };
  size_t low = 0;
  for (size_t high = documents; low < high;) {
    const size_t middle = low + (high - low) / 2;
    if (start_of(middle) < ids.begin) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  std::vector<int64_t> starts;
  for (; low < documents && ids.contains(start_of(low)); ++low) starts.push_back(start_of(low));
  return starts;
}

}  // namespace grappe
