// The GPU's kernels that move tokens to and from their experts, and the experts' activation.
#include "backend/cuda/kernel_tools.cuh"

namespace grappe::cuda {
namespace {

// In these two, a thread takes one pack of a token. With `by_choice`, each choice counts as a
// token.
template <class T, int N>
void copy_to_rows(const Launch& launch, const Queue& queue) {
  const T* x = launch.inputs[0].as<T>();
  const auto* rows = launch.inputs[1].as<int32_t>();
  T* sorted = launch.outputs[0].as<T>();
  const int64_t width = launch.outputs[0].columns;
  const int64_t choices = launch.op.as<ops::Permute>().by_choice ? 1 : launch.inputs[1].columns;
  for_each(queue, launch.inputs[0].size() / N, [=] __device__(int64_t pack) {
    const int32_t* own = rows + pack * N / width * choices;
    if (own[0] == ops::kUnrouted) return;
    const Floats<N> values = load<N>(x + pack * N);
    for (int64_t i = 0; i < choices; ++i) store(values, sorted + own[i] * width + pack * N % width);
  });
}

template <class T, int N>
void sum_rows(const Launch& launch, const Queue& queue) {
  const auto op = launch.op.as<ops::Unpermute>();
  const T* sorted = launch.inputs[0].as<T>();
  const auto* rows = launch.inputs[1].as<int32_t>();
  T* y = launch.outputs[0].as<T>();
  const int64_t width = launch.inputs[0].columns;
  const int64_t choices = op.by_choice ? 1 : launch.inputs[1].columns;
  for_each(queue, launch.outputs[0].size() / N, [=] __device__(int64_t pack) {
    const int32_t* own = rows + pack * N / width * choices;
    const int64_t count = own[0] == ops::kUnrouted ? 0 : choices;
    if (count == 0 && op.accumulate) return;
    Floats<N> sum{};
    for (int64_t i = 0; i < count; ++i)
      sum = sum + load<N>(sorted + own[i] * width + pack * N % width);
    if (op.accumulate) {
      for (int i = 0; i < N; ++i) sum[i] = static_cast<float>(static_cast<T>(sum[i]));
      sum = sum + load<N>(y + pack * N);
    }
    store(sum, y + pack * N);
  });
}

// The two factors of the activation, and their slopes. A NaN passes through the limits.
struct GluFactors {
  __device__ GluFactors(const ops::Glu& glu, float raw_gate, float raw_up) {
    const bool clamps_gate = raw_gate > glu.limit;
    const bool clamps_up = fabsf(raw_up) > glu.limit;
    const float gate = clamps_gate ? glu.limit : raw_gate;
    const float opening = sigmoid(gate * glu.sharpness);
    gated = gate * opening;
    gated_slope = clamps_gate ? 0 : fmaf(gated * glu.sharpness, 1 - opening, opening);
    up = (clamps_up ? copysignf(glu.limit, raw_up) : raw_up) + glu.up_offset;
    up_slope = clamps_up ? 0 : 1;
  }

  float gated;
  float gated_slope;
  float up;
  float up_slope;
};

// The forward pass has no `dy`, and `out` is its result.
template <class T>
struct GluRows {
  ops::Glu glu;
  const T* dy;
  const T* gate_up;
  const float* weights;
  const int32_t* end;  // of the rows in use
  int64_t width;
  int64_t warps;
  T* out;
  float* dweights;
};

// The grid is sized for even loads, and a warp takes further rows where there are more.
template <class T, int N>
__global__ void __launch_bounds__(kThreads) glu_kernel(GluRows<T> rows) {
  const int64_t width = rows.width;
  for (int64_t row = thread_index() / kLanes; row < *rows.end; row += rows.warps) {
    const float weight = rows.weights[row];
    float dweight = 0;
    for (int64_t column = int64_t{lane_index()} * N; column < width;
         column += int64_t{kLanes} * N) {
      const int64_t at = 2 * row * width + column;
      Floats<N> gates = load<N>(rows.gate_up + at);
      Floats<N> ups = load<N>(rows.gate_up + at + width);
      if (rows.dy == nullptr) {
        for (int i = 0; i < N; ++i) {
          const GluFactors factors(rows.glu, gates[i], ups[i]);
          ups[i] = factors.gated * factors.up * weight;
        }
        store(ups, rows.out + row * width + column);
        continue;
      }
      const Floats<N> dy = load<N>(rows.dy + row * width + column);
      for (int i = 0; i < N; ++i) {
        const GluFactors factors(rows.glu, gates[i], ups[i]);
        dweight = fmaf(dy[i], factors.gated * factors.up, dweight);
        gates[i] = dy[i] * weight * factors.up * factors.gated_slope;
        ups[i] = dy[i] * weight * factors.gated * factors.up_slope;
      }
      store(gates, rows.out + at);
      store(ups, rows.out + at + width);
    }
    if (rows.dy == nullptr) continue;
    dweight = across_warp(dweight, Sum());
    if (lane_index() == 0) rows.dweights[row] = dweight;
  }
}

template <class T, int N>
void activate(const Launch& launch, const Queue& queue) {
  const bool is_backward = launch.op.is<ops::ExpertGluBackward>();
  const Operand& gate_up = launch.inputs[is_backward ? 1 : 0];
  const Operand& offsets = launch.inputs.back();
  const int64_t blocks = ceil_div(launch.op.expert_groups().value().even_rows, kWarps);
  start(queue, glu_kernel<T, N>, blocks,
        GluRows<T>{.glu = is_backward ? launch.op.as<ops::ExpertGluBackward>().glu
                                      : launch.op.as<ops::ExpertGlu>().glu,
                   .dy = is_backward ? launch.inputs[0].as<T>() : nullptr,
                   .gate_up = gate_up.as<T>(),
                   .weights = launch.inputs[is_backward ? 2 : 1].as<float>(),
                   .end = offsets.as<int32_t>() + offsets.size() - 1,
                   .width = gate_up.columns / 2,
                   .warps = blocks * kWarps,
                   .out = launch.outputs[0].as<T>(),
                   .dweights = is_backward ? launch.outputs[1].as<float>() : nullptr});
}

}  // namespace

void permute(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(copy_to_rows, inputs[0], launch.outputs[0].columns)
}

void unpermute(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(sum_rows, inputs[0], launch.inputs[0].columns)
}

void expert_glu(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(activate, inputs[0], launch.outputs[0].columns)
}

void expert_glu_backward(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(activate, inputs[0], launch.inputs[0].columns)
}

}  // namespace grappe::cuda
