// Wraps cuDNN's fused attention in plain values, so that callers need no cuDNN headers.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/dtype.h"

namespace grappe::cuda {

// Earlier versions lack kernels that plan_attention relies on, or copy from temporaries during CUDA
// graph capture.
constexpr int64_t kMinCudnnVersion = 91900;

enum class Role : int64_t {
  query = 1,
  key,
  value,
  output,
  stats,  // the log-sum-exp of each query's scores
  output_gradient,
  query_gradient,
  key_gradient,
  value_gradient,
  query_lengths,
  key_lengths,
  query_offsets,
  key_offsets,
  value_offsets,
  output_offsets,
  stats_offsets,
};

// Dimensions are [entries, heads, tokens, head size], and strides count elements.
struct GraphTensor {
  DType type;
  std::array<int64_t, 4> sizes;
  std::array<int64_t, 4> strides;
  std::optional<Role> offsets{};  // where each entry begins, in place of the first stride
};

// Causal attention. It is the backward pass if it has an output gradient.
struct AttentionGraph {
  std::map<Role, GraphTensor> tensors;
  float scale = 1;
  int32_t window = 0;  // as in ops::Attention
  bool is_deterministic = false;
  std::optional<int64_t> max_tokens{};  // over all entries; set if it sizes the workspace
};

using Addresses = std::map<Role, void*>;

// For one stream at a time.
class Cudnn {
 public:
  struct Plan;
  struct Built {
    std::shared_ptr<Plan> plan;  // null if cuDNN rejects the graph
    int64_t workspace_bytes = 0;
    std::string refusal{};
  };

  // For the current GPU.
  Cudnn();
  // For a GPU that is not present, from its properties in cuDNN's JSON. Its plans cannot run.
  explicit Cudnn(const std::string& device_properties);
  Cudnn(const Cudnn&) = delete;
  Cudnn& operator=(const Cudnn&) = delete;
  ~Cudnn();

  static int64_t version();

  // Compiles a kernel, which takes about a second.
  Built build(const AttentionGraph& graph);
  void execute(Plan& plan, const Addresses& addresses, void* workspace, cudaStream_t stream);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace grappe::cuda
