// Computes each tensor's mean row once, and returns it for every row beyond the stored ones.
#include "interop/grown_tensors.h"

#include <algorithm>

namespace grappe {
namespace {

std::vector<float> mean_row(const TensorSource& source, const NamedTensor& tensor) {
  constexpr int64_t kRowsAtOnce = 256;
  const auto [rows, columns] = tensor.shape;
  std::vector<double> sums(columns);
  std::vector<float> values;
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    const Box box{{first, std::min(first + kRowsAtOnce, rows)}, {0, columns}};
    values.resize(box.rows.size() * columns);
    source.read(tensor.name, box, values);
    for (int64_t i = 0; i < std::ssize(values); ++i) sums[i % columns] += values[i];
  }
  std::vector<float> mean(columns);
  for (int64_t i = 0; i < columns; ++i)
    mean[i] = static_cast<float>(sums[i] / static_cast<double>(rows));
  return mean;
}

class GrownTensors : public TensorSource {
 public:
  GrownTensors(std::shared_ptr<const TensorSource> source, std::span<const NamedTensor> shorter)
      : source_(std::move(source)) {
    for (const NamedTensor& tensor : shorter)
      growths_[tensor.name] = {tensor.shape.rows, mean_row(*source_, tensor)};
  }

  void read(const std::string& name, const Box& box, std::span<float> out) const override {
    const auto found = growths_.find(name);
    if (found == growths_.end()) return source_->read(name, box, out);
    const auto& [stored_rows, mean] = found->second;
    const Range stored = box.rows.intersect({0, stored_rows});
    const int64_t width = box.columns.size();
    if (!stored.empty())
      source_->read(name, {stored, box.columns}, out.first(stored.size() * width));
    for (int64_t row = stored.size(); row < box.rows.size(); ++row)
      std::copy_n(mean.begin() + box.columns.begin, width, out.begin() + row * width);
  }

 private:
  struct Growth {
    int64_t stored_rows = 0;
    std::vector<float> mean;
  };

  std::shared_ptr<const TensorSource> source_;
  std::map<std::string, Growth> growths_;
};

}  // namespace

std::shared_ptr<const TensorSource> with_mean_rows(std::shared_ptr<const TensorSource> source,
                                                   std::span<const NamedTensor> shorter) {
  return shorter.empty() ? source : std::make_shared<GrownTensors>(std::move(source), shorter);
}

}  // namespace grappe
