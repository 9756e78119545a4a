// Defines the values of a template, which behave as Python's do. Only a namespace is mutable.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"

namespace grappe::jinja {

constexpr size_t kMaxValueBytes = 64'000'000;  // also of the text that a template writes
constexpr int kMaxValueDepth = 128;

// What jinja2 would raise, or a limit that was reached.
class TemplateError : public InputError {
 public:
  using InputError::InputError;
};

template <class... Args>
[[noreturn]] void raise(fmt::format_string<Args...> message, Args&&... args) {
  throw TemplateError(fmt::format(message, std::forward<Args>(args)...));
}

void check_size(size_t bytes);

class Value;
struct List;
struct Dict;
struct Node;
using Items = std::vector<Value>;
using Members = std::vector<std::pair<Value, Value>>;

struct Undefined {
  std::string_view name;  // in the template's source, or empty
};

struct None {};

struct String {
  std::string_view text;
  std::shared_ptr<const std::string> owner{};  // null where the text outlives every rendering
  bool is_markup = false;                      // after `safe`: what is added to it gets escaped
};

// An integer that needs more than 64 bits. It can only be printed.
struct LongInteger {
  std::shared_ptr<const std::string> digits;
};

struct Loop {
  std::shared_ptr<const List> items;
  size_t index = 0;
};

// The renderer owns the members, so a namespace that contains itself does not leak.
struct Namespace {
  Members* members = nullptr;
};

struct Macro {
  const Node* definition = nullptr;
  int64_t scope = 0;  // the serial number of the scope that defined it
};

// A global function, or a method that was named without being called.
struct Builtin {
  std::string_view name;
};

// Python's iterables differ in what they allow: a view cannot be indexed, and a generator also has
// no length.
enum class ListKind { list, tuple, range, view, generator };

class Value {
 public:
  Value() = default;
  // NOLINTBEGIN(google-explicit-constructor): each of these is a value
  Value(Undefined value) : held_(value) {}
  Value(None value) : held_(value) {}
  Value(bool value) : held_(value) {}
  Value(int64_t value) : held_(value) {}
  Value(double value) : held_(value) {}
  Value(String value) : held_(std::move(value)) {}
  Value(std::string text);
  Value(LongInteger value) : held_(std::move(value)) {}
  Value(Items items, ListKind kind = ListKind::list);
  Value(Members members);  // the keys must be distinct
  Value(Loop value) : held_(std::move(value)) {}
  Value(Namespace value) : held_(value) {}
  Value(Macro value) : held_(value) {}
  Value(Builtin value) : held_(value) {}
  // NOLINTEND(google-explicit-constructor)
  Value(const char*) = delete;  // it would become a bool

  template <class T>
  const T* get() const {
    return std::get_if<T>(&held_);
  }
  template <class T>
  bool is() const {
    return std::holds_alternative<T>(held_);
  }
  const List* list() const;
  const Dict* dict() const;
  bool is_missing() const { return is<Undefined>() || is<None>(); }
  bool is_number() const { return is<bool>() || is<int64_t>() || is<double>(); }
  bool is_true() const;
  std::string_view type_name() const;

  // These raise for a value of another type.
  std::string_view text() const;
  int64_t integer() const;
  double number() const;
  int64_t length() const;
  std::shared_ptr<const List> iterate() const;

  // Returns a dict's member, or Undefined if it is absent or this is not a dict.
  const Value& operator[](std::string_view key) const;

  size_t bytes() const;  // including everything that it contains
  int depth() const;

 private:
  std::variant<Undefined, None, bool, int64_t, double, String, LongInteger,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, Loop, Namespace, Macro,
               Builtin>
      held_;
};

struct List {
  Items items;
  ListKind kind = ListKind::list;
  size_t bytes = 0;
  int depth = 0;
  mutable bool is_exhausted = false;  // a generator yields its items only once
};

struct Dict {
  Members members;  // in the order of insertion
  size_t bytes = 0;
  int depth = 0;
};

// Wraps text without copying it. The text must outlive the value.
inline Value literal(std::string_view text) { return String{.text = text}; }

const Value* find_member(const Members& members, const Value& key);
void set_member(Members& members, Value key, Value value);

bool operator==(const Value& left, const Value& right);
bool is_less(const Value& left, const Value& right);

// Raises "'x' is undefined", or else "a TYPE " and the predicate.
[[noreturn]] void raise_type_error(const Value& value, std::string_view predicate);

}  // namespace grappe::jinja
