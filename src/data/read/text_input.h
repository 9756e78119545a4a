// Streams a file as UTF-8 text, whatever its compression and encoding.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "io/file.h"

namespace grappe {

class ByteSource : public Interface<ByteSource> {
 public:
  // Appends some bytes. Returns false at the end.
  virtual bool read(std::string& out) = 0;
};

// The text is decompressed and converted to UTF-8, a byte-order mark is dropped, and CRLF becomes
// LF. The compression is detected from the file's contents, not from its name.
class TextInput {
 public:
  TextInput(const Readable& file, const std::string& encoding);

  // The text that has been read and not yet taken. more() invalidates the view.
  std::string_view ahead() const { return std::string_view(buffer_).substr(taken_); }
  // Extends ahead(). Returns false if the file has ended.
  bool more();
  // Reads until ahead() includes `index`. Returns false if the file ends first.
  bool reaches(size_t index) {
    while (taken_ + index >= buffer_.size()) {
      if (!more()) return false;
    }
    return true;
  }
  // Rejects a record that has grown over the limit.
  void check_size(size_t bytes, std::string_view advice) const;
  void take(size_t count);

  // The line number of the first byte of ahead(), counted from 1.
  int64_t line() const { return line_; }
  const std::string& name() const { return name_; }
  // Counts the file's bytes before decompression.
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
