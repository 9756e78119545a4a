// The tolerance of an element scales with its own magnitude plus the RMS of the expected matrix.
#include "backend/reference/matrix.h"

#include <fmt/core.h>

#include <cmath>

#include "base/random.h"

namespace grappe::reference {
namespace {

std::string totals_difference(const StepTotals& actual, const StepTotals& expected) {
  const auto is_near = [](double a, double b) { return std::abs(a - b) <= 1e-6 * std::abs(b); };
  // Margins of both signs cancel, so their sum is measured against the loss.
  if (std::abs(actual.reward_margin_sum() - expected.reward_margin_sum()) >
          1e-5 * expected.loss_sum() ||
      actual.pairs_won != expected.pairs_won)
    return "other rewards";
  if (std::abs(actual.balance_loss - expected.balance_loss) > expected.balance_loss / 100'000)
    return "another balance loss";
  if (is_near(actual.loss_sum(), expected.loss_sum()) &&
      is_near(actual.squared_norm(), expected.squared_norm()) && actual.invalid == 0)
    return "";
  return fmt::format(
      "a loss of {} and squares of {}, with {} not finite, where {} and {} are right",
      actual.loss_sum(), actual.squared_norm(), actual.invalid, expected.loss_sum(),
      expected.squared_norm());
}

}  // namespace

std::vector<std::byte> Matrix::encode() const {
  if (!is_float()) return raw;
  const std::vector<float> floats(values.begin(), values.end());
  if (type == DType::f32) return of(floats, DType::f32).raw;
  std::vector<uint16_t> halves(floats.size());
  std::ranges::transform(floats, halves.begin(), float_to_bf16);
  return of(halves, DType::bf16).raw;
}

void Matrix::decode(std::vector<std::byte> bytes) {
  raw = std::move(bytes);
  if (!is_float() || values.empty()) return;
  std::vector<float> floats(values.size());
  cast_to_f32(type, raw.data(), floats);
  values.assign(floats.begin(), floats.end());
}

Matrix filled(int64_t rows, int64_t columns, DType type, double value) {
  return {.rows = rows,
          .columns = columns,
          .type = type,
          .values = std::vector<double>(rows * columns, value)};
}

Matrix unwritten(const Matrix& like) { return filled(like.rows, like.columns, like.type, NAN); }

Matrix normal(int64_t rows, int64_t columns, DType type, double deviation, uint64_t seed) {
  std::vector<float> floats(rows * columns);
  RandomStream(seed, "op").fill_normal(0, static_cast<float>(deviation), floats);
  Matrix matrix{
      .rows = rows, .columns = columns, .type = type, .values = {floats.begin(), floats.end()}};
  matrix.decode(matrix.encode());
  return matrix;
}

Matrix scalars(const StepScalars& values) { return Matrix::of(std::vector{values}, DType::u8); }

Matrix zero_totals() { return Matrix::of(std::vector{StepTotals{}}, DType::i64); }

std::string difference(const Matrix& actual, const Matrix& expected, double slack) {
  if (expected.type == DType::i64 && expected.rows == kTotalsWords)
    return totals_difference(actual.as<StepTotals>().at(0), expected.as<StepTotals>().at(0));
  if (!expected.is_float()) return actual.raw == expected.raw ? "" : "other integers";
  if (actual.values.size() != expected.values.size()) return "another size";

  double squares = 0;
  for (const double value : expected.values) squares += value * value;
  const double rms = std::sqrt(squares / static_cast<double>(expected.values.size()));
  const double tolerance = slack * rounding_of(actual.type);
  for (int64_t i = 0; i < std::ssize(expected.values); ++i) {
    const double wanted = expected.values[i];
    if (std::abs(actual.values[i] - wanted) <= tolerance * (std::abs(wanted) + rms)) continue;
    return fmt::format("{:.7g} where {:.7g} is right, at row {} and column {} of {} x {}",
                       actual.values[i], wanted, i / expected.columns, i % expected.columns,
                       expected.rows, expected.columns);
  }
  return "";
}

}  // namespace grappe::reference
