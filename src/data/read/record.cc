// A key matches a field exactly if it can, and otherwise without case and surrounding spaces.

#include "data/read/record.h"

#include <strings.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace grappe {

bool is_number_list(std::string_view field) {
  return std::ranges::count(kIdLists, field) + std::ranges::count(kLossMasks, field) > 0;
}

std::optional<int64_t> as_whole_number(double number) {
  if (std::trunc(number) != number || std::abs(number) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(number);
}

const jinja::Value* Record::find(std::string_view name) const {
  if (const auto found = fields.find(name); found != fields.end()) return &found->second;
  const size_t dot = name.rfind('.');
  const jinja::Value* outer = dot == std::string_view::npos ? nullptr : find(name.substr(0, dot));
  if (outer == nullptr) return nullptr;
  const std::string_view key = name.substr(dot + 1);
  if (const jinja::Dict* dict = outer->dict())
    return jinja::find_member(dict->members, jinja::literal(key));
  const jinja::List* list = outer->list();
  const int64_t index = parse_integer(key).value_or(-1);
  if (list == nullptr || index < 0 || index >= std::ssize(list->items)) return nullptr;
  return &list->items[index];
}

bool Record::has(std::string_view name) const {
  const jinja::Value* value = find(name);
  return value != nullptr ? !value->is<jinja::None>() : number_lists.contains(name);
}

void Record::describe_field(std::string_view name, std::string_view kind) {
  if (all_fields.size() > 200) return;
  all_fields.append(all_fields.empty() ? "" : ", ").append(name.substr(0, 100));
  if (!kind.empty()) all_fields.append(" (").append(kind).append(")");
}

int64_t Record::bytes() const {
  size_t total = json.size() + (document ? document->size() : 0);
  for (const auto& [name, value] : fields) total += value.bytes();
  for (const auto& [name, numbers] : number_lists) total += 8 * numbers.size();
  return static_cast<int64_t>(total);
}

const std::string* ReadOptions::field_of(std::string_view key) const {
  if (const auto found = std::ranges::find(fields, key); found != fields.end()) return &*found;
  while (key.starts_with(' ')) key.remove_prefix(1);
  while (key.ends_with(' ')) key.remove_suffix(1);
  for (const std::string& field : fields) {
    if (field.size() == key.size() && ::strncasecmp(field.data(), key.data(), key.size()) == 0)
      return &field;
  }
  return nullptr;
}

}  // namespace grappe
