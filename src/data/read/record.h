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

// A 0 in one of these leaves a token untrained.
inline constexpr std::array<std::string_view, 4> kLossMasks = {"completion_mask", "assistant_masks",
                                                               "assistant_mask", "loss_mask"};
inline constexpr std::array<std::string_view, 5> kIdLists = {
    "input_ids", "labels", "attention_mask", "position_ids", "seq_lengths"};
// Why one record cannot be trained on. Whoever catches it adds the record's place.
class RecordError : public InputError {
 public:
  using InputError::InputError;
};

template <class... Args>
[[noreturn]] void reject_record(fmt::format_string<Args...> message, Args&&... args) {
  throw RecordError(fmt::format(message, std::forward<Args>(args)...));
}

bool is_number_list(std::string_view field);
// What booleans and floats in such a list stand for.
std::optional<int64_t> as_whole_number(double number);

// One line, row or element of a file, with the fields that were asked for. A value that could not
// be read is Undefined, so that it fails the record only where it is used.
struct Record {
  int64_t line = 0;                       // 0 where the format has no lines
  int64_t number = 0;                     // 0 where the line tells records apart
  std::string json{};                     // until it is parsed, which any thread can do
  std::optional<std::string> document{};  // of a text file, or a bare string
  std::map<std::string, jinja::Value, std::less<>> fields{};
  std::map<std::string, std::vector<int64_t>, std::less<>> number_lists{};
  std::string all_fields{};  // their names, for messages
  std::string problem{};     // why it cannot be read
  // A long text comes in several records.
  bool starts_text = true;
  bool ends_text = true;

  // Null where it is absent. A name with dots that is no field is a path into objects.
  const jinja::Value* find(std::string_view name) const;
  // Whether it is there, and is not null.
  bool has(std::string_view name) const;
  void describe_field(std::string_view name, std::string_view kind);
  int64_t bytes() const;
};

struct ReadOptions {
  std::vector<std::string> fields{};
  std::string encoding = "utf-8";

  // The field that a key or column holds, whatever its letter case; or null.
  const std::string* field_of(std::string_view key) const;
};

// Damage after which the next record cannot be found is an InputError. Any other is the record's
// `problem`.
class RecordReader : public Interface<RecordReader> {
 public:
  virtual std::optional<Record> next() = 0;
  // Of the file as it is stored.
  virtual int64_t bytes_read() const = 0;
};

}  // namespace grappe
