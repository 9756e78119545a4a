// String helpers: formatting of quantities, parsing of numbers, edit distance and UTF-8.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace grappe {

std::string format_bytes(int64_t bytes);                     // "1.5 GB"
std::string format_count(double count);                      // "135M"
std::string format_duration(double seconds);                 // "2h05m"
std::string count_of(int64_t count, std::string_view noun);  // "1 worker", "2 workers"

std::string join(std::span<const std::string> words, std::string_view separator);
std::string replaced(std::string_view text, std::string_view from, std::string_view to);
std::string to_lower(std::string text);
std::string_view without_byte_order_mark(std::string_view text);

// These parse the whole text as a decimal number, and return nullopt if it is not one.
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_number(std::string_view text);  // it must be finite

// The start of a Git LFS pointer file, which a clone may have in place of a large file.
constexpr std::string_view kLfsPointer = "version https://git-lfs";

size_t edit_distance(std::string_view from, std::string_view to);

// Returns the candidate with the smallest edit distance from `word`.
std::string nearest(std::string_view word, std::span<const std::string> candidates);

constexpr bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }
// The length in bytes of a UTF-8 character, given its first byte.
constexpr size_t character_size(char first) {
  return std::max(1, std::countl_one(static_cast<unsigned char>(first)));
}

// The offset of the first byte that is not part of valid UTF-8.
std::optional<size_t> find_invalid_utf8(std::string_view text);

// Removes the front of `bytes` and returns it as valid UTF-8, with U+FFFD for each invalid byte.
// Unless `is_end`, trailing bytes that could still become a character stay in `bytes`.
std::string take_characters(std::string& bytes, bool is_end);

}  // namespace grappe
