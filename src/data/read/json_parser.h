// Parses JSON records as Python does, accepting NaN and integers of any size.
#pragma once

#include <memory>

#include "data/read/record.h"

namespace grappe {

// Each thread needs its own.
class JsonParser {
 public:
  JsonParser();
  JsonParser(const JsonParser&) = delete;
  JsonParser& operator=(const JsonParser&) = delete;
  ~JsonParser();

  // Fills the requested fields from the record's `json`, if it has any. Other fields are skipped.
  void parse(Record& record, const ReadOptions& options);
  // Parses a list or an object that a field holds as text. Returns Undefined if it is neither.
  jinja::Value parse_nested(std::string_view text);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

constexpr std::string_view kNotUtf8 =
    "not valid UTF-8. Name the file's encoding in data.encoding, such as \"windows-1252\"";

}  // namespace grappe
