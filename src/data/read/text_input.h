#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "io/file.h"

namespace grappe {

class ByteSource : public Interface<ByteSource> {
 public:
  // Appends some bytes. False at the end.
  virtual bool read(std::string& out) = 0;
};

// A file's text as it is read: it is unpacked and becomes UTF-8, a byte-order mark is dropped, and
// CRLF becomes LF. The file's contents decide how it is packed, not its name.
class TextInput {
 public:
  TextInput(const Readable& file, const std::string& encoding);

  // What has been read and not yet taken. more() moves it.
  std::string_view ahead() const { return std::string_view(buffer_).substr(taken_); }
  // Lengthens ahead(), unless the file has ended.
  bool more();
  // Reads on until ahead() has the index.
  bool reaches(size_t index) {
    while (taken_ + index >= buffer_.size()) {
      if (!more()) return false;
    }
    return true;
  }
  // Rejects a record that has grown over the limit.
  void check_size(size_t bytes, std::string_view advice) const;
  void take(size_t count);

  // Of the first byte ahead, from 1.
  int64_t line() const { return line_; }
  const std::string& name() const { return name_; }
  // Of the file as it is stored.
  int64_t bytes_read() const { return bytes_read_; }

 private:
  std::string name_;
  int64_t bytes_read_ = 0;
  std::unique_ptr<ByteSource> source_;
  std::string buffer_;
  std::string block_;  // between calls, at most a CR whose successor is not yet known
  size_t taken_ = 0;
  int64_t line_ = 1;
};

}  // namespace grappe
