// The inputs are periodic noise, so the host can compute any element without holding the operands.
#include "health/checks/fast_paths.h"

#include <fmt/core.h>

#include <array>
#include <cmath>

#include "backend/attention_plan.h"
#include "backend/matmul_operands.h"
#include "backend/reference/matrix.h"
#include "base/random.h"

namespace grappe {
namespace {

constexpr int64_t kNoisePeriod = 262'139;  // a prime, so that no two rows repeat each other
constexpr int kSampledLines = 12;          // rows of a matmul's result, and as many columns

// Standard normal values that repeat, so that the host knows each element of a large operand.
struct Noise {
  reference::Matrix period;
  int64_t columns;

  double at(int64_t row, int64_t column, bool is_transposed = false) const {
    if (is_transposed) std::swap(row, column);
    return period.values[(row * columns + column) % period.columns];
  }
};

Noise fill_with_noise(Device& device, const Operand& operand, uint64_t seed) {
  Noise noise{reference::normal(1, std::min(kNoisePeriod, operand.size()), operand.type, 1, seed),
              operand.columns};
  fill_with_pattern(device, operand, noise.period.raw);
  return noise;
}

std::vector<std::byte> download_bytes(Device& device, const std::byte* data, int64_t size) {
  std::vector<std::byte> bytes(size);
  device.download(data, bytes);
  return bytes;
}

// The indices to check: the first, the last, and some random ones.
std::vector<int64_t> sampled_lines(int64_t count) {
  const RandomStream random(count, "lines");
  std::vector<int64_t> lines = {0, count - 1};
  for (int i = 2; i < kSampledLines; ++i)
    lines.push_back(static_cast<int64_t>(random.bits(i) % count));
  return lines;
}

std::string check_matmul(Device& device, const Launch& launch) {
  const MatmulOperands p(launch);
  const Noise a = fill_with_noise(device, p.a, 1);
  const Noise b = fill_with_noise(device, p.b, 2);
  const Noise before = fill_with_noise(device, p.c, 3);
  device.prepare({launch})();
  // Tensor cores truncate as they sum, even into fp32.
  double tolerance = 2e-4;
  if (p.c.type == DType::bf16) {
    tolerance = 1e-2;
  } else if (p.a.type == DType::bf16) {
    tolerance = 2e-3;
  }
  const int64_t row_bytes = p.n * size_of(p.c.type);
  std::vector<float> actual(p.n);
  for (const int64_t row : sampled_lines(p.m)) {
    cast_to_f32(p.c.type, download_bytes(device, p.c.data + row * row_bytes, row_bytes).data(),
                actual);
    for (const int64_t column : sampled_lines(p.n)) {
      double expected = p.accumulate ? before.at(row, column) : 0;
      for (int64_t i = 0; i < p.k; ++i)
        expected += a.at(row, i, p.a_transposed) * b.at(i, column, p.b_transposed);
      if (std::abs(actual[column] - expected) <= tolerance * (std::abs(expected) + std::sqrt(p.k)))
        continue;
      return fmt::format(
          "{} of {} x {} by {} x {} in {} gives {:.6g} where {:.6g} is right, at row {} and column "
          "{}",
          launch.op.name(), p.m, p.k, p.k, p.n, name_of(p.a.type), actual[column], expected, row,
          column);
    }
  }
  return "";
}

// How a sequence is filled with documents. `dense` has as many as a ragged batch can hold.
enum class Packing { mixed, whole, dense, padding };

int64_t document_length(Packing packing, size_t document, int64_t length) {
  const std::array<int64_t, 10> mixed = {1, 2, 33, 1, 31, 100, 32, 257, length / 3 + 1, 64};
  switch (packing) {
    case Packing::mixed: return mixed.at(document % mixed.size());
    case Packing::whole: return length;
    case Packing::dense: return std::min(kShortestRagged, length / 2 + 1);
    case Packing::padding: break;
  }
  return 1;
}

void upload_positions(Device& device, const Launch& launch, int64_t length, Packing packing) {
  std::vector<int32_t> positions;
  size_t document = 0;
  for (int64_t end = length; end <= launch.inputs[0].rows; end += length) {
    while (std::ssize(positions) < end) {
      const int64_t size = document_length(packing, document++, length);
      for (int32_t i = 0; i < size && std::ssize(positions) < end; ++i) positions.push_back(i);
    }
  }
  device.upload(std::as_bytes(std::span(positions)), launch.inputs.back().data);
}

// Compares vectors of `width` elements, such as one token's head. Describes the first whose error
// exceeds `tolerance` times the sum of its expected norm and the RMS norm of all vectors.
std::string compare_vectors(const Operand& like, std::span<const std::byte> actual,
                            std::span<const std::byte> expected, int64_t width, double tolerance,
                            int64_t first_row = 0) {
  const int64_t vectors = std::ssize(actual) / size_of(like.type) / width;
  std::vector<float> actual_values(width);
  std::vector<float> expected_values(width);
  std::vector<double> squared_norms(vectors);
  std::vector<double> squared_errors(vectors);
  double mean_squared_norm = 0;
  for (int64_t index = 0; index < vectors; ++index) {
    cast_to_f32(like.type, &actual[index * width * size_of(like.type)], actual_values);
    cast_to_f32(like.type, &expected[index * width * size_of(like.type)], expected_values);
    for (int64_t i = 0; i < width; ++i) {
      const double error = actual_values[i] - expected_values[i];
      squared_norms[index] += expected_values[i] * expected_values[i];
      squared_errors[index] += error * error;
    }
    mean_squared_norm += squared_norms[index] / static_cast<double>(vectors);
  }
  for (int64_t index = 0; index < vectors; ++index) {
    const double error = std::sqrt(squared_errors[index]) /
                         (std::sqrt(squared_norms[index]) + std::sqrt(mean_squared_norm));
    if (squared_errors[index] == 0 || error <= tolerance) continue;
    return fmt::format("by {:.1f}%, from row {} and column {} of {} x {}", 100 * error,
                       first_row + index * width / like.columns, index * width % like.columns,
                       like.rows, like.columns);
  }
  return "";
}

// For compare_vectors.
struct Comparison {
  int64_t width;
  double tolerance;
};

// Has a comparison for each output.
std::string compare_with_unfused(Device& device, const Launch& launch, int64_t workspace_bytes,
                                 const std::vector<Comparison>& comparisons) {
  Launch unfused = launch;
  unfused.is_unfused = true;
  device.launch(unfused);
  std::vector<std::vector<std::byte>> expected;
  for (const Operand& output : launch.outputs) {
    expected.push_back(download_bytes(device, output.data, output.bytes()));
    fill_with_noise(device, output, 3);  // so that what the fused kernel leaves unwritten shows
  }
  // In a step, the workspace may hold anything.
  fill_with_pattern(
      device, {.data = launch.workspace, .type = DType::u8, .rows = 1, .columns = workspace_bytes},
      std::vector(size_t{1} << 22, std::byte{0xff}));
  device.prepare({launch})();
  for (size_t i = 0; i < expected.size(); ++i) {
    const Operand& output = launch.outputs[i];
    const auto [width, tolerance] = comparisons.at(i);
    const std::string error = compare_vectors(
        output, download_bytes(device, output.data, output.bytes()), expected[i], width, tolerance);
    if (!error.empty()) return error;
  }
  return "";
}

// Gives a backward pass the outputs of its forward pass.
void run_forward(Device& device, const Launch& backward) {
  const std::vector<Operand>& in = backward.inputs;
  const auto& attention = backward.op.forward<ops::Attention>();
  Launch forward{.op = attention,
                 .inputs = {in[1]},
                 .outputs = {in[2], in[3]},
                 .workspace = backward.workspace,
                 .is_unfused = true};
  if (attention.masks_documents) forward.inputs.push_back(in.back());
  device.launch(forward);
}

std::string check_attention(Device& device, const Launch& launch, int64_t workspace_bytes) {
  const auto& attention = launch.op.forward<ops::Attention>();
  const bool is_backward = launch.op.is<ops::AttentionBackward>();
  const int64_t sequences = launch.inputs[0].rows / attention.seq_len;
  fill_with_noise(device, launch.inputs[0], 1);
  if (is_backward) fill_with_noise(device, launch.inputs[1], 2);
  const std::vector packings =
      attention.masks_documents
          ? std::vector{Packing::mixed, Packing::whole, Packing::dense, Packing::padding}
          : std::vector{Packing::whole};
  for (const Packing packing : packings) {
    if (attention.masks_documents) upload_positions(device, launch, attention.seq_len, packing);
    if (is_backward) run_forward(device, launch);
    const std::string error = compare_with_unfused(device, launch, workspace_bytes,
                                                   {{attention.heads.size, 0.05}, {1, 0.005}});
    if (error.empty()) continue;
    const Heads heads = attention.heads;
    return fmt::format(
        "fused {} of {} x {} {}tokens, with {} query and {} key heads of size {}, differs from the "
        "unfused {}",
        launch.op.name(), sequences, attention.seq_len, attention.masks_documents ? "packed " : "",
        heads.query, heads.key_value, heads.size, error);
  }
  return "";
}

std::string check_delta_rule(Device& device, const Launch& launch, int64_t workspace_bytes) {
  const auto& op = launch.op.forward<ops::DeltaRule>();
  fill_with_noise(device, launch.inputs[0], 1);
  // Betas below 1, and decays so slight that a state lasts for several chunks.
  const RandomStream random(0, "gates");
  std::vector<float> gates(launch.inputs[1].size());
  for (int64_t i = 0; i < std::ssize(gates); ++i) {
    const float fraction = static_cast<float>(random.bits(i) % 1000) / 1000;
    gates[i] = i / op.heads.values % 2 == 0 ? fraction : -0.02F * fraction;
  }
  device.upload(std::as_bytes(std::span(gates)), launch.inputs[1].data);
  if (launch.op.is<ops::DeltaRuleBackward>()) {
    for (const int input : {2, 3}) fill_with_noise(device, launch.inputs[input], input + 2);
  }
  if (op.masks_documents) upload_positions(device, launch, op.seq_len, Packing::mixed);
  const std::string error =
      compare_with_unfused(device, launch, workspace_bytes,
                           {{launch.outputs[0].columns, 0.05}, {launch.outputs[1].columns, 0.05}});
  if (error.empty()) return "";
  return fmt::format("{} on tensor cores differs from the plain kernel {}", launch.op.name(),
                     error);
}

// The rows to compare, as runs. Of a large result, they are spread from its first row to its last,
// and lie around the `edges` between experts.
std::vector<Range> runs_to_compare(int64_t rows, std::span<const int32_t> edges) {
  constexpr int64_t kRuns = 256;
  constexpr int64_t kRunRows = 16;
  if (rows <= kRuns * kRunRows) return {{0, rows}};
  std::vector<Range> runs;
  runs.reserve(kRuns + edges.size());
  for (int64_t run = 0; run < kRuns; ++run)
    runs.push_back(Range{0, kRunRows}.shifted(run * (rows - kRunRows) / (kRuns - 1)));
  for (const int32_t edge : edges) runs.push_back(Range{edge - 2, edge + 2}.intersect({0, rows}));
  return runs;
}

// Uneven loads: the first expert has no row, the second has one, and the last has half.
std::vector<int32_t> uneven_offsets(const ops::ExpertGroups& groups) {
  std::vector<int32_t> offsets(groups.offsets());
  const int64_t last = groups.offsets() - 1;
  for (int64_t i = groups.sources + 1; i < last; ++i)
    offsets[i] = i <= int64_t{2} * groups.sources
                     ? 1
                     : static_cast<int32_t>(std::max<int64_t>(1, i * groups.even_rows / 2 / last));
  offsets[last] = groups.even_rows;
  return offsets;
}

std::string check_grouped_matmul(Device& device, const Launch& launch) {
  const ops::ExpertGroups groups = launch.op.expert_groups().value();
  const auto in_use = [&](Operand x, bool has_tokens) {
    if (has_tokens) x.rows = groups.even_rows;
    return x;
  };
  const bool is_for_weights = launch.op.is<ops::GroupedWeightGradient>();
  const Operand result = in_use(launch.outputs[0], !is_for_weights);
  fill_with_noise(device, in_use(launch.inputs[0], true), 1);
  fill_with_noise(device, in_use(launch.inputs[1], is_for_weights), 2);
  const std::vector<int32_t> offsets = uneven_offsets(groups);
  device.upload(std::as_bytes(std::span(offsets)), launch.inputs[2].data);
  const std::vector<Range> runs =
      runs_to_compare(result.rows, std::span(offsets).first(is_for_weights ? 0 : offsets.size()));
  const int64_t row_bytes = result.columns * size_of(result.type);
  const auto run = [&](bool is_unfused) {
    Launch variant = launch;
    variant.is_unfused = is_unfused;
    fill_with_noise(device, result, 3);
    device.prepare({variant})();
    std::vector<std::vector<std::byte>> parts;
    parts.reserve(runs.size());
    for (const Range rows : runs)
      parts.push_back(
          download_bytes(device, result.data + rows.begin * row_bytes, rows.size() * row_bytes));
    return parts;
  };
  const auto actual = run(false);
  const auto expected = run(true);
  for (size_t i = 0; i < runs.size(); ++i) {
    const std::string error =
        compare_vectors(result, actual[i], expected[i], result.columns, 0.005, runs[i].begin);
    if (error.empty()) continue;
    return fmt::format("{} of {} experts on tensor cores differs from the plain kernel {}",
                       launch.op.name(), groups.experts, error);
  }
  return "";
}

}  // namespace

bool has_fast_path(const Op& op) {
  return op.is_matmul() || op.is_grouped_matmul() || op.is_attention() || op.is_delta_rule();
}

std::string check_fast_path(Device& device, const Launch& launch, int64_t workspace_bytes) {
  if (launch.inputs[0].size() == 0 || launch.outputs[0].size() == 0) return "";
  if (launch.op.is_grouped_matmul()) return check_grouped_matmul(device, launch);
  if (launch.op.is_delta_rule()) return check_delta_rule(device, launch, workspace_bytes);
  return launch.op.is_matmul() ? check_matmul(device, launch)
                               : check_attention(device, launch, workspace_bytes);
}

}  // namespace grappe
