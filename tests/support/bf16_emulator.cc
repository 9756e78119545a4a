// Decodes the instruction's EVEX prefix, and changes the registers that the signal frame holds.
#include "support/bf16_emulator.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <ucontext.h>

#include <array>
#include <bit>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstring>

#include "support/amx_emulator.h"

namespace grappe::test {
namespace {

using Vector = std::array<uint32_t, 16>;

// XSAVE keeps a register in up to three pieces, each in its own component of the state.
class SavedRegisters {
 public:
  explicit SavedRegisters(void* area) : area_(static_cast<char*>(area)) {
    // A component that is marked as unused is all zeros, whatever the area holds.
    uint64_t used = 0;
    std::memcpy(&used, area_ + kUsedComponents, sizeof used);
    for (const Component& component : components()) {
      if ((used >> component.number & 1) == 0)
        std::memset(area_ + component.offset, 0, 16 * component.bytes);
      used |= uint64_t{1} << component.number;
    }
    std::memcpy(area_ + kUsedComponents, &used, sizeof used);
  }

  Vector read(unsigned number) const {
    Vector vector{};
    for (const Component& component : components()) {
      if (component.first_register == (number & 16))
        std::memcpy(&vector[component.first_lane], piece(component, number), component.bytes);
    }
    return vector;
  }

  void write(unsigned number, const Vector& vector) const {
    for (const Component& component : components()) {
      if (component.first_register == (number & 16))
        std::memcpy(piece(component, number), &vector[component.first_lane], component.bytes);
    }
  }

  struct Component {
    unsigned number;
    size_t offset;
    unsigned first_register;
    size_t first_lane;
    size_t bytes;  // of each of its 16 registers
  };

  static const std::array<Component, 4>& components() {
    static const std::array<Component, 4> all = {{{1, 160, 0, 0, 16},
                                                  {2, offset_of(2), 0, 4, 16},
                                                  {6, offset_of(6), 0, 8, 32},
                                                  {7, offset_of(7), 16, 0, 64}}};
    return all;
  }

 private:
  static constexpr int kUsedComponents = 512;

  static size_t offset_of(unsigned component) {
    std::array<unsigned, 4> answer{};
    __cpuid_count(0xd, component, answer[0], answer[1], answer[2], answer[3]);
    return answer[1];
  }
  char* piece(const Component& component, unsigned number) const {
    return area_ + component.offset + number % 16 * component.bytes;
  }

  char* area_;
};

// EVEX.512.0F38.W0 with this prefix and opcode, on three registers and without a mask.
bool is_instruction(const uint8_t* code, uint8_t prefix, uint8_t opcode) {
  return code[0] == 0x62 && (code[1] & 0x0f) == 0x02 && (code[2] & 0x87) == (0x04 | prefix) &&
         (code[3] & 0xf7) == 0x40 && code[4] == opcode && code[5] >= 0xc0;
}
bool is_vdpbf16ps(const uint8_t* code) { return is_instruction(code, 2, 0x52); }
bool is_vcvtne2ps2bf16(const uint8_t* code) { return is_instruction(code, 3, 0x72); }

Vector to_bf16(const Vector& low, const Vector& high) {
  const auto rounded = [](uint32_t bits) -> uint16_t {
    if (std::isnan(std::bit_cast<float>(bits))) return bits >> 16 | 0x40;
    if ((bits & 0x7f800000) == 0) return bits >> 16 & 0x8000;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  std::array<uint16_t, 32> halves{};
  for (size_t i = 0; i < low.size(); ++i) {
    halves[i] = rounded(low[i]);
    halves[low.size() + i] = rounded(high[i]);
  }
  return std::bit_cast<Vector>(halves);
}

void on_illegal_instruction(int /*signal*/, siginfo_t* info, void* context) {
  constexpr int kInstructionBytes = 6;
  mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
  if (emulate_amx_instruction(machine)) return;
  const auto* code = static_cast<const uint8_t*>(info->si_addr);
  const auto is_known = [&] { return is_vdpbf16ps(code) || is_vcvtne2ps2bf16(code); };
  if (!is_known()) {
    (void)std::signal(SIGILL, SIG_DFL);  // the instruction runs again, and ends the process
    return;
  }
  const SavedRegisters registers(machine.fpregs);
  for (; is_known(); code += kInstructionBytes) {
    const auto inverted = [&](int byte, int bit) { return (~unsigned{code[byte]} >> bit) & 1U; };
    const unsigned target = (code[5] >> 3 & 7U) | inverted(1, 7) << 3 | inverted(1, 4) << 4;
    const Vector a = registers.read((~unsigned{code[2]} >> 3 & 15U) | inverted(3, 3) << 4);
    const Vector b = registers.read((code[5] & 7U) | inverted(1, 5) << 3 | inverted(1, 6) << 4);
    Vector result = registers.read(target);
    if (is_vdpbf16ps(code)) {
      for (size_t i = 0; i < result.size(); ++i) result[i] = add_bf16_dot(result[i], a[i], b[i]);
    } else {
      result = to_bf16(b, a);
    }
    registers.write(target, result);
    machine.gregs[REG_RIP] += kInstructionBytes;
  }
}

}  // namespace

void emulate_bf16_instructions() {
  SavedRegisters::components();  // a signal handler must not be the first to ask
  struct sigaction action {};
  action.sa_sigaction = on_illegal_instruction;
  action.sa_flags = SA_SIGINFO;
  ::sigaction(SIGILL, &action, nullptr);
}

}  // namespace grappe::test
#else
void grappe::test::emulate_bf16_instructions() {}
#endif
