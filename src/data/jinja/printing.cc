// The output's size is checked as it grows, so a template cannot print without bound.

#include "data/jinja/printing.h"

#include <algorithm>
#include <cmath>

#include "data/jinja/strings.h"

namespace grappe::jinja {
namespace {

std::string float_text(double value) {
  if (std::isnan(value)) return "nan";
  const std::string text = fmt::format("{}", value);  // the shortest, with Python's exponents
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

void append_quoted(std::string& output, std::string_view text) {
  const auto has = [&](char mark) { return text.find(mark) != std::string_view::npos; };
  const char quote = has('\'') && !has('"') ? '"' : '\'';
  output += quote;
  while (!text.empty()) {
    const char32_t character = take_character(text);
    const auto code = static_cast<uint32_t>(character);
    if (character == '\\' || character == static_cast<char32_t>(quote)) output += '\\';
    if (is_printable(character)) {
      append_character(output, character);
    } else if (const size_t index = std::u32string_view(U"\n\r\t").find(character); index < 3) {
      output += {'\\', "nrt"[index]};
    } else if (code <= 0xff) {
      output += fmt::format("\\x{:02x}", code);
    } else {
      output += code <= 0xffff ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
    }
  }
  output += quote;
}

void append_list(std::string& output, const List& list) {
  const bool is_tuple = list.kind == ListKind::tuple;
  output += is_tuple ? '(' : '[';
  for (const Value& item : list.items) {
    if (&item != list.items.data()) output += ", ";
    append_repr(output, item);
  }
  if (is_tuple && list.items.size() == 1) output += ',';
  output += is_tuple ? ')' : ']';
}

class JsonWriter {
 public:
  JsonWriter(std::string& output, const JsonStyle& style) : output_(output), style_(style) {}

  void write(const Value& value, int level) {
    const List* list = value.list();
    if (value.is<String>()) {
      write_string(value.text());
    } else if (list != nullptr && list->kind <= ListKind::tuple) {
      write_container("[]", list->items, level, [&](const Value& item) { write(item, level + 1); });
    } else if (value.dict() != nullptr) {
      write_object(value.dict()->members, level);
    } else {
      output_ += scalar_text(value);
    }
  }

 private:
  static std::string scalar_text(const Value& value) {
    if (value.is<None>()) return "null";
    if (value.is<bool>()) return value.is_true() ? "true" : "false";
    if (const auto* real = value.get<double>(); real && !std::isfinite(*real)) {
      if (std::isnan(*real)) return "NaN";
      return *real > 0 ? "Infinity" : "-Infinity";
    }
    if (!value.is_number() && !value.is<LongInteger>()) {
      raise_type_error(value, "cannot be written as JSON");
    }
    return std::string(to_string(value).text);
  }

  void write_object(Members members, int level) {
    if (style_.sort_keys) std::ranges::stable_sort(members, is_less, &Members::value_type::first);
    write_container("{}", members, level, [&](const auto& member) {
      const auto& [key, value] = member;
      write_string(key.template is<String>() ? std::string(key.text()) : scalar_text(key));
      output_ += style_.key_separator;
      write(value, level + 1);
    });
  }

  template <class Elements, class Write>
  void write_container(std::string_view brackets, const Elements& elements, int level,
                       const Write& write_element) {
    output_ += brackets[0];
    for (const auto& element : elements) {
      if (&element != elements.data()) output_ += style_.item_separator;
      begin_line(level + 1);
      write_element(element);
      check_size(output_.size());
    }
    if (!elements.empty()) begin_line(level);
    output_ += brackets[1];
  }

  void begin_line(int level) {
    if (!style_.indent) return;
    output_ += '\n';
    for (int i = 0; i < level; ++i) {
      output_ += *style_.indent;
      check_size(output_.size());
    }
  }

  void write_string(std::string_view text) {
    constexpr std::u32string_view kEscaped = U"\"\\\n\r\t\b\f";
    output_ += '"';
    while (!text.empty()) {
      const auto byte = static_cast<unsigned char>(text.front());
      const bool is_verbatim =
          byte >= ' ' && byte != '"' && byte != '\\' && (byte < 0x7f || !style_.ensure_ascii);
      if (is_verbatim) {
        output_ += text.front();
        text.remove_prefix(1);
        continue;
      }
      const char32_t character = take_character(text);
      const auto code = static_cast<uint32_t>(character);
      if (const size_t index = kEscaped.find(character); index != std::u32string_view::npos) {
        output_ += {'\\', "\"\\nrtbf"[index]};
      } else if (code <= 0xffff) {
        output_ += fmt::format("\\u{:04x}", code);
      } else {
        output_ +=
            fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
      }
    }
    output_ += '"';
  }

  std::string& output_;
  const JsonStyle& style_;
};

}  // namespace

void append_text(std::string& output, const Value& value) {
  if (const auto* string = value.get<String>()) {
    output += string->text;
    check_size(output.size());
  } else if (!value.is<Undefined>()) {
    append_repr(output, value);
  }
}

void append_repr(std::string& output, const Value& value) {
  if (value.is<String>()) {
    append_quoted(output, value.text());
  } else if (value.is_missing()) {
    output += value.is<None>() ? "None" : "Undefined";
  } else if (value.is<bool>()) {
    output += value.is_true() ? "True" : "False";
  } else if (value.is<int64_t>()) {
    output += std::to_string(value.integer());
  } else if (value.is<double>()) {
    output += float_text(value.number());
  } else if (const auto* integer = value.get<LongInteger>()) {
    output += *integer->digits;
  } else if (value.list() != nullptr && value.list()->kind <= ListKind::tuple) {
    append_list(output, *value.list());
  } else if (const Dict* dict = value.dict()) {
    output += '{';
    for (const auto& member : dict->members) {
      if (&member != dict->members.data()) output += ", ";
      append_repr(output, member.first);
      output += ": ";
      append_repr(output, member.second);
    }
    output += '}';
  } else {
    raise_type_error(value, "cannot be printed");  // Python would write its address
  }
  check_size(output.size());
}

String to_string(const Value& value) {
  if (const auto* string = value.get<String>()) return *string;
  std::string text;
  append_text(text, value);
  return *Value(std::move(text)).get<String>();
}

std::string to_json(const Value& value, const JsonStyle& style) {
  std::string output;
  JsonWriter(output, style).write(value, 0);
  return output;
}

}  // namespace grappe::jinja
