// Finds the "added_tokens" of a tokenizer.json in a text.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

namespace grappe {

// Tokens that are matched whole, before any splitting: leftmost first, then longest.
class AddedTokens {
 public:
  struct Token {
    std::string text;
    int32_t id;
    bool strips_left;  // the match includes the white space on that side
    bool strips_right;
    bool is_single_word;  // matches only if no letter or digit is adjacent
  };
  struct Match {
    size_t begin;
    size_t end;
    int32_t id;
  };

  void add(Token token);
  std::optional<Match> find(std::string_view text, size_t from) const;

 private:
  std::array<std::vector<Token>, 256> by_first_byte_;
};

}  // namespace grappe
