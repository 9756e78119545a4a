// Bytes pass through a chain of sources: the file, a decompressor, and an encoding converter.

#include "data/read/text_input.h"

#define ZLIB_CONST
#include <archive.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <utility>

#include "base/encoding.h"
#include "base/error.h"
#include "base/text.h"
#include "data/read/record.h"

namespace grappe {
namespace {

constexpr size_t kBlockBytes = 1 << 16;

class FileBytes : public ByteSource {
 public:
  FileBytes(const Readable& file, int64_t& offset)
      : file_(file), size_(file.size()), offset_(offset) {}

  bool read(std::string& out) override {
    const int64_t count = std::min<int64_t>(kBlockBytes, size_ - offset_);
    out += file_.read_text_at(offset_, count);
    offset_ += count;
    return count > 0;
  }

 private:
  const Readable& file_;
  int64_t size_;
  int64_t& offset_;
};

// A source, and the bytes that were already read from it to detect its format.
struct PeekedSource {
  std::unique_ptr<ByteSource> source;
  std::string pending{};

  std::string_view front() {
    while (pending.size() < 8 && source->read(pending)) continue;
    return pending;
  }
};

// Turns one stream of bytes into another, a block at a time.
class Decoder : public ByteSource {
 public:
  Decoder(PeekedSource from, std::string name) : from_(std::move(from)), name_(std::move(name)) {}

  bool read(std::string& out) final {
    const size_t before = out.size();
    out.resize(before + kBlockBytes);
    std::span<char> room = std::span(out).subspan(before);
    do {
      std::string_view rest = from_.pending;
      decode(rest, room);
      const bool has_consumed = rest.size() < from_.pending.size();
      from_.pending.erase(0, from_.pending.size() - rest.size());
      if (room.size() < kBlockBytes || has_consumed || from_.source->read(from_.pending)) continue;
      if (!can_end || !from_.pending.empty()) refuse("it ends too early");
      finish(room);
      break;
    } while (room.size() == kBlockBytes);
    out.resize(out.size() - room.size());
    return out.size() > before;
  }

 protected:
  [[noreturn]] void refuse(std::string_view why) const {
    reject("{} is truncated or damaged: {}. Download or copy it again", name_, why);
  }

  bool can_end = true;  // whether the input may end here

 private:
  // Advances `in` and `out` past the bytes that it has used.
  virtual void decode(std::string_view& in, std::span<char>& out) = 0;
  virtual void finish(std::span<char>& /*out*/) {}

  PeekedSource from_;
  std::string name_;
};

// Gzip and Zstd avoid libarchive, which neither checks gzip's checksums nor accepts zstd's long
// windows.
class Gzip : public Decoder {
 public:
  Gzip(PeekedSource from, std::string name) : Decoder(std::move(from), std::move(name)) {
    if (inflateInit2(&stream_, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }

 private:
  void decode(std::string_view& in, std::span<char>& out) override {
    // Archivers pad the last member with zeros.
    if (can_end) in.remove_prefix(std::min(in.size(), in.find_first_not_of('\0')));
    if (can_end && in.empty()) return;
    stream_.next_in = reinterpret_cast<const Bytef*>(in.data());
    stream_.avail_in = static_cast<uInt>(in.size());
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    const int result = inflate(&stream_, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
      refuse(stream_.msg != nullptr ? stream_.msg : "it is not gzip");
    in.remove_prefix(in.size() - stream_.avail_in);
    out = out.last(stream_.avail_out);
    can_end = result == Z_STREAM_END;
    if (can_end) inflateReset(&stream_);
  }

  z_stream stream_{};
};

class Zstd : public Decoder {
 public:
  Zstd(PeekedSource from, std::string name) : Decoder(std::move(from), std::move(name)) {
    if (!context_) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, 31);  // for zstd --long=31
  }

 private:
  void decode(std::string_view& in, std::span<char>& out) override {
    if (can_end && in.empty()) return;
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    const size_t result = ZSTD_decompressStream(context_.get(), &to, &from);
    if (ZSTD_isError(result) != 0) refuse(ZSTD_getErrorName(result));
    in.remove_prefix(from.pos);
    out = out.subspan(to.pos);
    can_end = result == 0;
  }

  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

class XzOrBzip2 : public ByteSource {
 public:
  XzOrBzip2(PeekedSource from, std::string name) : from_(std::move(from)), name_(std::move(name)) {
    if (!archive_) throw std::bad_alloc();
    archive_read_support_filter_xz(archive_.get());
    archive_read_support_filter_bzip2(archive_.get());
    archive_read_support_format_raw(archive_.get());
    archive_read_support_format_empty(archive_.get());
    check(archive_read_open(archive_.get(), this, nullptr, supply, nullptr));
    archive_entry* entry = nullptr;
    is_empty_ = check(archive_read_next_header(archive_.get(), &entry)) == ARCHIVE_EOF;
  }

  bool read(std::string& out) override {
    if (is_empty_) return false;
    const size_t before = out.size();
    out.resize(before + kBlockBytes);
    out.resize(before + check(archive_read_data(archive_.get(), &out[before], kBlockBytes)));
    return out.size() > before;
  }

 private:
  // An exception must not propagate through libarchive.
  static la_ssize_t supply(archive* /*archive*/, void* context, const void** bytes) {
    auto& self = *static_cast<XzOrBzip2*>(context);
    try {
      self.supplied_ = std::exchange(self.from_.pending, {});
      if (self.supplied_.empty()) self.from_.source->read(self.supplied_);
    } catch (...) {
      self.read_error_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
    *bytes = self.supplied_.data();
    return std::ssize(self.supplied_);
  }

  la_ssize_t check(la_ssize_t result) const {
    if (read_error_) std::rethrow_exception(read_error_);
    if (result >= 0) return result;
    const char* why = archive_error_string(archive_.get());
    reject("{} is truncated or damaged: {}. Download or copy it again", name_,
           why != nullptr ? why : "it cannot be unpacked");
  }

  PeekedSource from_;
  std::string name_;
  std::string supplied_;
  std::exception_ptr read_error_;
  bool is_empty_ = false;
  std::unique_ptr<archive, decltype(&archive_read_free)> archive_{archive_read_new(),
                                                                  archive_read_free};
};

class Transcoder : public Decoder {
 public:
  Transcoder(PeekedSource from, const std::string& name, const std::string& encoding)
      : Decoder(std::move(from), name),
        converter_(encoding.c_str()),
        error_message_(
            fmt::format("{} has bytes that are not {}. Check data.encoding", name, encoding)) {}

 private:
  void decode(std::string_view& in, std::span<char>& out) override {
    if (!converter_.convert(in, out)) throw InputError(error_message_);
  }
  void finish(std::span<char>& out) override { converter_.finish(out); }

  Utf8Converter converter_;
  std::string error_message_;
};

class PassThrough : public ByteSource {
 public:
  explicit PassThrough(PeekedSource from) : from_(std::move(from)) {}

  bool read(std::string& out) override {
    if (from_.pending.empty()) return from_.source->read(out);
    out += from_.pending;
    from_.pending.clear();
    return true;
  }

 private:
  PeekedSource from_;
};

PeekedSource decompressed(PeekedSource stored, const std::string& name) {
  const std::string_view front = stored.front();
  if (front.starts_with("\x1F\x8B")) return {std::make_unique<Gzip>(std::move(stored), name)};
  // The second is a skippable frame, with which pzstd begins.
  if (front.starts_with("\x28\xB5\x2F\xFD") || front.find("\x2A\x4D\x18") == 1)
    return {std::make_unique<Zstd>(std::move(stored), name)};
  const bool is_bzip2 = front.starts_with("BZh") && front.size() >= 8 &&
                        (front.substr(4, 4) == "1AY&" || front.substr(4, 4) == "\x17rE8");
  if (is_bzip2 || front.starts_with("\xFD\x37zXZ"))
    return {std::make_unique<XzOrBzip2>(std::move(stored), name)};
  if (front.starts_with("PK\3\4")) reject("{} is packed with zip. Unpack it", name);
  return stored;
}

}  // namespace

TextInput::TextInput(const Readable& file, const std::string& encoding) : name_(file.name()) {
  PeekedSource text = decompressed({std::make_unique<FileBytes>(file, bytes_read_)}, name_);
  const bool has_mark = without_byte_order_mark(text.front()) != text.front();
  if (const char* wide = wide_encoding(text.front())) {
    text = {std::make_unique<Transcoder>(std::move(text), name_, wide)};
  } else if (!has_mark && encoding != ReadOptions().encoding) {
    text = {std::make_unique<Transcoder>(std::move(text), name_, encoding)};
  }
  if (text.front().starts_with(kLfsPointer))
    reject("{} is a Git LFS pointer, not the data. Run `git lfs pull`", name_);
  text.pending = std::string(without_byte_order_mark(text.front()));
  source_ = std::make_unique<PassThrough>(std::move(text));
}

bool TextInput::more() {
  buffer_.erase(0, taken_);
  taken_ = 0;
  const size_t before = buffer_.size();
  for (bool has_more = true; has_more && buffer_.size() == before;) {
    has_more = source_->read(block_);
    const size_t size = block_.size() - (has_more && block_.ends_with('\r') ? 1 : 0);
    buffer_ += replaced(std::string_view(block_).substr(0, size), "\r\n", "\n");
    block_.erase(0, size);
  }
  return buffer_.size() > before;
}

void TextInput::check_size(size_t bytes, std::string_view advice) const {
  if (bytes <= kMaxRecordBytes) return;
  reject("{}:{}: the record is over the limit of {}. {}", name_, line_,
         format_bytes(kMaxRecordBytes), advice);
}

void TextInput::take(size_t count) {
  const std::string_view text = ahead().substr(0, count);
  for (size_t at = text.find('\n'); at != std::string_view::npos; at = text.find('\n', at + 1))
    ++line_;
  taken_ += text.size();
}

}  // namespace grappe
