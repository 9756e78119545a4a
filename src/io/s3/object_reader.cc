// The request that finds the object's size also brings its header.
#include "io/s3/object_reader.h"

#include <algorithm>
#include <cstring>

namespace grappe {

ObjectReader::ObjectReader(S3Object object, int64_t read_ahead_bytes)
    : object_(std::move(object)), read_ahead_bytes_(read_ahead_bytes) {
  constexpr int64_t kHeaderBytes = 4096;
  std::optional<S3Object::Contents> start = object_.read_start(kHeaderBytes);
  if (!start) object_.raise_absent();
  info_ = start->info;
  window_ = std::make_shared<const Window>(Window{0, std::move(start->bytes)});
}

void ObjectReader::read_at(int64_t offset, std::span<std::byte> out) const {
  constexpr int64_t kFirstWindowBytes = 256 << 10;
  if (out.empty()) return;
  const int64_t end = offset + std::ssize(out);
  if (end > size()) reject("{} is truncated: it ends at byte {}", name(), size());
  std::unique_lock lock(mutex_);
  std::shared_ptr<const Window> window = window_;
  lock.unlock();

  const int64_t window_end = window->offset + std::ssize(window->bytes);
  if (offset < window->offset || end > window_end) {
    const bool follows = offset >= window->offset && offset <= window_end;
    const int64_t wanted = std::max(kFirstWindowBytes, follows ? 2 * std::ssize(window->bytes) : 0);
    const int64_t bytes = std::min({wanted, read_ahead_bytes_, size() - offset});
    if (bytes <= std::ssize(out)) return object_.read_at(info_.etag, offset, out);
    Window next{offset, std::string(bytes, '\0')};
    object_.read_at(info_.etag, offset, std::as_writable_bytes(std::span(next.bytes)));
    window = std::make_shared<const Window>(std::move(next));
    lock.lock();
    window_ = window;
  }
  std::memcpy(out.data(), &window->bytes[offset - window->offset], out.size());
}

}  // namespace grappe
