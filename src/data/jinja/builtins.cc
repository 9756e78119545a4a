// Holds what filters, tests and methods share: the step budget, argument lookup and % formatting.

#include "data/jinja/builtins.h"

#include "data/jinja/printing.h"

namespace grappe::jinja {

void Budget::spend_on(const Value& value) {
  if (const auto* string = value.get<String>()) {
    spend(string->text.size() / kBytesPerStep);
  } else if (value.list() != nullptr) {
    spend(value.list()->items.size());
  } else if (value.dict() != nullptr) {
    spend(value.dict()->members.size());
  } else if (const auto* space = value.get<Namespace>()) {
    spend(space->members->size());
  }
}

Value Arguments::get(size_t index, std::string_view name, const Value& fallback) const {
  if (index < positional.size()) return positional[index];
  const Value* found = find_member(keywords, literal(name));
  return found != nullptr ? *found : fallback;
}

std::optional<std::string_view> Arguments::optional_text(size_t index,
                                                         std::string_view name) const {
  const Value value = get(index, name);
  return value.is<None>() ? std::nullopt : std::optional(value.text());
}

Value markup(std::string text) {
  String string = to_string(std::move(text));
  string.is_markup = true;
  return string;
}

std::string percent_format(std::string_view format, std::span<const Value> values) {
  std::string text;
  for (size_t mark = format.find('%'); mark != std::string_view::npos; mark = format.find('%')) {
    text += format.substr(0, mark);
    const std::string_view conversion = format.substr(mark, 2);
    format.remove_prefix(mark + conversion.size());
    if (conversion == "%%") {
      text += '%';
      continue;
    }
    if (values.empty()) raise("a format string has too few arguments");
    if (conversion == "%s") {
      append_text(text, values.front());
    } else if (conversion == "%r") {
      append_repr(text, values.front());
    } else if (conversion == "%d") {
      append_text(text, values.front().integer());
    } else {
      raise("of the % formats, only %s, %r and %d are supported");
    }
    values = values.subspan(1);
  }
  if (!values.empty()) raise("a format string has too many arguments");
  return text.append(format);
}

}  // namespace grappe::jinja
