// Uses PCRE2's JIT, and falls back to its interpreter if the JIT is missing or runs out of stack.

#include "data/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <string>

#include "base/error.h"

namespace grappe {
namespace {

// The patterns are written for Oniguruma, whose \s is Unicode's White_Space. PCRE2's has U+180E
// too.
std::string with_unicode_spaces(std::string_view pattern) {
  std::string out;
  for (size_t i = 0; i < pattern.size(); ++i) {
    out += pattern[i];
    if (pattern[i] != '\\' || i + 1 == pattern.size()) continue;
    ++i;
    if (pattern[i] == 's' || pattern[i] == 'S') {
      out += pattern[i] == 's' ? "p{White_Space}" : "P{White_Space}";
    } else {
      out += pattern[i];
    }
  }
  return out;
}

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

Pattern::Pattern(std::string_view text, bool is_literal, std::string_view origin)
    : match_(pcre2_match_data_create(1, nullptr)) {
  const std::string pattern = is_literal ? std::string(text) : with_unicode_spaces(text);
  const uint32_t options =
      PCRE2_UTF | (is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), options,
                            &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_)
    reject("{}: cannot use the split pattern {:.200}: {}", origin, text, pcre2_message(error));
  is_jit_compiled_ = pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0;
}

Pattern::Pattern(const Pattern& other)
    : code_(other.code_),
      is_jit_compiled_(other.is_jit_compiled_),
      match_(pcre2_match_data_create(1, nullptr)) {}

Pattern::~Pattern() = default;

void Pattern::Free::operator()(pcre2_match_data* match) const { pcre2_match_data_free(match); }

std::optional<std::string_view> Pattern::find(std::string_view text, size_t from) {
  const auto match = [&](auto matcher, uint32_t options) {
    return matcher(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                   options | PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match_.get(), nullptr);
  };
  int result = is_jit_compiled_ ? match(pcre2_jit_match, 0) : PCRE2_ERROR_JIT_BADOPTION;
  if (result == PCRE2_ERROR_JIT_BADOPTION || result == PCRE2_ERROR_JIT_STACKLIMIT)
    result = match(pcre2_match, PCRE2_NO_JIT);
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0)
    reject("the tokenizer's split pattern fails on this text: {}", pcre2_message(result));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match_.get());
  return text.substr(bounds[0], bounds[1] - bounds[0]);
}

}  // namespace grappe
