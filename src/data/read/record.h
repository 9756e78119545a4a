// Defines a record, which is one line, row or element of a data file, and the interface that reads
// records.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/interface.h"
#include "data/jinja/value.h"

namespace grappe {

constexpr int64_t kMaxRecordBytes = 128'000'000;

// A 0 in one of these fields excludes a token from the loss.
inline constexpr std::array<std::string_view, 4> kLossMasks = {"completion_mask", "assistant_masks",
                                                               "assistant_mask", "loss_mask"};
inline constexpr std::array<std::string_view, 5> kIdLists = {
    "input_ids", "labels", "attention_mask", "position_ids", "seq_lengths"};
// Says why one record cannot be trained on. The code that catches it adds the record's location.
class RecordError : public InputError {
 public:
  using InputError::InputError;
};

template <class... Args>
[[noreturn]] void reject_record(fmt::format_string<Args...> message, Args&&... args) {
  throw RecordError(fmt::format(message, std::forward<Args>(args)...));
}

bool is_number_list(std::string_view field);
// Converts a boolean or a float in a number list. Returns nullopt if it is not a whole number.
std::optional<int64_t> as_whole_number(double number);

// A record holds only the requested fields. A value that could not be read is Undefined, so that it
// fails the record only if it is used.
struct Record {
  int64_t line = 0;                       // 0 where the format has no lines
  int64_t number = 0;                     // 0 where the line tells records apart
  std::string json{};                     // raw text, which any thread can parse later
  std::optional<std::string> document{};  // of a text file, or a bare string
  std::map<std::string, jinja::Value, std::less<>> fields{};
  std::map<std::string, std::vector<int64_t>, std::less<>> number_lists{};
  std::string all_fields{};  // their names, for messages
  std::string problem{};     // why it cannot be read
  // A long text comes in several records.
  bool starts_text = true;
  bool ends_text = true;

  // Whether the file has the field, even if it was not read.
  bool lists_field(const std::string& name) const {
    return (", " + all_fields + ",").find(", " + name + ",") != std::string::npos;
  }
  // Returns null if the field is absent. A dotted name that is not a field is a path into nested
  // values.
  const jinja::Value* find(std::string_view name) const;
  // Whether the field is present and not null.
  bool has(std::string_view name) const;
  void describe_field(std::string_view name, std::string_view kind);
  int64_t bytes() const;
};

struct ReadOptions {
  std::vector<std::string> fields{};
  std::string encoding = "utf-8";

  // Returns the requested field that a key or column name matches, ignoring case, or null.
  const std::string* field_of(std::string_view key) const;
};

// Damage that hides the start of the next record throws InputError. Any other damage is reported in
// the record's `problem`.
class RecordReader : public Interface<RecordReader> {
 public:
  virtual std::optional<Record> next() = 0;
  // Counts the file's bytes before decompression.
  virtual int64_t bytes_read() const = 0;
};

}  // namespace grappe
