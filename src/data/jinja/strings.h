// Implements Python's string functions on UTF-8 text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace grappe::jinja {

enum class Side { left, right, both };

// Removes and returns the first character of a non-empty text. An invalid byte counts as U+FFFD.
char32_t take_character(std::string_view& text);
void append_character(std::string& text, char32_t character);
int64_t count_characters(std::string_view text);
std::vector<std::string_view> characters_of(std::string_view text);

bool is_space(char32_t character);
bool is_printable(char32_t character);

// Like string_view::find, but in linear time for every input.
size_t find_text(std::string_view text, std::string_view part, size_t from = 0);

// Removes white space, or else the given characters.
std::string_view strip(std::string_view text, Side side = Side::both,
                       std::optional<std::string_view> characters = {});
// Splits at runs of white space, or else at the separator. A negative `max_count` means no limit.
std::vector<std::string_view> split(std::string_view text,
                                    std::optional<std::string_view> separator, int64_t max_count);
std::vector<std::string_view> split_lines(std::string_view text);
std::string replace(std::string_view text, std::string_view from, std::string_view to,
                    int64_t max_count);

std::string upper(std::string_view text);
std::string lower(std::string_view text);
std::string capitalize(std::string_view text);
// A word begins after any character for which `ends_word` holds.
std::string title(std::string_view text, bool (*ends_word)(char32_t));
bool is_letter(char32_t character);
std::string escape_html(std::string_view text);

}  // namespace grappe::jinja
