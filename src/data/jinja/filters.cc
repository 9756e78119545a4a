// Implements Jinja's filters for strings and numbers, and `tojson` as transformers defines it.

#include <cmath>

#include "base/text.h"
#include "data/jinja/builtins.h"
#include "data/jinja/operators.h"
#include "data/jinja/printing.h"
#include "data/jinja/strings.h"

namespace grappe::jinja {
namespace {

std::string indentation(const Value& width) {
  return std::string((width.is<String>() ? width : calculate("*", literal(" "), width)).text());
}

JsonStyle json_style(const Arguments& arguments) {
  JsonStyle style{.ensure_ascii = arguments.get(0, "ensure_ascii").is_true(),
                  .sort_keys = arguments.get(3, "sort_keys").is_true()};
  if (const Value indent = arguments.get(1, "indent"); !indent.is<None>()) {
    style.indent = indentation(indent);
    style.item_separator = ",";
  }
  if (const Value separators = arguments.get(2, "separators"); !separators.is<None>()) {
    style.item_separator = item_of(separators, int64_t{0}).text();
    style.key_separator = item_of(separators, int64_t{1}).text();
  }
  return style;
}

std::string indented(std::string_view text, const Arguments& arguments) {
  const std::string indent = indentation(arguments.get(0, "width", int64_t{4}));
  const bool indents_blank_lines = arguments.get(2, "blank").is_true();
  const std::string whole = std::string(text) + "\n";
  std::string result = arguments.get(1, "first").is_true() ? indent : "";
  bool is_first = true;
  for (const std::string_view line : split_lines(whole)) {
    if (!is_first) {
      result += '\n';
      if (indents_blank_lines || !line.empty()) result += indent;
    }
    is_first = false;
    result += line;
    check_size(result.size());
  }
  return result;
}

Value converted(const Value& subject, bool to_integer, Value fallback) {
  if (subject.is<Undefined>()) raise_type_error(subject, "is no number");
  std::optional<double> real;
  if (subject.is<String>()) {
    const std::string_view text = strip(subject.text());
    if (const auto integer = parse_integer(text); integer && to_integer) return *integer;
    real = parse_number(text);
  } else if (subject.is_number()) {
    if (to_integer && !subject.is<double>()) return subject.integer();
    real = subject.number();
  }
  if (!real || (to_integer && !(std::abs(*real) < 0x1p63))) return fallback;
  return to_integer ? Value(static_cast<int64_t>(*real)) : Value(*real);
}

Value rounded(const Value& subject, const Arguments& arguments) {
  const double scale = std::pow(10.0, arguments.get(0, "precision", int64_t{0}).number());
  const std::string_view method = arguments.optional_text(1, "method").value_or("common");
  if (method == "common" && subject.is<int64_t>() && scale >= 1) return subject;
  const double scaled = subject.number() * scale;
  if (method == "common") return std::nearbyint(scaled) / scale;
  return (method == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale;
}

bool ends_title_word(char32_t character) {
  return is_space(character) || std::u32string_view(U"-({[<").find(character) != std::string::npos;
}

std::optional<Value> apply_text_filter(std::string_view name, const Value& subject,
                                       const Arguments& arguments) {
  if (name == "trim") return call_method(to_string(subject), "strip", arguments);
  if (name == "string") return to_string(subject);
  if (name == "tojson") return to_json(subject, json_style(arguments));
  if (name == "upper" || name == "lower" || name == "capitalize") {
    return call_method(to_string(subject), name, {});
  }
  if (name == "title") return title(to_string(subject).text, ends_title_word);
  if (name == "replace") {
    const Value count = arguments.get(2, "count");
    return replace(to_string(subject).text, to_string(arguments.get(0, "old")).text,
                   to_string(arguments.get(1, "new")).text,
                   count.is<None>() ? -1 : count.integer());
  }
  if (name == "safe") return markup(std::string(to_string(subject).text));
  if (name == "e" || name == "escape") {
    const String string = to_string(subject);
    return string.is_markup ? Value(string) : markup(escape_html(string.text));
  }
  if (name == "indent") return indented(subject.text(), arguments);
  if (name == "format") return percent_format(to_string(subject).text, arguments.positional);
  return {};
}

}  // namespace

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments,
                   Budget& budget) {
  if (name == "length" || name == "count") {
    if (subject.is<String>()) budget.spend_on(subject);
    return subject.length();
  }
  if (name == "default" || name == "d") {
    const bool is_replaced =
        subject.is<Undefined>() || (arguments.get(1, "boolean").is_true() && !subject.is_true());
    return is_replaced ? arguments.get(0, "default_value", literal("")) : subject;
  }
  budget.spend_on(subject);
  auto result = apply_text_filter(name, subject, arguments);
  if (!result) result = apply_sequence_filter(name, subject, arguments, budget);
  if (result) {
    budget.spend_on(*result);
    return *std::move(result);
  }
  if (name == "int") return converted(subject, true, arguments.get(0, "default", int64_t{0}));
  if (name == "float") return converted(subject, false, arguments.get(0, "default", 0.0));
  if (name == "abs") return calculate("*", subject, int64_t{subject.number() < 0 ? -1 : 1});
  if (name == "round") return rounded(subject, arguments);
  raise("there is no filter named '{}'", name);
}

}  // namespace grappe::jinja
