// Declares Jinja's filters and tests, and Python's methods. None of them can access anything but
// its arguments.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "data/jinja/value.h"

namespace grappe::jinja {

constexpr int64_t kMaxSteps = 20'000'000;  // of one rendering
constexpr size_t kBytesPerStep = 50;

// Stops a rendering that takes too long. Data that is read or created counts too, which also bounds
// memory.
class Budget {
 public:
  void spend(size_t steps) {
    steps_ += steps;
    if (steps_ > kMaxSteps) raise("the template was stopped at the limit of {} steps", kMaxSteps);
  }
  void spend_on_all_of(const Value& value) { spend(value.bytes() / kBytesPerStep); }
  // Charges for the value's own length, but not for the contents of its elements.
  void spend_on(const Value& value);

 private:
  size_t steps_ = 0;
};

struct Arguments {
  Items positional{};
  Members keywords{};

  // Returns the positional argument at `index`, or else the keyword argument `name`.
  Value get(size_t index, std::string_view name, const Value& fallback = None{}) const;
  // Returns nullopt for a null or absent argument. The text lives as long as the arguments.
  std::optional<std::string_view> optional_text(size_t index, std::string_view name) const;
};

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments,
                   Budget& budget);
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments,
                Budget& budget);

// Applies a filter that iterates over a sequence. Returns nullopt if `name` is not such a filter.
std::optional<Value> apply_sequence_filter(std::string_view name, const Value& subject,
                                           const Arguments& arguments, Budget& budget);

bool has_method(const Value& object, std::string_view name);
Value call_method(const Value& object, std::string_view name, const Arguments& arguments);

Value markup(std::string text);
std::string percent_format(std::string_view format, std::span<const Value> values);

}  // namespace grappe::jinja
