// Appends values in the host's byte order, and each string or list after its 64-bit length.
#include "interop/export/gguf_header.h"

namespace grappe {
namespace {

template <class T>
void put_field(std::string& out, const T& value) {
  if constexpr (std::is_convertible_v<T, std::string_view>) {
    put_field(out, uint64_t{value.size()});
    out += value;
  } else {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
}

template <class... Parts>
void put_fields(std::string& out, const Parts&... parts) {
  (put_field(out, parts), ...);
}

}  // namespace

template <class... Parts>
void GgufHeader::add_value(std::string_view key, Type type, const Parts&... parts) {
  put_fields(values_, key, type, parts...);
  ++value_count_;
}

template <class T>
void GgufHeader::add_values(std::string_view key, Type type, const std::vector<T>& values) {
  add_value(key, Type::list, type, uint64_t{values.size()});
  for (const T& value : values) put_field(values_, value);
}

void GgufHeader::add_text(std::string_view key, std::string_view value) {
  add_value(key, Type::text, value);
}

void GgufHeader::add_count(std::string_view key, int64_t value) {
  add_value(key, Type::u32, static_cast<uint32_t>(value));
}

void GgufHeader::add_number(std::string_view key, double value) {
  add_value(key, Type::f32, static_cast<float>(value));
}

void GgufHeader::add_flag(std::string_view key, bool value) { add_value(key, Type::flag, value); }

void GgufHeader::add_list(std::string_view key, const std::vector<std::string>& values) {
  add_values(key, Type::text, values);
}

void GgufHeader::add_list(std::string_view key, const std::vector<int32_t>& values) {
  add_values(key, Type::i32, values);
}

void GgufHeader::add_list(std::string_view key, const std::vector<float>& values) {
  add_values(key, Type::f32, values);
}

// Dimensions are listed from the innermost.
void GgufHeader::add_tensor(const std::string& name, const std::vector<int64_t>& shape,
                            DType type) {
  constexpr uint32_t kF32 = 0;
  constexpr uint32_t kBf16 = 30;
  put_fields(tensors_, name, static_cast<uint32_t>(shape.size()));
  int64_t bytes = size_of(type);
  for (size_t i = shape.size(); i-- > 0;) {  // the innermost first
    put_field(tensors_, shape[i]);
    bytes *= shape[i];
  }
  put_fields(tensors_, type == DType::bf16 ? kBf16 : kF32, data_bytes_);
  data_bytes_ += round_up(bytes, kAlignment);
  ++tensor_count_;
}

std::string GgufHeader::bytes() const {
  std::string out = "GGUF";
  put_fields(out, uint32_t{3}, tensor_count_, value_count_);
  out += values_ + tensors_;
  out.resize(round_up(std::ssize(out), kAlignment));
  return out;
}

}  // namespace grappe
