// The only file that includes cuDNN's frontend, which takes a minute to compile.

#include "backend/cuda/cudnn.h"

#include <cudnn_frontend.h>

#include "backend/cuda/check.h"

namespace grappe::cuda {
namespace {

namespace fe = cudnn_frontend;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

static_assert(CUDNN_VERSION >= kMinCudnnVersion);

void check_cudnn(cudnnStatus_t status, std::string_view action) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail("cuDNN could not {}: {}", action, cudnnGetErrorString(status));
}

fe::DataType_t frontend_type(DType type) {
  switch (type) {
    case DType::bf16: return fe::DataType_t::BFLOAT16;
    case DType::f32: return fe::DataType_t::FLOAT;
    case DType::i32: return fe::DataType_t::INT32;
    case DType::i64: return fe::DataType_t::INT64;
    default: fail("cuDNN is not used with {}", name_of(type));
  }
}

// Translates an AttentionGraph into a graph of cuDNN's frontend.
class Translator {
 public:
  Translator(const AttentionGraph& from, fe::graph::Graph& to) : from_(from), to_(to) {}

  void run() {
    to_.set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    has(Role::output_gradient) ? backward() : forward();
  }

 private:
  bool has(Role role) const { return from_.tensors.contains(role); }

  void describe(fe::graph::Tensor_attributes& tensor, Role role) {
    const auto& [type, sizes, strides, offsets] = from_.tensors.at(role);
    tensor.set_name(fmt::format("tensor{}", static_cast<int64_t>(role)))
        .set_uid(static_cast<int64_t>(role))
        .set_data_type(frontend_type(type))
        .set_dim({sizes.begin(), sizes.end()})
        .set_stride({strides.begin(), strides.end()});
    if (offsets) tensor.set_ragged_offset(input(*offsets));
  }

  Tensor input(Role role) {
    if (!inputs_.contains(role)) {
      fe::graph::Tensor_attributes tensor;
      describe(tensor, role);
      inputs_[role] = to_.tensor(tensor);
    }
    return inputs_[role];
  }

  void output(const Tensor& tensor, Role role) { describe(tensor->set_output(true), role); }

  template <class Attributes>
  Attributes masked() {
    Attributes attributes;
    attributes.set_name("attention").set_attn_scale(from_.scale).set_causal_mask(true);
    if (from_.window > 0) attributes.set_sliding_window_length(from_.window);
    if (has(Role::query_lengths)) {
      attributes.set_padding_mask(true)
          .set_seq_len_q(input(Role::query_lengths))
          .set_seq_len_kv(input(Role::key_lengths));
    }
    return attributes;
  }

  void forward() {
    const auto [y, stats] = to_.sdpa(input(Role::query), input(Role::key), input(Role::value),
                                     masked<fe::graph::SDPA_attributes>().set_generate_stats(true));
    output(y, Role::output);
    output(stats, Role::stats);
  }

  void backward() {
    auto attributes = masked<fe::graph::SDPA_backward_attributes>();
    attributes.set_deterministic_algorithm(from_.is_deterministic);
    if (const auto tokens = from_.max_tokens)
      attributes.set_max_total_seq_len_q(*tokens).set_max_total_seq_len_kv(*tokens);
    const auto [dq, dk, dv] = to_.sdpa_backward(
        input(Role::query), input(Role::key), input(Role::value), input(Role::output),
        input(Role::output_gradient), input(Role::stats), attributes);
    output(dq, Role::query_gradient);
    output(dk, Role::key_gradient);
    output(dv, Role::value_gradient);
  }

  const AttentionGraph& from_;
  fe::graph::Graph& to_;
  std::map<Role, Tensor> inputs_;
};

}  // namespace

struct Cudnn::Plan {
  fe::graph::Graph graph;
  std::unordered_map<int64_t, void*> addresses;
};

struct Cudnn::State {
  Owned<cudnnHandle_t, cudnnDestroy> handle;
  std::shared_ptr<fe::DeviceProperties> described_gpu;
};

Cudnn::Cudnn() : state_(std::make_unique<State>()) {
  cudnnHandle_t handle = nullptr;
  check_cudnn(cudnnCreate(&handle), "start");
  state_->handle.reset(handle);
}

Cudnn::Cudnn(const std::string& device_properties) : state_(std::make_unique<State>()) {
  state_->described_gpu = std::make_shared<fe::DeviceProperties>();
  fe::error_t result =
      state_->described_gpu->deserialize({device_properties.begin(), device_properties.end()});
  if (result.is_bad()) fail("cuDNN could not read a GPU's properties: {}", result.get_message());
}

Cudnn::~Cudnn() = default;

int64_t Cudnn::version() { return static_cast<int64_t>(cudnnGetVersion()); }

Cudnn::Built Cudnn::build(const AttentionGraph& graph) {
  const auto plan = std::make_shared<Plan>();
  fe::graph::Graph& built = plan->graph;
  if (state_->described_gpu) built.set_device_properties(state_->described_gpu);
  Translator(graph, built).run();
  int64_t bytes = 0;
  fe::error_t result = built.validate();
  if (result.is_good()) result = built.build_operation_graph(state_->handle.get());
  if (result.is_good())
    result = built.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
  // The frontend's own flag is documented for Hopper only.
  if (graph.is_deterministic) built.deselect_numeric_notes({fe::NumericalNote_t::NONDETERMINISTIC});
  if (result.is_good()) result = built.check_support();
  if (result.is_good()) result = built.build_plans();
  if (result.is_good()) result = built.get_workspace_size(bytes);
  if (result.is_bad()) return {.plan = nullptr, .refusal = result.get_message()};
  return {.plan = plan, .workspace_bytes = bytes};
}

void Cudnn::execute(Plan& plan, const Addresses& addresses, void* workspace, cudaStream_t stream) {
  check_cudnn(cudnnSetStream(state_->handle.get(), stream), "take the stream");
  plan.addresses.clear();  // the frontend adds pointers into the workspace
  for (const auto& [role, address] : addresses)
    plan.addresses[static_cast<int64_t>(role)] = address;
  fe::error_t result = plan.graph.execute(state_->handle.get(), plan.addresses, workspace);
  if (result.is_good()) return;
  check(cudaPeekAtLastError(), "run attention");
  fail("cuDNN could not run attention: {}", result.get_message());
}

}  // namespace grappe::cuda
