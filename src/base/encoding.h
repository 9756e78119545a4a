#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace grappe {

// iconv's name for the UTF-16 or UTF-32 that a file begins as, or null.
const char* wide_encoding(std::string_view front);

class Utf8Converter {
 public:
  explicit Utf8Converter(const char* encoding);

  // Moves both past what it has used. False at bytes that are not of the encoding.
  bool convert(std::string_view& in, std::span<char>& out);
  // Some encodings hold a letter back until they know that no accent follows.
  void finish(std::span<char>& out);

 private:
  std::unique_ptr<void, int (*)(void*)> converter_;
};

// Of a whole text that has a wide encoding.
std::string to_utf8(std::string_view text, std::string_view origin);

}  // namespace grappe
