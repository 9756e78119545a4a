#include <algorithm>

#include "base/text.h"
#include "data/read/readers.h"
#include "data/read/text_input.h"

namespace grappe {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";

// Follows quotes and brackets, and leaves the rest of JSON to the parser.
struct Nesting {
  int64_t depth = 0;
  bool in_string = false;
  bool is_escaped = false;

  void pass(char letter) {
    if (in_string) {
      in_string = is_escaped || letter != '"';
      is_escaped = !is_escaped && letter == '\\';
    } else if (letter == '"') {
      in_string = true;
    } else if (letter == '{' || letter == '[') {
      ++depth;
    } else if (letter == '}' || letter == ']') {
      --depth;
    }
  }
};

bool opens_object(std::string_view text) {
  const size_t first = text.find_first_not_of(kJsonSpace);
  return first != std::string_view::npos && text[first] == '{';
}

// Of a line's first record. Files that were joined can have two on one line.
size_t first_record_size(std::string_view line) {
  size_t brace = line.find('}');
  while (brace != std::string_view::npos && !opens_object(line.substr(brace + 1)))
    brace = line.find('}', brace + 1);
  Nesting nesting;
  for (size_t at = 0; brace != std::string_view::npos && at < line.size(); ++at) {
    nesting.pass(line[at]);
    if (nesting.depth == 0 && line[at] == '}' && opens_object(line.substr(at + 1))) return at + 1;
  }
  return line.size();
}

class JsonReader : public RecordReader {
 public:
  JsonReader(const Readable& file, const ReadOptions& options) : input_(file, options.encoding) {
    if (!skip_space()) return;
    if (input_.ahead().front() == '[') {
      shape_ = Shape::array;
      input_.take(1);
    } else if (const std::optional<size_t> list = find_wrapped_list(options)) {
      shape_ = Shape::array;
      is_wrapped_ = true;
      input_.take(*list + 1);
    } else if (input_.reaches(1) && input_.ahead().starts_with("{\n")) {
      shape_ = Shape::indented;
    }
  }

  std::optional<Record> next() override {
    if (shape_ == Shape::array) return next_element();
    if (shape_ == Shape::ended || !skip_space()) return std::nullopt;
    return take(shape_ == Shape::lines ? line_size() : value_size());
  }

  int64_t bytes_read() const override { return input_.bytes_read(); }

 private:
  enum class Shape { lines, indented, array, ended };

  // Also the byte-order marks of files that were joined.
  bool skip_space() {
    while (input_.reaches(0)) {
      input_.reaches(2);
      const std::string_view text = without_byte_order_mark(input_.ahead());
      const size_t skipped = input_.ahead().size() - text.size() +
                             std::min(text.size(), text.find_first_not_of(kJsonSpace));
      if (skipped == 0) return true;
      input_.take(skipped);
    }
    return false;
  }

  // 0 at the end.
  char letter_from(size_t at) {
    for (; at <= kMaxRecordBytes && input_.reaches(at); ++at) {
      if (kJsonSpace.find(input_.ahead()[at]) == std::string_view::npos) return input_.ahead()[at];
    }
    return 0;
  }

  // As in {"data": [{...}]}: the file is one object that is no record and has one list of objects.
  std::optional<size_t> find_wrapped_list(const ReadOptions& options) {
    if (input_.ahead().front() != '{') return std::nullopt;
    std::optional<size_t> list;
    Nesting nesting;
    size_t key = 0;
    for (size_t at = 0; input_.reaches(at); ++at) {
      if (at > kMaxRecordBytes) return list;
      const char letter = input_.ahead()[at];
      nesting.pass(letter);
      if (nesting.depth == 0) return letter_from(at + 1) == 0 ? list : std::nullopt;
      if (nesting.depth == 1 && letter == '"' && nesting.in_string) {
        key = at + 1;
      } else if (nesting.depth == 1 && letter == '"' && letter_from(at + 1) == ':') {
        if (options.field_of(input_.ahead().substr(key, at - key)) != nullptr) break;
      } else if (nesting.depth == 2 && letter == '[' && !nesting.in_string &&
                 letter_from(at + 1) == '{') {
        if (std::exchange(list, at)) break;
      }
    }
    return std::nullopt;
  }

  // A wrapper over the limit of a record was not seen to its end.
  void pass_rest_of_wrapper() {
    for (Nesting nesting{.depth = 1}; nesting.depth > 0; input_.take(1)) {
      if (!input_.reaches(0)) refuse("the file ends before its object does");
      const char letter = input_.ahead().front();
      nesting.pass(letter);
      if (nesting.depth == 2 && letter == '[' && !nesting.in_string && letter_from(1) == '{')
        reject("{} has several lists of records. Give each a file of its own", input_.name());
    }
  }

  Record take(size_t size) {
    Record record{.line = input_.line()};
    record.json.reserve(size + 64);  // the parser reads beyond the end
    record.json = input_.ahead().substr(0, size);
    input_.take(size);
    return record;
  }

  size_t line_size() {
    size_t searched = 0;
    do {
      const size_t end = input_.ahead().find('\n', searched);
      searched = std::min(end, input_.ahead().size());
      input_.check_size(searched, "Each record belongs on a line of its own");
      if (end != std::string_view::npos) break;
    } while (input_.more());
    return first_record_size(input_.ahead().substr(0, searched));
  }

  // At least 1.
  size_t value_size() {
    Nesting nesting;
    for (size_t at = 0; input_.reaches(at); ++at) {
      if (at > kMaxRecordBytes) input_.check_size(at, "Is a quote or a bracket missing?");
      const char letter = input_.ahead()[at];
      const bool closes = !nesting.in_string && (letter == ']' || letter == '}');
      if (nesting.in_string && letter == '\n')
        refuse("a string in this record has no end on its line");
      if (nesting.depth == 0 && (closes || (!nesting.in_string && letter == ',')))
        return std::max<size_t>(at, 1);
      nesting.pass(letter);
      if (closes && nesting.depth == 0) return at + 1;
    }
    refuse("the file ends within this record");
  }

  std::optional<Record> next_element() {
    if (!skip_space()) refuse("the file ends before the array does");
    const bool has_comma = count_ > 0 && input_.ahead().front() == ',';
    if (has_comma) input_.take(1);
    if (!skip_space()) refuse("the file ends before the array does");
    if (input_.ahead().front() == ']') {
      input_.take(1);
      shape_ = Shape::ended;
      if (is_wrapped_) pass_rest_of_wrapper();
      if (skip_space()) refuse("something follows the array. Each line of JSON Lines is an object");
      return std::nullopt;
    }
    if (count_ > 0 && !has_comma) refuse("a comma is missing before this record");
    Record record = take(value_size());
    record.number = ++count_;
    return record;
  }

  [[noreturn]] void refuse(std::string_view why) const {
    reject("{}:{}: not valid JSON: {}", input_.name(), input_.line(), why);
  }

  TextInput input_;
  Shape shape_ = Shape::lines;
  bool is_wrapped_ = false;
  int64_t count_ = 0;
};

}  // namespace

std::unique_ptr<RecordReader> read_json(const Readable& file, const ReadOptions& options) {
  return std::make_unique<JsonReader>(file, options);
}

}  // namespace grappe
