// Implements the methods of Python's strings, dicts and lists that do not modify their object.

#include <algorithm>
#include <array>

#include "base/text.h"
#include "data/jinja/builtins.h"
#include "data/jinja/operators.h"
#include "data/jinja/printing.h"
#include "data/jinja/strings.h"

namespace grappe::jinja {
namespace {

constexpr auto kStringMethods = std::to_array<std::string_view>(
    {"strip",      "lstrip",     "rstrip",       "split",        "rsplit",  "splitlines",
     "startswith", "endswith",   "removeprefix", "removesuffix", "replace", "upper",
     "lower",      "capitalize", "title",        "find",         "rfind",   "index",
     "count",      "join",       "format",       "isdigit",      "isspace"});
constexpr auto kDictMethods =
    std::to_array<std::string_view>({"get", "items", "keys", "values", "copy"});
constexpr auto kListMethods = std::to_array<std::string_view>({"index", "count", "copy"});

Value part_of_string(const String& whole, std::string_view part) {
  return String{.text = part, .owner = whole.owner, .is_markup = whole.is_markup};
}

Value parts_of_string(const String& whole, const std::vector<std::string_view>& parts) {
  Items items;
  for (const std::string_view part : parts) items.push_back(part_of_string(whole, part));
  return items;
}

std::vector<std::string_view> split_from_right(std::string_view text,
                                               std::optional<std::string_view> separator,
                                               int64_t max_splits) {
  if (separator && !separator->empty()) {
    // Splits the reversed text, since separators can overlap: "aaa".rsplit("aa") is ["a", ""].
    const std::string reversed(text.rbegin(), text.rend());
    const std::string reversed_separator(separator->rbegin(), separator->rend());
    std::vector<std::string_view> parts;
    for (const std::string_view part : split(reversed, reversed_separator, max_splits)) {
      const size_t after = part.data() - reversed.data();
      parts.push_back(text.substr(text.size() - after - part.size(), part.size()));
    }
    std::ranges::reverse(parts);
    return parts;
  }
  auto parts = split(text, separator, -1);
  if (max_splits < 0 || max_splits >= std::ssize(parts)) return parts;
  const auto head = parts.end() - max_splits - 1;
  *head = {text.data(), head->data() + head->size()};
  parts.erase(parts.begin(), head);
  return parts;
}

bool has_affix(std::string_view text, const Value& affixes, bool at_start) {
  if (affixes.list() != nullptr && affixes.list()->kind == ListKind::tuple) {
    return std::ranges::any_of(affixes.list()->items, [&](const Value& affix) {
      return has_affix(text, affix, at_start);
    });
  }
  return at_start ? text.starts_with(affixes.text()) : text.ends_with(affixes.text());
}

int64_t position_of(std::string_view text, std::string_view part, bool is_last) {
  size_t offset = find_text(text, part);
  if (offset == std::string_view::npos) return -1;
  if (is_last) {
    offset =
        text.size() - part.size() -
        find_text(std::string(text.rbegin(), text.rend()), std::string(part.rbegin(), part.rend()));
  }
  return count_characters(text.substr(0, offset));
}

// Implements str.format for fields that are empty, a number or a name.
std::string brace_format(std::string_view format, const Arguments& arguments) {
  std::string text;
  size_t next = 0;
  while (!format.empty()) {
    const bool is_escaped_brace = format.starts_with("{{") || format.starts_with("}}");
    if (is_escaped_brace || format[0] != '{') {
      text += format[0];
      format.remove_prefix(is_escaped_brace ? 2 : 1);
      continue;
    }
    const size_t end = format.find('}');
    if (end == std::string_view::npos) raise("a format string has a lone brace");
    const std::string_view field = format.substr(1, end - 1);
    const auto index =
        field.empty() ? next++ : static_cast<size_t>(parse_integer(field).value_or(-1));
    const Value value = arguments.get(index, field, Builtin{});
    if (value.is<Builtin>())
      raise("the format field {{{}}} has no argument, or is not supported", field);
    append_text(text, value);
    format.remove_prefix(end + 1);
  }
  return text;
}

Value call_search_method(std::string_view text, std::string_view name, const Arguments& arguments) {
  const Value first = arguments.get(0, "");
  if (arguments.positional.size() > 1)
    raise("'{}' is supported only without a start and an end", name);
  if (name == "startswith" || name == "endswith")
    return has_affix(text, first, name == "startswith");
  if (name == "count") {
    if (first.text().empty()) return count_characters(text) + 1;
    return int64_t{std::ssize(split(text, first.text(), -1)) - 1};
  }
  const int64_t position = position_of(text, first.text(), name == "rfind");
  if (position < 0 && name == "index") raise("a substring was not found");
  return position;
}

Value call_string_method(const String& string, std::string_view name, const Arguments& arguments) {
  const std::string_view text = string.text;
  if (name.ends_with("strip")) {
    Side side = Side::both;
    if (name != "strip") side = name == "lstrip" ? Side::left : Side::right;
    return part_of_string(string, strip(text, side, arguments.optional_text(0, "chars")));
  }
  if (name.ends_with("split")) {
    const auto cut = name == "split" ? split : split_from_right;
    return parts_of_string(string, cut(text, arguments.optional_text(0, "sep"),
                                       arguments.get(1, "maxsplit", int64_t{-1}).integer()));
  }
  if (name == "splitlines") return parts_of_string(string, split_lines(text));
  if (name == "removeprefix" || name == "removesuffix") {
    const Value affix = arguments.get(0, "");
    const bool at_start = name == "removeprefix";
    const size_t size = has_affix(text, affix, at_start) ? affix.text().size() : 0;
    return part_of_string(string, text.substr(at_start ? size : 0, text.size() - size));
  }
  if (name == "replace") {
    return replace(text, arguments.get(0, "").text(), arguments.get(1, "").text(),
                   arguments.get(2, "count", int64_t{-1}).integer());
  }
  if (name == "upper") return upper(text);
  if (name == "lower") return lower(text);
  if (name == "capitalize") return capitalize(text);
  if (name == "title") return title(text, [](char32_t character) { return !is_letter(character); });
  if (name == "format") return brace_format(text, arguments);
  if (name == "isspace") return !text.empty() && strip(text).empty();
  if (name == "isdigit") return !text.empty() && strip(text, Side::left, "0123456789").empty();
  if (name != "join") return call_search_method(text, name, arguments);
  std::string joined;
  const auto list = arguments.get(0, "").iterate();
  for (const Value& item : list->items) {
    if (&item != list->items.data()) joined += text;
    joined += item.text();
    check_size(joined.size());
  }
  return joined;
}

Value call_dict_method(const Dict& dict, std::string_view name, const Arguments& arguments) {
  if (name == "get") {
    const Value* found = find_member(dict.members, arguments.get(0, ""));
    return found != nullptr ? *found : arguments.get(1, "");
  }
  Items items;
  for (const auto& [key, value] : dict.members) {
    if (name == "items") {
      items.emplace_back(Items{key, value}, ListKind::tuple);
    } else {
      items.push_back(name == "keys" ? key : value);
    }
  }
  return {std::move(items), ListKind::view};
}

}  // namespace

bool has_method(const Value& object, std::string_view name) {
  if (object.dict() != nullptr) return std::ranges::count(kDictMethods, name) > 0;
  if (object.is<String>()) return std::ranges::count(kStringMethods, name) > 0;
  if (object.list() != nullptr) return std::ranges::count(kListMethods, name) > 0;
  return object.is<Loop>() && name == "cycle";
}

Value call_method(const Value& object, std::string_view name, const Arguments& arguments) {
  if (!has_method(object, name)) raise_type_error(object, fmt::format("has no method '{}'", name));
  if (name == "copy") return object;
  if (const auto* string = object.get<String>())
    return call_string_method(*string, name, arguments);
  if (object.dict() != nullptr) return call_dict_method(*object.dict(), name, arguments);
  if (const auto* loop = object.get<Loop>()) {
    if (arguments.positional.empty()) raise("'cycle' needs arguments");
    return arguments.positional[loop->index % arguments.positional.size()];
  }
  const Items& items = object.list()->items;
  const Value wanted = arguments.get(0, "");
  if (name == "count") return int64_t{std::ranges::count(items, wanted)};
  const auto found = std::ranges::find(items, wanted);
  if (found == items.end()) raise("an item is not in the list");
  return int64_t{found - items.begin()};
}

}  // namespace grappe::jinja
