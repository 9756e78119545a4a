// Decodes the instruction's VEX prefix, and keeps the tile registers in thread-local memory.
#include "support/amx_emulator.h"

#if defined(__x86_64__)
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace grappe::test {
namespace {

constexpr size_t kSide = 16;
using Tile = std::array<std::array<uint32_t, kSide>, kSide>;

enum Opcode : uint8_t { kConfigure = 0x49, kMove = 0x4b, kMultiply = 0x5c };
enum Prefix : uint8_t { kF3 = 2, kF2 = 3 };

greg_t register_value(const mcontext_t& machine, unsigned number) {
  constexpr std::array kOrder = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                 REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                 REG_R12, REG_R13, REG_R14, REG_R15};
  return machine.gregs[kOrder[number]];
}

// The kernels' addresses are a base and a scaled stride, without a displacement.
void move(const mcontext_t& machine, const uint8_t* code, bool stores, Tile& tile) {
  const unsigned extensions = ~unsigned{code[1]};
  const unsigned sib = code[5];
  const greg_t base = register_value(machine, (sib & 7U) | (extensions >> 5 & 1U) << 3);
  const greg_t stride = register_value(machine, (sib >> 3 & 7U) | (extensions >> 6 & 1U) << 3)
                        << (sib >> 6);
  for (size_t row = 0; row < kSide; ++row) {
    void* memory = std::bit_cast<void*>(base + static_cast<greg_t>(row) * stride);
    std::memcpy(stores ? memory : tile[row].data(), stores ? tile[row].data() : memory,
                sizeof tile[row]);
  }
}

void multiply_add(const Tile& a, const Tile& b, Tile& sums) {
  for (size_t row = 0; row < kSide; ++row) {
    for (size_t word = 0; word < kSide; ++word) {
      for (size_t column = 0; column < kSide; ++column)
        sums[row][column] = add_bf16_dot(sums[row][column], a[row][word], b[word][column]);
    }
  }
}

// The instructions take subnormal inputs and results as zero.
float flushed(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
}

}  // namespace

uint32_t add_bf16_dot(uint32_t sum, uint32_t a, uint32_t b) {
  const auto number = [](uint32_t bits) { return flushed(std::bit_cast<float>(bits)); };
  // Each product is exact.
  const float first = flushed(number(a & 0xffff0000) * number(b & 0xffff0000) + number(sum));
  return std::bit_cast<uint32_t>(flushed(number(a << 16) * number(b << 16) + first));
}

bool emulate_amx_instruction(mcontext_t& machine) {
  thread_local std::array<Tile, 8> tiles;
  thread_local bool is_configured = false;
  const auto* code = std::bit_cast<const uint8_t*>(machine.gregs[REG_RIP]);
  if (code[0] != 0xc4 || (code[1] & 0x1f) != 2) return false;
  const unsigned prefix = code[2] & 3U;
  const unsigned mode = code[4] >> 6U;
  const unsigned operand = code[4] & 7U;
  Tile& tile = tiles[code[4] >> 3U & 7U];
  const bool sets_configuration = code[3] == kConfigure && prefix != kF2;
  if (!is_configured && !sets_configuration) return false;
  switch (code[3]) {
    case kConfigure:
      if (sets_configuration) {
        is_configured = mode != 3;  // LDTILECFG reads memory, and TILERELEASE does not
      } else {
        tile = {};  // TILEZERO
      }
      break;
    case kMove: move(machine, code, prefix == kF3, tile); break;
    case kMultiply: multiply_add(tiles[operand], tiles[~unsigned{code[2]} >> 3 & 7U], tile); break;
    default: return false;
  }
  const bool has_sib = mode != 3 && operand == 4;
  machine.gregs[REG_RIP] += 5 + (has_sib ? 1 : 0) + (mode == 1 ? 1 : 0);
  return true;
}

}  // namespace grappe::test
#endif
