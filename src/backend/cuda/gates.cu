// The GPU's gated activations: SwiGLU, GeGLU, and the gates of attention and of shared experts.
#include "backend/cuda/kernel_tools.cuh"

namespace grappe::cuda {
namespace {

__device__ Activation activation(float x, bool is_gelu) {
  if (!is_gelu) return silu(x);
  const float cubic = x * x * ops::kGeluCubic;
  const float opening = sigmoid(x * (cubic + ops::kGeluLinear));
  return {x * opening, fmaf(x * opening * fmaf(cubic, 3, ops::kGeluLinear), 1 - opening, opening)};
}

template <class T, int N>
void glu(const Launch& launch, const Queue& queue) {
  const T* x = launch.inputs[0].as<T>();
  T* y = launch.outputs[0].as<T>();
  const bool is_gelu = launch.op.forward<ops::SwiGlu>().is_gelu;
  const int64_t width = launch.outputs[0].columns;
  for_each(queue, launch.outputs[0].size() / N, [=] __device__(int64_t pack) {
    const int64_t at = pack * N + pack * N / width * width;
    const Floats<N> gates = load<N>(x + at);
    Floats<N> ups = load<N>(x + at + width);
    for (int i = 0; i < N; ++i) ups[i] *= activation(gates[i], is_gelu).value;
    store(ups, y + pack * N);
  });
}

template <class T, int N>
void glu_backward(const Launch& launch, const Queue& queue) {
  const T* dy = launch.inputs[0].as<T>();
  const T* x = launch.inputs[1].as<T>();
  T* dx = launch.outputs[0].as<T>();
  T* y = launch.outputs.size() > 1 ? launch.outputs[1].as<T>() : nullptr;
  const bool is_gelu = launch.op.forward<ops::SwiGlu>().is_gelu;
  const int64_t width = launch.inputs[0].columns;
  for_each(queue, launch.inputs[0].size() / N, [=] __device__(int64_t pack) {
    const int64_t at = pack * N + pack * N / width * width;
    const Floats<N> gradients = load<N>(dy + pack * N);
    Floats<N> gates = load<N>(x + at);
    Floats<N> ups = load<N>(x + at + width);
    Floats<N> products;
    for (int i = 0; i < N; ++i) {
      const Activation gate = activation(gates[i], is_gelu);
      products[i] = ups[i] * gate.value;
      gates[i] = gradients[i] * ups[i] * gate.slope;
      ups[i] = gradients[i] * gate.value;
    }
    store(gates, dx + at);
    store(ups, dx + at + width);
    if (y != nullptr) store(products, y + pack * N);
  });
}

__device__ Activation gate_factor(float x, bool is_silu) {
  if (is_silu) return silu(x);
  const float opening = sigmoid(x);
  return {opening, opening * (1 - opening)};
}

// The forward pass has no `dy`, and `out` is its result.
template <class T>
struct GateRows {
  bool is_silu;
  bool is_by_token;
  int64_t rows;
  int64_t width;
  const T* x;
  const T* gates;
  const T* dy;
  T* out;
  T* dgates;
};

// A warp takes a row.
template <class T, int N>
__global__ void __launch_bounds__(kThreads, 2) gate_kernel(GateRows<T> g) {
  const int64_t row = thread_index() / kLanes;
  if (row >= g.rows) return;
  float sum = 0;
  for (int64_t column = int64_t{lane_index()} * N; column < g.width;
       column += int64_t{kLanes} * N) {
    const int64_t at = row * g.width + column;
    const Floats<N> x = load<N>(g.x + at);
    Floats<N> values = g.dy != nullptr ? load<N>(g.dy + at) : x;
    Floats<N> gates = g.is_by_token ? Floats<N>{} : load<N>(g.gates + at);
    for (int i = 0; i < N; ++i) {
      const Activation factor =
          gate_factor(g.is_by_token ? static_cast<float>(g.gates[row]) : gates[i], g.is_silu);
      gates[i] = values[i] * x[i] * factor.slope;
      sum += gates[i];
      values[i] *= factor.value;
    }
    store(values, g.out + at);
    if (g.dy != nullptr && !g.is_by_token) store(gates, g.dgates + at);
  }
  if (g.dy == nullptr || !g.is_by_token) return;
  sum = across_warp(sum, Sum());
  if (lane_index() == 0) g.dgates[row] = static_cast<T>(sum);
}

template <class T, int N>
void apply_gate(const Launch& launch, const Queue& queue) {
  const std::vector<Operand>& in = launch.inputs;
  start(queue, gate_kernel<T, N>, ceil_div(in[0].rows, kWarps),
        GateRows<T>{.is_silu = launch.op.forward<ops::Gate>().is_silu,
                    .is_by_token =
                        in[1].columns<in[0].columns, .rows = in[0].rows, .width = in[0].columns,
                                      .x = in[0].as<T>(), .gates = in[1].as<T>(), .dy = in.size()> 2
                            ? in[2].as<T>()
                            : nullptr,
                    .out = launch.outputs[0].as<T>(),
                    .dgates = launch.outputs.back().as<T>()});
}

}  // namespace

void swiglu(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(glu, inputs[0], launch.outputs[0].columns)
}

void swiglu_backward(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(glu_backward, inputs[0], launch.inputs[0].columns)
}

void gate(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(apply_gate, inputs[0], launch.inputs[0].columns)
}

}  // namespace grappe::cuda
