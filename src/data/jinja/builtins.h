// Jinja's filters and tests, and Python's methods. None of them reaches outside its arguments.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "data/jinja/value.h"

namespace grappe::jinja {

constexpr int64_t kMaxSteps = 20'000'000;  // of one rendering
constexpr size_t kBytesPerStep = 50;

// Stops a rendering that takes too long. Data that is read or made counts too, which bounds memory.
class Budget {
 public:
  void spend(size_t steps) {
    steps_ += steps;
    if (steps_ > kMaxSteps) raise("the template was stopped at the limit of {} steps", kMaxSteps);
  }
  void spend_on_all_of(const Value& value) { spend(value.bytes() / kBytesPerStep); }
  // Without what its elements hold.
  void spend_on(const Value& value);

 private:
  size_t steps_ = 0;
};

struct Arguments {
  Items positional{};
  Members keywords{};

  // The one at that place or of that name.
  Value get(size_t index, std::string_view name, const Value& fallback = None{}) const;
  // Null or absent gives nothing. The text lives as long as the arguments.
  std::optional<std::string_view> optional_text(size_t index, std::string_view name) const;
};

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments,
                   Budget& budget);
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments,
                Budget& budget);

// The filters that go through a sequence. Nothing, if `name` is not one of them.
std::optional<Value> apply_sequence_filter(std::string_view name, const Value& subject,
                                           const Arguments& arguments, Budget& budget);

bool has_method(const Value& object, std::string_view name);
Value call_method(const Value& object, std::string_view name, const Arguments& arguments);

Value markup(std::string text);
std::string percent_format(std::string_view format, std::span<const Value> values);

}  // namespace grappe::jinja
