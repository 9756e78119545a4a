// Detects UTF-16 and UTF-32 text, and converts text in other encodings to UTF-8.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace grappe {

// Returns iconv's name of the encoding if a file's first bytes are UTF-16 or UTF-32, or else null.
const char* wide_encoding(std::string_view front);

class Utf8Converter {
 public:
  explicit Utf8Converter(const char* encoding);

  // Advances `in` and `out` past the bytes used. Returns false if the input is invalid.
  bool convert(std::string_view& in, std::span<char>& out);
  // Flushes the converter. Some encodings buffer a letter until they know that no accent follows.
  void finish(std::span<char>& out);

 private:
  std::unique_ptr<void, int (*)(void*)> converter_;
};

// Converts a whole text, which wide_encoding() must recognise.
std::string to_utf8(std::string_view text, std::string_view origin);

}  // namespace grappe
