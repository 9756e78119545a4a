// The instructions that order the work of a program or move its state, and compute nothing.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

// Copies offloaded state between the host and the device, on the stream of that direction.
struct Copy {
  static constexpr std::string_view kName = "copy";
  static constexpr OpRole kRole = OpRole::control;

  bool to_host = false;

  static void declare(Signature& s) {
    const TensorType from = s.input("from", {.type = kAnyType});
    s.output("to", like(from));
  }
  static Cost cost(const OperandTypes& operands) { return {.bytes = operands.inputs[0].bytes()}; }
  auto operator<=>(const Copy&) const = default;
};

// The compute stream waits for an instruction on another stream. Before place_waits has run, a pass
// asks for one by naming a buffer.
struct Wait {
  static constexpr std::string_view kName = "wait";
  static constexpr OpRole kRole = OpRole::control;

  int32_t instruction = -1;

  void declare(Signature& s) const {
    if (instruction < 0) s.input("awaited buffer", {.type = kAnyType});
  }
  static Cost cost(const OperandTypes& /*operands*/) { return {}; }
  auto operator<=>(const Wait&) const = default;
};

// The host reads the totals here, and decides whether the rest of the program runs.
struct Commit {
  static constexpr std::string_view kName = "commit";
  static constexpr OpRole kRole = OpRole::control;

  static void declare(Signature& /*s*/) {}
  static Cost cost(const OperandTypes& /*operands*/) { return {}; }
  auto operator<=>(const Commit&) const = default;
};

}  // namespace grappe::ops
