// Lists and dicts compute their size and depth when built, so the limits are cheap to check.

#include "data/jinja/value.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "data/jinja/strings.h"

namespace grappe::jinja {
namespace {

void check_depth(int depth) {
  if (depth > kMaxValueDepth)
    raise("a value is nested deeper than the limit of {}", kMaxValueDepth);
}

bool have_equal_members(const Members& left, const Members& right) {
  return left.size() == right.size() && std::ranges::all_of(left, [&](const auto& member) {
           const Value* other = find_member(right, member.first);
           return other != nullptr && *other == member.second;
         });
}

}  // namespace

void check_size(size_t bytes) {
  if (bytes > kMaxValueBytes) {
    raise("a value or the output grew beyond the limit of {}", format_bytes(kMaxValueBytes));
  }
}

Value::Value(std::string text) {
  check_size(text.size());
  auto owner = std::make_shared<const std::string>(std::move(text));
  const std::string_view view = *owner;
  held_ = String{.text = view, .owner = std::move(owner)};
}

Value::Value(Items items, ListKind kind) {
  List list{.items = std::move(items), .kind = kind};
  for (const Value& item : list.items) {
    list.bytes += item.bytes();
    list.depth = std::max(list.depth, item.depth());
  }
  check_size(list.bytes);
  ++list.depth;
  check_depth(list.depth);
  held_ = std::make_shared<const List>(std::move(list));
}

Value::Value(Members members) {
  Dict dict{.members = std::move(members)};
  for (const auto& [key, value] : dict.members) {
    dict.bytes += key.bytes() + value.bytes();
    dict.depth = std::max({dict.depth, key.depth(), value.depth()});
  }
  check_size(dict.bytes);
  ++dict.depth;
  check_depth(dict.depth);
  held_ = std::make_shared<const Dict>(std::move(dict));
}

const List* Value::list() const {
  const auto* list = get<std::shared_ptr<const List>>();
  return list != nullptr ? list->get() : nullptr;
}

const Dict* Value::dict() const {
  const auto* dict = get<std::shared_ptr<const Dict>>();
  return dict != nullptr ? dict->get() : nullptr;
}

bool Value::is_true() const {
  if (const auto* flag = get<bool>()) return *flag;
  if (const auto* string = get<String>()) return !string->text.empty();
  if (is_number()) return number() != 0;
  if (list() != nullptr) return list()->kind == ListKind::generator || !list()->items.empty();
  if (dict() != nullptr) return !dict()->members.empty();
  return !is_missing();
}

std::string_view Value::type_name() const {
  constexpr std::array kLists{"list", "tuple", "range", "dict view", "generator"};
  constexpr std::array kNames{"missing value", "null",         "boolean", "number", "number",
                              "string",        "long integer", "list",    "dict",   "loop",
                              "namespace",     "macro",        "function"};
  return list() != nullptr ? kLists.at(static_cast<size_t>(list()->kind))
                           : kNames.at(held_.index());
}

std::string_view Value::text() const {
  if (const auto* string = get<String>()) return string->text;
  raise_type_error(*this, "stands where a string is needed");
}

int64_t Value::integer() const {
  if (const auto* integer = get<int64_t>()) return *integer;
  if (const auto* flag = get<bool>()) return *flag ? 1 : 0;
  raise_type_error(*this, "stands where an integer is needed");
}

double Value::number() const {
  if (const auto* real = get<double>()) return *real;
  return static_cast<double>(integer());
}

int64_t Value::length() const {
  if (const auto* string = get<String>()) return count_characters(string->text);
  if (list() != nullptr && list()->kind != ListKind::generator) return std::ssize(list()->items);
  if (dict() != nullptr) return std::ssize(dict()->members);
  if (is<Undefined>()) return 0;
  raise_type_error(*this, "has no length");
}

std::shared_ptr<const List> Value::iterate() const {
  Items items;
  if (const auto* list = get<std::shared_ptr<const List>>()) {
    if ((*list)->kind != ListKind::generator) return *list;
    const bool was_exhausted = std::exchange((*list)->is_exhausted, true);
    if (!was_exhausted) return *list;
  } else if (const auto* string = get<String>()) {
    check_size(string->text.size() * sizeof(Value));
    for (const std::string_view character : characters_of(string->text)) {
      items.emplace_back(String{.text = character, .owner = string->owner});
    }
  } else if (dict() != nullptr) {
    for (const auto& member : dict()->members) items.push_back(member.first);
  } else if (!is<Undefined>()) {
    raise_type_error(*this, "is not iterable");
  }
  return Value(std::move(items)).iterate();
}

const Value& Value::operator[](std::string_view key) const {
  static const Value kAbsent;
  if (dict() == nullptr) return kAbsent;
  const Value* found = find_member(dict()->members, literal(key));
  return found != nullptr ? *found : kAbsent;
}

size_t Value::bytes() const {
  size_t held = 0;
  if (const auto* string = get<String>()) held = string->text.size();
  if (const auto* integer = get<LongInteger>()) held = integer->digits->size();
  if (list() != nullptr) held = list()->bytes;
  if (dict() != nullptr) held = dict()->bytes;
  return sizeof(Value) + held;
}

int Value::depth() const {
  if (const auto* loop = get<Loop>()) return loop->items->depth;
  if (list() != nullptr) return list()->depth;
  return dict() != nullptr ? dict()->depth : 0;
}

const Value* find_member(const Members& members, const Value& key) {
  for (const auto& [name, value] : members) {
    if (name == key) return &value;
  }
  return nullptr;
}

void set_member(Members& members, Value key, Value value) {
  for (auto& member : members) {
    if (member.first == key) {
      member.second = std::move(value);
      return;
    }
  }
  members.emplace_back(std::move(key), std::move(value));
}

bool operator==(const Value& left, const Value& right) {
  if (const auto* string = left.get<String>()) {
    const auto* other = right.get<String>();
    return other != nullptr && string->text == other->text;
  }
  if (left.is<int64_t>() && right.is<int64_t>()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.list() != nullptr && right.list() != nullptr) {
    return left.list()->kind == right.list()->kind && left.list()->items == right.list()->items;
  }
  if (left.dict() != nullptr && right.dict() != nullptr) {
    return left.dict() == right.dict() ||
           have_equal_members(left.dict()->members, right.dict()->members);
  }
  if (left.is<LongInteger>() && right.is<LongInteger>()) {
    return *left.get<LongInteger>()->digits == *right.get<LongInteger>()->digits;
  }
  if (left.is<Namespace>() && right.is<Namespace>()) {
    return left.get<Namespace>()->members == right.get<Namespace>()->members;
  }
  return (left.is<None>() && right.is<None>()) || (left.is<Undefined>() && right.is<Undefined>());
}

bool is_less(const Value& left, const Value& right) {
  if (left.is<int64_t>() && right.is<int64_t>()) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) return left.number() < right.number();
  if (left.is<String>() && right.is<String>()) return left.text() < right.text();
  if (left.list() != nullptr && right.list() != nullptr) {
    const Items& first = left.list()->items;
    const Items& second = right.list()->items;
    const auto [one, other] = std::ranges::mismatch(first, second);
    if (one == first.end() || other == second.end()) return other != second.end();
    return is_less(*one, *other);
  }
  raise_type_error(left, fmt::format("cannot be compared with a {}", right.type_name()));
}

void raise_type_error(const Value& value, std::string_view predicate) {
  if (const auto* undefined = value.get<Undefined>(); undefined && !undefined->name.empty()) {
    raise("'{}' is undefined", undefined->name);
  }
  raise("a {} {}", value.type_name(), predicate);
}

}  // namespace grappe::jinja
