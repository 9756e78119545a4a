// Applies the "normalizer" of a tokenizer.json: Unicode normal forms, Prepend and Replace.
#pragma once

#include <string>
#include <vector>

#include "base/json.h"

namespace grappe {

class Normalizer {
 public:
  Normalizer(const Json& description, std::string_view origin);

  // The result views either `text` or `storage`. A continuation of an earlier text gets no prefix.
  std::string_view apply(std::string_view text, bool is_continuation, std::string& storage) const;

 private:
  struct Step {
    int unicode_form = 0;  // utf8proc's options
    std::string prefix{};
    std::string from{};
    std::string to{};
  };

  void add_steps(const Json& description, std::string_view origin);

  std::vector<Step> steps_;
};

}  // namespace grappe
