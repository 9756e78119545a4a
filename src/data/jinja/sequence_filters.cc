// Implements Jinja's filters that iterate over a list, a dict or a string's characters.

#include <algorithm>

#include "base/text.h"
#include "data/jinja/builtins.h"
#include "data/jinja/operators.h"
#include "data/jinja/printing.h"
#include "data/jinja/strings.h"

namespace grappe::jinja {
namespace {

class SequenceFilter {
 public:
  SequenceFilter(const Value& subject, const Arguments& arguments, Budget& budget)
      : subject_(subject), arguments_(arguments), budget_(budget) {}

  std::optional<Value> apply(std::string_view name) {
    if (name == "list") return items();
    if (name == "items") return member_pairs();
    if (name == "join") return joined();
    if (name == "map") return mapped();
    if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr") {
      return selected(name.starts_with("select"), name.ends_with("attr"));
    }
    if (name == "first" || name == "last") {
      const Items all = items();
      if (all.empty()) return Value();
      return name == "first" ? all.front() : all.back();
    }
    if (name == "reverse") {
      if (subject_.is<String>()) return slice_of(subject_, None{}, None{}, int64_t{-1});
      Items all = items();
      std::ranges::reverse(all);
      return Value(std::move(all), ListKind::generator);
    }
    if (name == "sort") {
      return sorted(items(), arguments_.get(2, "attribute"), flag(1, "case_sensitive"),
                    flag(0, "reverse"));
    }
    if (name == "dictsort") {
      const int64_t key_index = arguments_.optional_text(1, "by") == "value" ? 1 : 0;
      return sorted(call_method(subject_, "items", {}).iterate()->items, key_index,
                    flag(0, "case_sensitive"), flag(2, "reverse"));
    }
    if (name == "min" || name == "max") {
      const Items all =
          sorted(items(), arguments_.get(1, "attribute"), flag(0, "case_sensitive"), name == "max");
      return all.empty() ? Value() : all.front();
    }
    if (name == "unique") return unique();
    if (name == "sum") return sum();
    return {};
  }

 private:
  Items items() {
    const auto list = subject_.iterate();
    budget_.spend(list->items.size());
    return list->items;
  }

  bool flag(size_t index, std::string_view name) const {
    return arguments_.get(index, name).is_true();
  }

  // Follows a path such as "function.name". A null path gives the item itself.
  Value part_of(Value item, const Value& path) {
    if (path.is<None>()) return item;
    budget_.spend_on(item);
    if (!path.is<String>()) return item_of(item, path);
    budget_.spend(path.text().size());
    for (const std::string_view key : split(path.text(), ".", -1)) {
      const auto index = parse_integer(key);
      item = item_of(item, index ? Value(*index) : Value(std::string(key)));
      budget_.spend_on(item);
    }
    return item;
  }

  Value key_of(const Value& item, const Value& path, bool is_case_sensitive) {
    Value key = part_of(item, path);
    budget_.spend_on(key);
    return key.is<String>() && !is_case_sensitive ? Value(lower(key.text())) : std::move(key);
  }

  Arguments arguments_from(size_t first) {
    budget_.spend(arguments_.positional.size());
    Arguments rest{.keywords = arguments_.keywords};
    for (size_t i = first; i < arguments_.positional.size(); ++i) {
      rest.positional.push_back(arguments_.positional[i]);
    }
    return rest;
  }

  Value member_pairs() {
    if (subject_.is<Undefined>()) return {Items(), ListKind::generator};
    return {call_method(subject_, "items", {}).iterate()->items, ListKind::generator};
  }

  std::string joined() {
    const String separator = to_string(arguments_.get(0, "d", literal("")));
    const Value path = arguments_.get(1, "attribute");
    std::string text;
    bool is_first = true;
    for (const Value& item : items()) {
      if (!is_first) {
        text += separator.text;
        check_size(text.size());
      }
      is_first = false;
      append_text(text, part_of(item, path));
    }
    return text;
  }

  Value mapped() {
    Items results = subject_.is_true() ? items() : Items();
    const Arguments rest = arguments_from(1);
    if (arguments_.get(0, "") == literal("map")) raise("'map' cannot be applied to itself");
    for (Value& item : results) {
      if (!arguments_.positional.empty()) {
        item = apply_filter(arguments_.positional[0].text(), item, rest, budget_);
        continue;
      }
      item = part_of(item, arguments_.get(0, "attribute"));
      const Value fallback = arguments_.get(0, "default");
      if (item.is<Undefined>() && !fallback.is<None>()) item = fallback;
    }
    return {std::move(results), ListKind::generator};
  }

  Value selected(bool wanted, bool has_path) {
    const Value path = has_path ? arguments_.get(0, "") : None{};
    const auto test = arguments_.optional_text(has_path ? 1 : 0, "");
    const Arguments rest = arguments_from(has_path ? 2 : 1);
    Items results = subject_.is_true() ? items() : Items();
    std::erase_if(results, [&](const Value& item) {
      const Value part = part_of(item, path);
      const bool passes = test ? apply_test(*test, part, rest, budget_) : part.is_true();
      return passes != wanted;
    });
    return {std::move(results), ListKind::generator};
  }

  Items sorted(const Items& all, const Value& path, bool is_case_sensitive, bool is_reversed) {
    Members keyed;
    for (const Value& item : all) keyed.emplace_back(key_of(item, path, is_case_sensitive), item);
    std::ranges::stable_sort(keyed, [&](const auto& left, const auto& right) {
      budget_.spend_on_all_of(left.first);
      if (left.first == right.first) return false;  // as Python's lists do, even for nulls
      return is_reversed ? is_less(right.first, left.first) : is_less(left.first, right.first);
    });
    Items results;
    for (auto& [key, item] : keyed) results.push_back(std::move(item));
    return results;
  }

  Value unique() {
    Members seen;
    Items results;
    for (const Value& item : items()) {
      Value key = key_of(item, arguments_.get(1, "attribute"), flag(0, "case_sensitive"));
      budget_.spend(seen.size() * (key.bytes() / kBytesPerStep + 1));
      if (find_member(seen, key) != nullptr) continue;
      seen.emplace_back(std::move(key), None{});
      results.push_back(item);
    }
    return {std::move(results), ListKind::generator};
  }

  Value sum() {
    Value total = arguments_.get(1, "start", int64_t{0});
    for (const Value& item : items()) {
      total = calculate("+", total, part_of(item, arguments_.get(0, "attribute")));
      budget_.spend_on(total);
    }
    return total;
  }

  const Value& subject_;
  const Arguments& arguments_;
  Budget& budget_;
};

}  // namespace

std::optional<Value> apply_sequence_filter(std::string_view name, const Value& subject,
                                           const Arguments& arguments, Budget& budget) {
  return SequenceFilter(subject, arguments, budget).apply(name);
}

}  // namespace grappe::jinja
