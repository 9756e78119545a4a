// Resharding treats the state as named matrices, independent of any parallel layout. Initialising,
// importing, resuming and exporting all copy boxes (rectangles) of them from a source to a sink.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/file.h"
#include "ir/parameter.h"

namespace grappe {

class TensorSource {
 public:
  virtual ~TensorSource() = default;
  // Fills `out` with the box, row by row. May be called from several threads at once.
  virtual void read(const std::string& name, const Box& box, std::span<float> out) const = 0;
  // How many reads should be under way at once, to hide the latency of a network.
  virtual int concurrency() const { return 1; }
};

using SharedTensors = std::shared_ptr<const TensorSource>;

// A source whose read() is that function.
SharedTensors tensors_from(
    std::function<void(const std::string&, const Box&, std::span<float>)> read,
    int concurrency = 1);

// The same tensors, read with that many requests at once.
SharedTensors with_concurrency(const SharedTensors& source, int concurrency);

// Initial weights: each element is a function of the seed, the tensor's name and its index.
class RandomTensors : public TensorSource {
 public:
  RandomTensors(std::span<const NamedTensor> tensors, uint64_t seed, float deviation);
  void read(const std::string& name, const Box& box, std::span<float> out) const override;

 private:
  std::map<std::string, NamedTensor> tensors_;
  uint64_t seed_;
  float deviation_;
};

// Tensors that are stored in open files as contiguous boxes, which do not overlap.
class StoredTensors : public TensorSource {
 public:
  struct Slice {
    Box box;
    DType type;
    std::shared_ptr<const Readable> file;
    int64_t file_offset;
  };

  explicit StoredTensors(int concurrency = 1) : concurrency_(concurrency) {}

  int concurrency() const override { return concurrency_; }
  void add(const std::string& name, Slice slice) { slices_[name].push_back(std::move(slice)); }
  void read(const std::string& name, const Box& box, std::span<float> out) const override;

 private:
  int concurrency_;
  std::map<std::string, std::vector<Slice>> slices_;
};

// Takes the elements from `offset` on, in the type asked for.
using SliceSink = std::function<void(int64_t offset, std::span<const std::byte>)>;

// Gives the sink each piece in order, a few megabytes at a time, and reads on at least `threads`
// threads.
void reshard(const TensorSource& source, std::span<const TensorSlice> pieces, DType type,
             const SliceSink& sink, int threads = 1);

// Each tensor as one piece, end to end.
std::vector<TensorSlice> whole_slices(std::span<const NamedTensor> tensors);

}  // namespace grappe
