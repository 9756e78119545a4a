// Cuts a template into text and the words of its tags, with trim_blocks and lstrip_blocks on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace grappe::jinja {

struct Lexeme {
  enum class Kind { text, begin_print, begin_block, end_tag, name, string, number, symbol, end };

  Kind kind = Kind::end;
  std::string text;  // a string's is unescaped
  int line = 0;
};

// The last one is always Kind::end.
std::vector<Lexeme> split_template(std::string_view source);

}  // namespace grappe::jinja
