// A file is an 8-byte header length, a JSON header, and then the tensors' bytes.
#include "checkpoint/safetensors.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/text.h"

namespace grappe {
namespace {

constexpr int64_t kLengthBytes = 8;
constexpr std::array<std::pair<DType, std::string_view>, 5> kTypes = {{{DType::f32, "F32"},
                                                                       {DType::f16, "F16"},
                                                                       {DType::bf16, "BF16"},
                                                                       {DType::e4m3, "F8_E4M3"},
                                                                       {DType::u8, "U8"}}};

// Returns -1 for a negative extent or on overflow.
int64_t bytes_of(const TensorEntry& entry) {
  int64_t bytes = size_of(entry.type);
  for (const int64_t extent : entry.shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) return -1;
  }
  return bytes;
}

int64_t whole_number(const Json& value) {
  return value.is_number_unsigned() ? value.get<int64_t>() : -1;
}

TensorEntry read_entry(const std::string& name, const Json& json, Range data,
                       std::string_view origin) {
  const std::string type_name = json.at("dtype");
  const auto* type =
      std::ranges::find(kTypes, type_name, [](const auto& known) { return known.second; });
  if (type == kTypes.end()) {
    reject(
        "{}: the tensor {} has the type {}. Grappe reads F32, F16 and BF16, and with their scales "
        "F8_E4M3 and MXFP4",
        origin, name, type_name);
  }
  TensorEntry entry{.name = name, .type = type->first, .shape = {}};
  for (const Json& extent : json.at("shape")) entry.shape.push_back(whole_number(extent));
  const Range bytes{whole_number(json.at("data_offsets").at(0)),
                    whole_number(json.at("data_offsets").at(1))};
  if (bytes.begin < 0 || bytes.end < bytes.begin || bytes.size() != bytes_of(entry)) {
    reject("{} is damaged: the offsets of the tensor {} do not fit its shape", origin, name);
  }
  if (bytes.end > data.size()) {
    reject(
        "{} is truncated: it has {} bytes of data, and the tensor {} ends at {}. Download or copy "
        "it again",
        origin, data.size(), name, bytes.end);
  }
  entry.file_offset = data.begin + bytes.begin;
  return entry;
}

std::string header_text(std::span<const TensorEntry> entries, int64_t data_begin) {
  Json json = {{"__metadata__", {{"format", "pt"}}}};
  for (const TensorEntry& entry : entries) {
    const auto* type =
        std::ranges::find(kTypes, entry.type, [](const auto& known) { return known.first; });
    const int64_t begin = entry.file_offset - data_begin;
    json[entry.name] = {{"dtype", type->second},
                        {"shape", entry.shape},
                        {"data_offsets", {begin, begin + bytes_of(entry)}}};
  }
  return to_text(json);
}

std::string with_length(std::string text, int64_t length) {
  text.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

}  // namespace

std::vector<TensorEntry> parse_safetensors_header(std::string_view header, int64_t file_bytes,
                                                  std::string_view origin) {
  const Json json = parse_json(header, fmt::format("the header of {}", origin));
  const Range data{kLengthBytes + std::ssize(header), file_bytes};
  return reading_json(origin, [&] {
    std::vector<TensorEntry> entries;
    for (const auto& [name, value] : json.get_ref<const Json::object_t&>()) {
      if (name != "__metadata__") entries.push_back(read_entry(name, value, data, origin));
    }
    return entries;
  });
}

std::vector<TensorEntry> read_safetensors_header(const Readable& file) {
  const std::string origin = file.name();
  const int64_t size = file.size();
  if (file.read_text_at(0, std::min<int64_t>(size, kLfsPointer.size())) == kLfsPointer) {
    reject("{} is a Git LFS pointer, not the weights. Run `git lfs pull`", origin);
  }
  int64_t length = 0;
  file.read_at(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length < 2 || length > kMaxSafetensorsHeaderBytes || length > size - kLengthBytes) {
    reject(
        "{} is truncated, or no safetensors file: it has {} bytes, and its header claims {}. "
        "Download or copy it again",
        origin, size, static_cast<uint64_t>(length));
  }
  return parse_safetensors_header(file.read_text_at(kLengthBytes, length), size, origin);
}

std::string make_safetensors_header(std::span<const TensorEntry> entries) {
  std::vector placed(entries.begin(), entries.end());
  for (int64_t offset = 0; TensorEntry & entry : placed) {
    entry.file_offset = offset;
    offset += bytes_of(entry);
  }
  const std::string text = header_text(placed, 0);
  return with_length(text, round_up(std::ssize(text), 8));
}

std::optional<std::string> make_safetensors_header(std::span<const TensorEntry> entries,
                                                   int64_t header_bytes) {
  const std::string text = header_text(entries, header_bytes);
  if (kLengthBytes + std::ssize(text) > header_bytes) return std::nullopt;
  return with_length(text, header_bytes - kLengthBytes);
}

}  // namespace grappe
