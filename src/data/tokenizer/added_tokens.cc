// Tokens are grouped by their first byte, and each group is sorted longest first.

#include "data/tokenizer/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>

#include "base/text.h"

namespace grappe {
namespace {

// Returns -1 at the end.
utf8proc_int32_t character_at(std::string_view text, size_t at) {
  utf8proc_int32_t character = -1;
  utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()) + at,
                   static_cast<utf8proc_ssize_t>(text.size() - at), &character);
  return character;
}

size_t character_before(std::string_view text, size_t at) {
  do {
    --at;
  } while (at > 0 && continues_character(text[at]));
  return at;
}

bool is_whitespace(utf8proc_int32_t character) {
  const utf8proc_category_t kind = utf8proc_category(character);
  return (character >= '\t' && character <= '\r') || character == 0x85 ||
         (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP);
}

bool is_word_character(utf8proc_int32_t character) {
  const utf8proc_category_t kind = utf8proc_category(character);
  return (kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_NL) ||
         kind == UTF8PROC_CATEGORY_PC || character == 0x200c || character == 0x200d;
}

}  // namespace

void AddedTokens::add(Token token) {
  if (token.text.empty()) return;
  auto& tokens = by_first_byte_[static_cast<unsigned char>(token.text.front())];
  const auto shorter = std::ranges::find_if(
      tokens, [&](const Token& other) { return other.text.size() < token.text.size(); });
  tokens.insert(shorter, std::move(token));
}

std::optional<AddedTokens::Match> AddedTokens::find(std::string_view text, size_t from) const {
  for (size_t at = from; at < text.size(); ++at) {
    const std::vector<Token>& tokens = by_first_byte_[static_cast<unsigned char>(text[at])];
    if (tokens.empty()) continue;
    const auto token = std::ranges::find_if(
        tokens, [&](const Token& each) { return text.substr(at).starts_with(each.text); });
    if (token == tokens.end()) continue;
    Match match{.begin = at, .end = at + token->text.size(), .id = token->id};
    const auto before = [&] { return character_at(text, character_before(text, match.begin)); };
    if (token->is_single_word && ((at > 0 && is_word_character(before())) ||
                                  is_word_character(character_at(text, match.end)))) {
      at = match.end - 1;
      continue;
    }
    while (token->strips_left && match.begin > from && is_whitespace(before()))
      match.begin = character_before(text, match.begin);
    while (token->strips_right && is_whitespace(character_at(text, match.end)))
      match.end += character_size(text[match.end]);
    return match;
  }
  return std::nullopt;
}

}  // namespace grappe
