// The mapping is GPT-2's bytes_to_unicode table, built at compile time.

#include "data/tokenizer/byte_level.h"

#include <array>

#include "base/json.h"

namespace grappe {
namespace {

// Printable Latin-1 bytes stand for themselves; the other 68 take U+0100 onwards.
constexpr std::array<int, 256> kCharacterOf = [] {
  std::array<int, 256> characters{};
  int next = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    characters[byte] = printable ? byte : next++;
  }
  return characters;
}();

constexpr std::array<int, 256 + 68> kByteOf = [] {
  std::array<int, 256 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kCharacterOf[byte]] = byte;
  return bytes;
}();

}  // namespace

std::string byte_to_unicode(unsigned char byte) {
  const int character = kCharacterOf[byte];
  if (character < 0x80) return {static_cast<char>(character)};
  return {static_cast<char>(0xc0 | character >> 6), static_cast<char>(0x80 | (character & 0x3f))};
}

std::optional<std::string> unicode_to_bytes(std::string_view token) {
  std::string bytes;
  for (size_t i = 0; i < token.size(); ++i) {
    size_t character = static_cast<unsigned char>(token[i]);
    if (character >= 0x80) {
      if (character >> 5 != 0b110) return std::nullopt;
      ++i;
      if (i == token.size()) return std::nullopt;
      character = (character & 0x1f) << 6 | (token[i] & 0x3f);
    }
    if (character >= kByteOf.size() || kByteOf[character] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOf[character]);
  }
  return bytes;
}

std::string byte_tokenizer_json() {
  Json vocabulary = {{kByteEndToken, 256}};
  for (int byte = 0; byte < 256; ++byte) vocabulary[byte_to_unicode(byte)] = byte;
  const Json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", false},
                           {"trim_offsets", false},
                           {"use_regex", false}};
  const Json end_token = {{"id", 256},          {"content", kByteEndToken}, {"special", true},
                          {"lstrip", false},    {"rstrip", false},          {"single_word", false},
                          {"normalized", false}};
  const Json tokenizer = {
      {"version", "1.0"},
      {"added_tokens", Json::array({end_token})},
      {"normalizer", nullptr},
      {"pre_tokenizer", byte_level},
      {"post_processor", nullptr},
      {"decoder", byte_level},
      {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}}}};
  return tokenizer.dump(1) + "\n";
}

}  // namespace grappe
