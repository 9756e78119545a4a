// Splits a template into literal text and the lexemes of its tags, with trim_blocks and
// lstrip_blocks on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace grappe::jinja {

struct Lexeme {
  enum class Kind { text, begin_print, begin_block, end_tag, name, string, number, symbol, end };

  Kind kind = Kind::end;
  std::string text;  // for a string, with its escapes resolved
  int line = 0;
};

// The last lexeme is always Kind::end.
std::vector<Lexeme> split_template(std::string_view source);

}  // namespace grappe::jinja
