// The header is a Python dictionary, of which only "descr" and "shape" are read.

#include "data/read/npy.h"

#include <cstring>

#include "base/error.h"
#include "base/text.h"

namespace grappe {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// Returns the text between `open` and `close` after a key of the header's Python dictionary.
std::string_view header_field(std::string_view header, std::string_view key, char open,
                              char close) {
  const size_t colon = header.find(':', header.find(key));
  const size_t begin = header.find(open, colon);
  if (begin == std::string_view::npos) return {};
  const size_t end = header.find(close, begin + 1);
  return end == std::string_view::npos ? std::string_view()
                                       : header.substr(begin + 1, end - begin - 1);
}

}  // namespace

IdLayout npy_ids(const Readable& file) {
  const std::string origin = file.name();
  const std::string start = file.size() < 12 ? "" : file.read_text_at(0, 12);
  if (!start.starts_with(kMagic)) {
    reject("{} is not a NumPy file. Write it with numpy.save", origin);
  }
  const int64_t length_bytes = start[6] == 1 ? 2 : 4;
  uint32_t header_bytes = 0;
  std::memcpy(&header_bytes, start.data() + 8, length_bytes);
  const int64_t data_begin = 8 + length_bytes + header_bytes;
  if (header_bytes > kMaxNpyHeaderBytes || data_begin > file.size()) {
    reject("{} is truncated or damaged: its header claims {} bytes", origin, header_bytes);
  }
  const std::string header = file.read_text_at(8 + length_bytes, header_bytes);

  const std::string_view type = header_field(header, "descr", '\'', '\'');
  const auto one_of = [&](size_t at, std::string_view allowed) {
    return allowed.find(type[at]) != std::string_view::npos;
  };
  if (type.size() != 3 || !one_of(0, "<|") || !one_of(1, "iu") || !one_of(2, "1248")) {
    reject(
        "{} holds values of type '{:.20}', and token ids must be little-endian integers. "
        "Save array.astype('<i4')",
        origin, type);
  }
  const int width = type[2] - '0';

  const std::string_view shape = header_field(header, "shape", '(', ')');
  const auto size =
      shape.ends_with(',') ? parse_integer(shape.substr(0, shape.size() - 1)) : std::nullopt;
  if (!size || *size < 0) {
    reject("{} has the shape ({:.40}), and must be flat. Save array.reshape(-1)", origin, shape);
  }
  const int64_t present = (file.size() - data_begin) / width;
  if (present < *size) reject("{} is truncated: it has {} of its {} ids", origin, present, *size);
  return {data_begin, *size, width, type[1] == 'i'};
}

NpyWriter::NpyWriter(Append out, int64_t count, int64_t id_limit)
    : out_(std::move(out)), is_uint16_(id_limit <= 65536) {
  const std::string dictionary =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({},), }}",
                  is_uint16_ ? "<u2" : "<i4", count);
  const std::string header = fmt::format("{}\1{}\x76{}{:117}\n", kMagic, '\0', '\0', dictionary);
  out_(std::as_bytes(std::span(header)));
}

void NpyWriter::append(std::span<const int32_t> ids) const {
  if (!is_uint16_) return out_(std::as_bytes(ids));
  const std::vector<uint16_t> narrow(ids.begin(), ids.end());
  out_(std::as_bytes(std::span(narrow)));
}

}  // namespace grappe
