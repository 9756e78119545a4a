// Detects an encoding by its byte order mark or its zero bytes, and converts with iconv.
#include "base/encoding.h"

#include <iconv.h>

#include <cerrno>
#include <cstdint>

#include "base/error.h"

namespace grappe {

const char* wide_encoding(std::string_view front) {
  using namespace std::string_view_literals;
  if (front.starts_with("\xFF\xFE\0\0"sv)) return "UTF-32LE";
  if (front.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32BE";
  // Without a byte order mark, the zero bytes of the first two characters give the byte order.
  const auto is_zero_from = [&](size_t at) {
    return front.size() >= 4 && front[at] == 0 && front[at + 2] == 0 && front[1 - at] != 0;
  };
  if (front.starts_with("\xFF\xFE") || is_zero_from(1)) return "UTF-16LE";
  if (front.starts_with("\xFE\xFF") || is_zero_from(0)) return "UTF-16BE";
  return nullptr;
}

Utf8Converter::Utf8Converter(const char* encoding) : converter_(nullptr, iconv_close) {
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(opened) == -1)
    reject("this system's iconv knows no encoding {}. `iconv --list` shows their names", encoding);
  converter_.reset(opened);
}

bool Utf8Converter::convert(std::string_view& in, std::span<char>& out) {
  char* from = const_cast<char*>(in.data());
  char* to = out.data();
  size_t left = in.size();
  size_t room = out.size();
  const bool is_valid =
      iconv(converter_.get(), &from, &left, &to, &room) != SIZE_MAX || errno != EILSEQ;
  in.remove_prefix(in.size() - left);
  out = out.last(room);
  return is_valid;
}

void Utf8Converter::finish(std::span<char>& out) {
  char* to = out.data();
  size_t room = out.size();
  iconv(converter_.get(), nullptr, nullptr, &to, &room);
  out = out.last(room);
}

std::string to_utf8(std::string_view text, std::string_view origin) {
  const char* encoding = wide_encoding(text);
  std::string converted(2 * text.size(), '\0');
  std::span<char> room = converted;
  if (!Utf8Converter(encoding).convert(text, room) || !text.empty())
    reject("{} begins as {}, and does not go on so. Save it as UTF-8", origin, encoding);
  converted.resize(converted.size() - room.size());
  return converted;
}

}  // namespace grappe
