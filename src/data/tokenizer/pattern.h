// Matches the regular expression by which a pre-tokenizer splits text.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;

namespace grappe {

// Each thread needs its own copy.
class Pattern {
 public:
  Pattern(std::string_view text, bool is_literal, std::string_view origin);
  Pattern(const Pattern& other);
  Pattern& operator=(const Pattern&) = delete;
  ~Pattern();

  // Returns the next non-empty match. The text must be valid UTF-8.
  std::optional<std::string_view> find(std::string_view text, size_t from);

 private:
  struct Free {
    void operator()(pcre2_real_match_data_8* match) const;
  };

  std::shared_ptr<pcre2_real_code_8> code_;
  bool is_jit_compiled_ = false;
  std::unique_ptr<pcre2_real_match_data_8, Free> match_;
};

}  // namespace grappe
