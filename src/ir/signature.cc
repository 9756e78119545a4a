// Matches operands against their patterns, and reports the mismatches.
#include "ir/signature.h"

#include <bit>

#include "base/error.h"
#include "ir/step_values.h"

namespace grappe {

std::optional<DType> DTypeSet::only() const {
  if (!std::has_single_bit(bits_)) return std::nullopt;
  return static_cast<DType>(std::countr_zero(bits_));
}

void Signature::require(bool condition, std::string_view what) const {
  if (!condition) fail("{}: {}", op_name_, what);
}

void Signature::check(std::string_view name, const TensorType& actual,
                      const OperandPattern& pattern) const {
  const auto check_extent = [&](std::optional<int64_t> wanted, int64_t extent, const char* unit) {
    if (wanted.value_or(extent) == extent) return;
    fail("{}: {} has the wrong shape: {} {}, where {} are needed", op_name_, name, extent, unit,
         *wanted);
  };
  check_extent(pattern.rows, actual.rows, "rows");
  check_extent(pattern.columns, actual.columns, "columns");
  check_extent(pattern.elements, actual.size(), "elements");
  if (!pattern.type.contains(actual.type))
    fail("{}: {} has the wrong type, {}", op_name_, name, name_of(actual.type));
}

TensorType Signature::input(std::string_view name, const OperandPattern& pattern) {
  if (!has_more_inputs()) fail("{}: the input {} is missing", op_name_, name);
  const TensorType actual = operands_.inputs[inputs_++];
  check(name, actual, pattern);
  return actual;
}

TensorType Signature::output(std::string_view name, const OperandPattern& pattern) {
  if (mode_ == Mode::infer_outputs) {
    const std::optional<DType> type = pattern.type.only();
    const std::optional<int64_t> rows = pattern.elements ? 1 : pattern.rows;
    const std::optional<int64_t> columns = pattern.elements ? pattern.elements : pattern.columns;
    if (!rows || !columns || !type)
      fail("{}: the inputs do not decide the shape and type of {}", op_name_, name);
    operands_.outputs.push_back({.rows = *rows, .columns = *columns, .type = *type});
  }
  if (!has_more_outputs()) fail("{}: the output {} is missing", op_name_, name);
  const TensorType actual = operands_.outputs[outputs_++];
  check(name, actual, pattern);
  return actual;
}

TensorType Signature::token_input(std::string_view name, std::optional<int64_t> tokens) {
  return input(name, {.rows = tokens, .columns = 1, .type = DType::i32});
}

void Signature::scalars_input() {
  input("scalars", {.elements = sizeof(StepScalars), .type = DType::u8});
}

void Signature::totals_output() {
  output("totals", {.elements = kTotalsWords, .type = DType::i64});
}

}  // namespace grappe
