// Each kind of sample set is a view that holds only indices, and reads its tokens on demand.

#include "data/samples.h"

#include <algorithm>

#include "base/token.h"

namespace grappe {
namespace {

class Windows : public Samples {
 public:
  Windows(std::shared_ptr<const TokenStream> stream, RangeSet ranges, int64_t seq_len,
          std::optional<Delimiters> delimiters)
      : stream_(std::move(stream)),
        ranges_(std::move(ranges)),
        seq_len_(seq_len),
        delimiters_(delimiters) {}

  int64_t size() const override { return std::max<int64_t>(0, ranges_.size() - 1) / seq_len_; }

  void read(int64_t index, const Sequence& out) const override {
    const Range inputs = Range{index, index + 1}.scaled(seq_len_);
    stream_->read(ranges_.locate({inputs.begin, inputs.begin + 1})[0].begin, out.tokens.first(1));
    int64_t done = 0;
    std::vector<int64_t> ends;  // last tokens of documents, whose targets lie in the next one
    for (const Range range : ranges_.locate(inputs.shifted(1))) {
      stream_->read(range.begin, out.targets.subspan(done, range.size()));
      if (delimiters_) {
        for (const int64_t start : stream_->document_starts(range, *delimiters_))
          ends.push_back(done + start - range.begin);
      }
      done += range.size();
    }
    std::copy(out.targets.begin(), out.targets.end() - 1, out.tokens.begin() + 1);
    for (const int64_t end : ends) out.targets[end] = kNoTarget;
    int32_t position = 0;
    for (int64_t i = 0; i < seq_len_; ++i) {
      out.positions[i] = position++;
      if (out.targets[i] == kNoTarget) position = 0;
    }
  }

  std::vector<Extent> extents(int64_t index) const override {
    std::vector<Extent> all;
    for (const Range range : ranges_.locate(Range{index, index + 1}.scaled(seq_len_)))
      all.push_back({stream_.get(), range});
    return all;
  }

 private:
  std::shared_ptr<const TokenStream> stream_;
  RangeSet ranges_;
  int64_t seq_len_;
  std::optional<Delimiters> delimiters_;
};

class Subset : public Samples {
 public:
  Subset(SharedSamples all, std::vector<int64_t> indices)
      : all_(std::move(all)), indices_(std::move(indices)) {}

  int64_t size() const override { return std::ssize(indices_); }
  void read(int64_t index, const Sequence& out) const override { all_->read(indices_[index], out); }
  std::vector<Extent> extents(int64_t index) const override {
    return all_->extents(indices_[index]);
  }

 private:
  SharedSamples all_;
  std::vector<int64_t> indices_;
};

class Joined : public Samples {
 public:
  explicit Joined(std::vector<SharedSamples> parts) : parts_(std::move(parts)) {
    for (const SharedSamples& part : parts_) begins_.push_back(begins_.back() + part->size());
  }

  int64_t size() const override { return begins_.back(); }

  void read(int64_t index, const Sequence& out) const override {
    const auto begin = std::ranges::upper_bound(begins_, index) - 1;
    parts_[begin - begins_.begin()]->read(index - *begin, out);
  }

  std::vector<Extent> extents(int64_t index) const override {
    const auto begin = std::ranges::upper_bound(begins_, index) - 1;
    return parts_[begin - begins_.begin()]->extents(index - *begin);
  }

 private:
  std::vector<SharedSamples> parts_;
  std::vector<int64_t> begins_ = {0};
};

// One side of a held-out split. Of n samples with `held` held out, sample i is held out if the
// quotients (i + 1) * held / n and i * held / n round down differently. Rounding the other way
// enumerates the rest, so the two sides are disjoint.
class SplitSide : public Samples {
 public:
  SplitSide(SharedSamples all, int64_t size, bool is_held_out)
      : all_(std::move(all)), size_(size), is_held_out_(is_held_out) {}

  int64_t size() const override { return size_; }

  void read(int64_t index, const Sequence& out) const override {
    all_->read(index_in_all(index), out);
  }
  std::vector<Extent> extents(int64_t index) const override {
    return all_->extents(index_in_all(index));
  }

 private:
  int64_t index_in_all(int64_t index) const {
    const __int128 all = all_->size();
    const __int128 scaled = is_held_out_ ? (index + 1) * all - 1 : index * all;
    return static_cast<int64_t>(scaled / size_);
  }

  SharedSamples all_;
  int64_t size_;
  bool is_held_out_;
};

}  // namespace

SharedSamples windows_of(std::shared_ptr<const TokenStream> stream, RangeSet positions,
                         int64_t seq_len, std::optional<Delimiters> delimiters) {
  return std::make_shared<Windows>(std::move(stream), std::move(positions), seq_len, delimiters);
}

SharedSamples samples_outside(SharedSamples all, const RangeSet& positions) {
  const auto overlaps = [&](const Extent& extent) { return positions.overlaps(extent.range); };
  std::vector<int64_t> indices;
  for (int64_t index = 0; index < all->size(); ++index) {
    if (std::ranges::none_of(all->extents(index), overlaps)) indices.push_back(index);
  }
  return std::make_shared<Subset>(std::move(all), std::move(indices));
}

SharedSamples joined(std::vector<SharedSamples> parts) {
  return parts.size() == 1 ? parts[0] : std::make_shared<Joined>(std::move(parts));
}

HeldOutSplit hold_out(const SharedSamples& all, int64_t count) {
  return {std::make_shared<SplitSide>(all, all->size() - count, false),
          std::make_shared<SplitSide>(all, count, true)};
}

}  // namespace grappe
