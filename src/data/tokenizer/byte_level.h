// Converts between bytes and the printable characters that stand for them in a byte-level
// vocabulary, and defines the built-in byte tokenizer.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace grappe {

std::string byte_to_unicode(unsigned char byte);
// Returns the token's bytes, or nullopt if one of its characters does not stand for a byte.
std::optional<std::string> unicode_to_bytes(std::string_view token);

// The tokenizer.json of the byte tokenizer: ids 0 to 255 are the bytes, and 256 ends a text.
std::string byte_tokenizer_json();
constexpr std::string_view kByteEndToken = "<|endoftext|>";

}  // namespace grappe
