// Decoding, character categories and case mapping come from utf8proc.

#include "data/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <unordered_set>

#include "base/text.h"
#include "data/jinja/value.h"

namespace grappe::jinja {
namespace {

utf8proc_category_t category_of(char32_t character) {
  return utf8proc_category(static_cast<int32_t>(character));
}

char32_t take_last_character(std::string_view& text) {
  size_t start = text.size() - 1;
  while (start > 0 && text.size() - start < 4 && continues_character(text[start])) --start;
  std::string_view last = text.substr(start);
  text = text.substr(0, start);
  return take_character(last);
}

void append_mapped(std::string& text, char32_t character, int32_t (*map)(int32_t)) {
  append_character(text, static_cast<char32_t>(map(static_cast<int32_t>(character))));
}

void add_part(std::vector<std::string_view>& parts, std::string_view part) {
  check_size(parts.size() * sizeof(Value));
  parts.push_back(part);
}

std::vector<std::string_view> split_at_spaces(std::string_view text, int64_t max_count) {
  std::vector<std::string_view> words;
  for (text = strip(text, Side::left); !text.empty(); text = strip(text, Side::left)) {
    size_t size = std::ssize(words) == max_count ? text.size() : 0;
    for (std::string_view rest = text.substr(size); !rest.empty();) {
      if (is_space(take_character(rest))) break;
      size = text.size() - rest.size();
    }
    add_part(words, text.substr(0, size));
    text.remove_prefix(size);
  }
  return words;
}

}  // namespace

char32_t take_character(std::string_view& text) {
  int32_t character = 0;
  const auto size =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &character);
  text.remove_prefix(size > 0 ? static_cast<size_t>(size) : 1);
  return size > 0 ? static_cast<char32_t>(character) : U'\ufffd';
}

void append_character(std::string& text, char32_t character) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<int32_t>(character), bytes.data());
  text.append(bytes.begin(), bytes.begin() + size);
}

int64_t count_characters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, continues_character);
}

std::vector<std::string_view> characters_of(std::string_view text) {
  std::vector<std::string_view> characters;
  while (!text.empty()) {
    const std::string_view before = text;
    take_character(text);
    characters.push_back(before.substr(0, before.size() - text.size()));
  }
  return characters;
}

bool is_space(char32_t character) {
  if (character < 0x80) {
    return (character >= '\t' && character <= '\r') || (character >= 0x1c && character <= ' ');
  }
  const auto category = category_of(character);
  return character == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_printable(char32_t character) {
  const auto category = category_of(character);
  return character == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

bool is_letter(char32_t character) {
  const auto category = category_of(character);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
}

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  if (from > text.size() || part.size() > text.size() - from) return std::string_view::npos;
  if (part.empty()) return from;
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  if (found == nullptr) return std::string_view::npos;
  return static_cast<size_t>(static_cast<const char*>(found) - text.data());
}

std::string_view strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters) {
  std::unordered_set<char32_t> chosen;
  for (std::string_view rest = characters.value_or(""); !rest.empty();) {
    chosen.insert(take_character(rest));
  }
  const auto strip_by = [&](char32_t (*take)(std::string_view&)) {
    for (std::string_view rest = text; !rest.empty(); text = rest) {
      const char32_t character = take(rest);
      if (characters ? !chosen.contains(character) : !is_space(character)) break;
    }
  };
  if (side != Side::right) strip_by(take_character);
  if (side != Side::left) strip_by(take_last_character);
  return text;
}

std::vector<std::string_view> split(std::string_view text,
                                    std::optional<std::string_view> separator, int64_t max_count) {
  if (!separator) return split_at_spaces(text, max_count);
  if (separator->empty()) raise("a string cannot be split at an empty separator");
  std::vector<std::string_view> parts;
  while (std::ssize(parts) != max_count) {
    const size_t end = find_text(text, *separator);
    if (end == std::string_view::npos) break;
    add_part(parts, text.substr(0, end));
    text.remove_prefix(end + separator->size());
  }
  parts.push_back(text);
  return parts;
}

std::vector<std::string_view> split_lines(std::string_view text) {
  constexpr std::u32string_view kLineEnds = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  std::vector<std::string_view> lines;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t size = text.size() - rest.size();
    const char32_t character = take_character(rest);
    if (kLineEnds.find(character) == std::u32string_view::npos) continue;
    if (character == '\r' && rest.starts_with('\n')) rest.remove_prefix(1);
    add_part(lines, text.substr(0, size));
    text = rest;
  }
  if (!text.empty()) lines.push_back(text);
  return lines;
}

std::string replace(std::string_view text, std::string_view from, std::string_view to,
                    int64_t max_count) {
  std::string result;
  for (int64_t count = 0; count != max_count; ++count) {
    const size_t end = find_text(text, from);
    if (end == std::string_view::npos) break;
    result.append(text.substr(0, end)).append(to);
    check_size(result.size());
    text.remove_prefix(end + from.size());
    if (!from.empty()) continue;
    if (text.empty()) break;
    append_character(result, take_character(text));
  }
  return result.append(text);
}

std::string upper(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const char32_t character = take_character(text);
    if (character == U'ß') {
      result += "SS";
    } else {
      append_mapped(result, character, utf8proc_toupper);
    }
  }
  return result;
}

std::string lower(std::string_view text) {
  std::string result;
  while (!text.empty()) append_mapped(result, take_character(text), utf8proc_tolower);
  return result;
}

std::string capitalize(std::string_view text) {
  return title(text, [](char32_t) { return false; });
}

std::string title(std::string_view text, bool (*ends_word)(char32_t)) {
  std::string result;
  for (bool begins_word = true; !text.empty();) {
    const char32_t character = take_character(text);
    append_mapped(result, character, begins_word ? utf8proc_totitle : utf8proc_tolower);
    begins_word = ends_word(character);
  }
  return result;
}

std::string escape_html(std::string_view text) {
  constexpr std::string_view kSpecial = "&<>'\"";
  constexpr std::array kEntities{"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  std::string result;
  for (const char byte : text) {
    if (const size_t index = kSpecial.find(byte); index != std::string_view::npos) {
      result += kEntities.at(index);
    } else {
      result += byte;
    }
  }
  return result;
}

}  // namespace grappe::jinja
