// Splits a JSON file into the texts of its records, which JsonParser parses later. The file may be
// JSON Lines, indented objects, an array, or an object that wraps an array.

#include <algorithm>

#include "base/text.h"
#include "data/read/readers.h"
#include "data/read/text_input.h"

namespace grappe {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";

// Tracks quotes and brackets, and leaves the rest of JSON's syntax to the parser.
struct Nesting {
  int64_t depth = 0;
  bool in_string = false;
  bool is_escaped = false;

  void advance(char byte) {
    if (in_string) {
      in_string = is_escaped || byte != '"';
      is_escaped = !is_escaped && byte == '\\';
    } else if (byte == '"') {
      in_string = true;
    } else if (byte == '{' || byte == '[') {
      ++depth;
    } else if (byte == '}' || byte == ']') {
      --depth;
    }
  }
};

bool opens_object(std::string_view text) {
  const size_t first = text.find_first_not_of(kJsonSpace);
  return first != std::string_view::npos && text[first] == '{';
}

// Concatenated files can have two records on one line.
size_t first_record_size(std::string_view line) {
  size_t brace = line.find('}');
  while (brace != std::string_view::npos && !opens_object(line.substr(brace + 1)))
    brace = line.find('}', brace + 1);
  Nesting nesting;
  for (size_t at = 0; brace != std::string_view::npos && at < line.size(); ++at) {
    nesting.advance(line[at]);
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

  // Also skips the byte-order marks of concatenated files. Returns false at the end of the file.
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

  // Returns the first byte from `at` on that is not white space, or 0 at the end.
  char next_nonspace(size_t at) {
    for (; at <= kMaxRecordBytes && input_.reaches(at); ++at) {
      if (kJsonSpace.find(input_.ahead()[at]) == std::string_view::npos) return input_.ahead()[at];
    }
    return 0;
  }

  // Returns the offset of the list in a file such as {"data": [{...}]}: a single object that is not
  // itself a record and has exactly one list of objects.
  std::optional<size_t> find_wrapped_list(const ReadOptions& options) {
    if (input_.ahead().front() != '{') return std::nullopt;
    std::optional<size_t> list;
    Nesting nesting;
    size_t key = 0;
    for (size_t at = 0; input_.reaches(at); ++at) {
      if (at > kMaxRecordBytes) return list;
      const char byte = input_.ahead()[at];
      nesting.advance(byte);
      if (nesting.depth == 0) return next_nonspace(at + 1) == 0 ? list : std::nullopt;
      if (nesting.depth == 1 && byte == '"' && nesting.in_string) {
        key = at + 1;
      } else if (nesting.depth == 1 && byte == '"' && next_nonspace(at + 1) == ':') {
        if (options.field_of(input_.ahead().substr(key, at - key)) != nullptr) break;
      } else if (nesting.depth == 2 && byte == '[' && !nesting.in_string &&
                 next_nonspace(at + 1) == '{') {
        if (list) break;
        list = at;
      }
    }
    return std::nullopt;
  }

  // find_wrapped_list stops at the size limit of a record, so the rest of the wrapper is checked
  // here.
  void skip_rest_of_wrapper() {
    for (Nesting nesting{.depth = 1}; nesting.depth > 0; input_.take(1)) {
      if (!input_.reaches(0)) refuse("the file ends before its object does");
      const char byte = input_.ahead().front();
      nesting.advance(byte);
      if (nesting.depth == 2 && byte == '[' && !nesting.in_string && next_nonspace(1) == '{')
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

  // The result is at least 1.
  size_t value_size() {
    Nesting nesting;
    for (size_t at = 0; input_.reaches(at); ++at) {
      if (at > kMaxRecordBytes) input_.check_size(at, "Is a quote or a bracket missing?");
      const char byte = input_.ahead()[at];
      const bool closes = !nesting.in_string && (byte == ']' || byte == '}');
      if (nesting.in_string && byte == '\n')
        refuse("a string in this record has no end on its line");
      const bool is_separator = !nesting.in_string && byte == ',';
      if (nesting.depth == 0 && (closes || is_separator)) return std::max<size_t>(at, 1);
      nesting.advance(byte);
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
      if (is_wrapped_) skip_rest_of_wrapper();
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
