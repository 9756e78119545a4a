// A test double of cuDNN's fused attention. It sees only the graph's description, and computes in
// fp64 what NVIDIA's manual specifies for those sizes, strides, offsets and lengths. cudnn_test.cc
// tests what the real library accepts.

#include "backend/cuda/cudnn.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "cuda/doubles/runtime.h"

namespace grappe::cuda {
namespace {

using emulator::break_rule;
using emulator::runtime;
using Row = std::vector<double>;

constexpr int64_t kWorkspaceBytes = 4096;

double dot(const Row& a, const Row& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

void add_times(Row& sum, double times, const Row& row) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += times * row[i];
}

// One entry of the batch.
class Entry {
 public:
  Entry(const AttentionGraph& graph, const Addresses& addresses, int64_t index)
      : graph_(graph), addresses_(addresses), index_(index), length_(size(Role::query, 2)) {
    if (!graph.tensors.contains(Role::query_lengths)) return;
    length_ = integer<int32_t>(Role::query_lengths, index);
    const int64_t room = integer<int64_t>(Role::query_offsets, index + 1) -
                         integer<int64_t>(Role::query_offsets, index);
    if (length_ < 0 || length_ > size(Role::query, 2) ||
        length_ != integer<int32_t>(Role::key_lengths, index) ||
        length_ * graph.tensors.at(Role::query).strides[2] > room)
      break_rule("an entry of a ragged batch does not fit its place");
  }

  void compute() const {
    const bool is_backward = graph_.tensors.contains(Role::output_gradient);
    for (int64_t key_head = 0; key_head < size(Role::key, 1); ++key_head)
      is_backward ? backward(key_head) : forward(key_head);
  }

 private:
  int64_t size(Role role, int axis) const { return graph_.tensors.at(role).sizes.at(axis); }
  int64_t group() const { return size(Role::query, 1) / size(Role::key, 1); }

  template <class Integer>
  Integer integer(Role role, int64_t at) const {
    if (size_of(graph_.tensors.at(role).type) != sizeof(Integer) || at >= size(role, 0))
      break_rule("a table has another type or size than cuDNN needs");
    return static_cast<const Integer*>(addresses_.at(role))[at];
  }

  std::byte* place(Role role, int64_t head, int64_t token) const {
    const auto& [type, sizes, strides, offsets] = graph_.tensors.at(role);
    const int64_t begin = offsets ? integer<int64_t>(*offsets, index_) : index_ * strides[0];
    std::byte* address = static_cast<std::byte*>(addresses_.at(role)) +
                         (begin + head * strides[1] + token * strides[2]) * size_of(type);
    if (!emulator::is_device_memory(address, sizes[3] * size_of(type)))
      break_rule("a tensor lies outside the GPU's memory");
    return address;
  }

  std::vector<Row> read(Role role, int64_t head) const {
    std::vector<Row> rows;
    std::vector<float> floats(size(role, 3));
    for (int64_t token = 0; token < length_; ++token) {
      cast_to_f32(graph_.tensors.at(role).type, place(role, head, token), floats);
      rows.emplace_back(floats.begin(), floats.end());
    }
    return rows;
  }

  void write(Role role, int64_t head, int64_t token, const Row& row) const {
    if (runtime().has_fault("attention") && length_ > 40 && token == length_ - 1) return;
    std::byte* to = place(role, head, token);
    for (size_t i = 0; i < row.size(); ++i) {
      const auto value = static_cast<float>(row[i]);
      if (graph_.tensors.at(role).type == DType::f32) {
        reinterpret_cast<float*>(to)[i] = value;
      } else {
        reinterpret_cast<uint16_t*>(to)[i] = float_to_bf16(value);
      }
    }
  }

  // Returns the causal scores: of each query with the keys up to its own position.
  std::vector<Row> scores(const std::vector<Row>& queries, const std::vector<Row>& keys) const {
    std::vector<Row> all(length_);
    for (int64_t i = 0; i < length_; ++i) {
      for (int64_t j = 0; j <= i; ++j) all[i].push_back(graph_.scale * dot(queries[i], keys[j]));
      for (int64_t j = 0; graph_.window > 0 && j <= i - graph_.window; ++j) all[i][j] = -HUGE_VAL;
    }
    return all;
  }

  void forward(int64_t key_head) const {
    const std::vector<Row> keys = read(Role::key, key_head);
    const std::vector<Row> values = read(Role::value, key_head);
    for (int64_t head = key_head * group(); head < (key_head + 1) * group(); ++head) {
      const std::vector<Row> all = scores(read(Role::query, head), keys);
      for (int64_t i = 0; i < length_; ++i) {
        const double most = std::ranges::max(all[i]);
        double total = 0;
        for (const double score : all[i]) total += std::exp(score - most);
        Row y(size(Role::value, 3));
        for (int64_t j = 0; j <= i; ++j)
          add_times(y, std::exp(all[i][j] - most) / total, values[j]);
        write(Role::output, head, i, y);
        write(Role::stats, head, i, {most + std::log(total)});
      }
    }
  }

  void backward(int64_t key_head) const {
    const std::vector<Row> keys = read(Role::key, key_head);
    const std::vector<Row> values = read(Role::value, key_head);
    const Row zeros(size(Role::key, 3));
    std::vector<Row> dkeys(length_, zeros);
    std::vector<Row> dvalues(length_, zeros);
    for (int64_t head = key_head * group(); head < (key_head + 1) * group(); ++head) {
      const std::vector<Row> queries = read(Role::query, head);
      const std::vector<Row> all = scores(queries, keys);
      const std::vector<Row> stats = read(Role::stats, head);
      const std::vector<Row> y = read(Role::output, head);
      const std::vector<Row> dy = read(Role::output_gradient, head);
      for (int64_t i = 0; i < length_; ++i) {
        const double mean = dot(dy[i], y[i]);
        Row dquery = zeros;
        for (int64_t j = 0; j <= i; ++j) {
          const double weight = std::exp(all[i][j] - stats[i][0]);
          const double dscore = graph_.scale * weight * (dot(dy[i], values[j]) - mean);
          add_times(dquery, dscore, keys[j]);
          add_times(dkeys[j], dscore, queries[i]);
          add_times(dvalues[j], weight, dy[i]);
        }
        write(Role::query_gradient, head, i, dquery);
      }
    }
    for (int64_t j = 0; j < length_; ++j) {
      write(Role::key_gradient, key_head, j, dkeys[j]);
      write(Role::value_gradient, key_head, j, dvalues[j]);
    }
  }

  const AttentionGraph& graph_;
  const Addresses& addresses_;
  int64_t index_;
  int64_t length_;
};

}  // namespace

struct Cudnn::Plan {
  AttentionGraph graph;
};
struct Cudnn::State {};

Cudnn::Cudnn() = default;
Cudnn::~Cudnn() = default;

int64_t Cudnn::version() { return runtime().settings.cudnn_version; }

Cudnn::Built Cudnn::build(const AttentionGraph& graph) {
  const auto lock = emulator::lock_gpu();
  if (runtime().has_fault("refusal") && graph.tensors.contains(Role::output_gradient))
    return {.plan = nullptr, .refusal = "no engine was found\nengine 0: no"};
  return {.plan = std::make_shared<Plan>(Plan{graph}),
          .workspace_bytes = runtime().has_fault("workspace") ? int64_t{1} << 40 : kWorkspaceBytes};
}

void Cudnn::execute(Plan& plan, const Addresses& addresses, void* workspace, cudaStream_t stream) {
  const auto lock = emulator::lock_gpu();
  const auto is_misaligned = [](void* address) {
    return reinterpret_cast<uintptr_t>(address) % 16 != 0;
  };
  for (const auto& [role, tensor] : plan.graph.tensors) {
    if (!addresses.contains(role) || is_misaligned(addresses.at(role)))
      break_rule("cuDNN needs each tensor's address, on 16 bytes");
  }
  if (is_misaligned(workspace) || !emulator::is_device_memory(workspace, kWorkspaceBytes))
    break_rule("cuDNN's workspace is too small, or not on 16 bytes");
  ++runtime().fused_attentions;
  emulator::enqueue(stream, [graph = plan.graph, addresses, workspace] {
    std::memset(workspace, 0xff, kWorkspaceBytes);
    for (int64_t entry = 0; entry < graph.tensors.at(Role::query).sizes[0]; ++entry)
      Entry(graph, addresses, entry).compute();
  });
}

}  // namespace grappe::cuda
