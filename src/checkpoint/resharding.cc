// Works in chunks of a few megabytes, which are read ahead on threads and delivered in order.
#include "checkpoint/resharding.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <future>

#include "base/error.h"
#include "base/random.h"

namespace grappe {
namespace {

constexpr int64_t kChunkElements = 1 << 19;

// Reads the rows and columns of `part`, which lies within both the slice and `box`.
void read_part(const StoredTensors::Slice& slice, const Box& part, const Box& box,
               std::span<float> out) {
  const int64_t width = slice.box.columns.size();
  const int64_t element_bytes = size_of(slice.type);
  const int64_t rows_per_read = std::max<int64_t>(1, kChunkElements / width);
  std::vector<std::byte> raw;
  for (int64_t row = part.rows.begin; row < part.rows.end; row += rows_per_read) {
    const int64_t rows = std::min(rows_per_read, part.rows.end - row);
    const int64_t first =
        (row - slice.box.rows.begin) * width + part.columns.begin - slice.box.columns.begin;
    const int64_t to =
        (row - box.rows.begin) * box.columns.size() + part.columns.begin - box.columns.begin;
    if (slice.type == DType::f32 && part.columns.size() == width && box.columns.size() == width) {
      slice.file->read_at(slice.file_offset + first * element_bytes,
                          std::as_writable_bytes(out.subspan(to, rows * width)));
      continue;
    }
    raw.resize(((rows - 1) * width + part.columns.size()) * element_bytes);
    slice.file->read_at(slice.file_offset + first * element_bytes, raw);
    for (int64_t i = 0; i < rows; ++i) {
      cast_to_f32(slice.type, raw.data() + i * width * element_bytes,
                  out.subspan(to + i * box.columns.size(), part.columns.size()));
    }
  }
}

struct Chunk {
  int64_t offset;
  std::vector<float> floats;
  std::vector<std::byte> narrow;
};

Chunk read_chunk(const TensorSource& source, const TensorSlice& piece, DType type) {
  Chunk chunk{.offset = piece.offset, .floats = std::vector<float>(piece.box.size()), .narrow = {}};
  source.read(piece.name, piece.box, chunk.floats);
  if (type == DType::f32) return chunk;
  chunk.narrow.resize(piece.box.size() / values_per_element(type) * size_of(type));
  cast_from_f32(type, chunk.floats, chunk.narrow.data());
  return chunk;
}

using Read = std::function<void(const std::string&, const Box&, std::span<float>)>;

class ComputedTensors : public TensorSource {
 public:
  ComputedTensors(Read read, int concurrency) : read_(std::move(read)), concurrency_(concurrency) {}
  int concurrency() const override { return concurrency_; }
  void read(const std::string& name, const Box& box, std::span<float> out) const override {
    read_(name, box, out);
  }

 private:
  Read read_;
  int concurrency_;
};

}  // namespace

SharedTensors tensors_from(Read read, int concurrency) {
  return std::make_shared<ComputedTensors>(std::move(read), concurrency);
}

SharedTensors with_concurrency(const SharedTensors& source, int concurrency) {
  if (concurrency <= source->concurrency()) return source;
  return tensors_from(std::bind_front(&TensorSource::read, source), concurrency);
}

RandomTensors::RandomTensors(std::span<const NamedTensor> tensors, uint64_t seed, float deviation)
    : seed_(seed), deviation_(deviation) {
  for (const NamedTensor& tensor : tensors) tensors_.emplace(tensor.name, tensor);
}

void RandomTensors::read(const std::string& name, const Box& box, std::span<float> out) const {
  const NamedTensor& tensor = tensors_.at(name);
  if (tensor.fill == Fill::zeros || tensor.fill == Fill::ones) {
    std::ranges::fill(out, tensor.fill == Fill::ones ? 1.0F : 0.0F);
    return;
  }
  const RandomStream random(seed_, name);
  const int64_t width = box.columns.size();
  for (int64_t i = 0; i < box.rows.size(); ++i) {
    const int64_t first = (box.rows.begin + i) * tensor.shape.columns + box.columns.begin;
    const std::span row = out.subspan(i * width, width);
    if (tensor.fill == Fill::normal) {
      random.fill_normal(first, deviation_, row);
      continue;
    }
    if (tensor.fill == Fill::log_rate) {
      for (int64_t j = 0; j < width; ++j)
        row[j] = static_cast<float>(std::log(std::lerp(0.01, 16, random.uniform(first + j))));
      continue;
    }
    const double bound = 1 / std::sqrt(static_cast<double>(tensor.shape.columns));
    for (int64_t j = 0; j < width; ++j)
      row[j] = static_cast<float>(bound * (2 * random.uniform(first + j) - 1));
  }
}

void StoredTensors::read(const std::string& name, const Box& box, std::span<float> out) const {
  int64_t covered = 0;
  if (const auto found = slices_.find(name); found != slices_.end()) {
    for (const Slice& slice : found->second) {
      const Box part = slice.box.intersect(box);
      if (part.size() > 0) read_part(slice, part, box, out);
      covered += part.size();
    }
  }
  if (covered != box.size()) {
    reject("the stored slices of {} do not cover rows {} to {} once", name, box.rows.begin,
           box.rows.end);
  }
}

void reshard(const TensorSource& source, std::span<const TensorSlice> pieces, DType type,
             const SliceSink& sink, int threads) {
  threads = std::max(threads, source.concurrency());
  const size_t max_pending = std::min(threads, 16);
  const std::launch policy = threads > 1 ? std::launch::async : std::launch::deferred;
  std::deque<std::future<Chunk>> pending;
  const auto deliver = [&] {
    const Chunk chunk = pending.front().get();
    pending.pop_front();
    sink(chunk.offset,
         type == DType::f32 ? std::as_bytes(std::span(chunk.floats)) : std::span(chunk.narrow));
  };
  for (const TensorSlice& piece : pieces) {
    const int64_t width = piece.box.columns.size();
    const int64_t rows = std::max<int64_t>(1, kChunkElements / width);
    for (int64_t row = piece.box.rows.begin; row < piece.box.rows.end; row += rows) {
      const TensorSlice part{
          .name = piece.name,
          .box = {piece.box.rows.intersect({row, row + rows}), piece.box.columns},
          .offset = piece.offset + (row - piece.box.rows.begin) * width / values_per_element(type)};
      if (pending.size() > max_pending) deliver();
      pending.push_back(std::async(policy, read_chunk, std::cref(source), part, type));
    }
  }
  while (!pending.empty()) deliver();
}

std::vector<TensorSlice> whole_slices(std::span<const NamedTensor> tensors) {
  std::vector<TensorSlice> pieces;
  int64_t offset = 0;
  for (const NamedTensor& tensor : tensors) {
    pieces.push_back({.name = tensor.name,
                      .box = {{0, tensor.shape.rows}, {0, tensor.shape.columns}},
                      .offset = offset});
    offset += tensor.shape.size();
  }
  return pieces;
}

}  // namespace grappe
