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

// The instruction takes subnormal inputs and results as zero.
float flushed(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
}

uint32_t dot(uint32_t sum_bits, uint32_t a, uint32_t b) {
  const auto number = [](uint32_t bits) { return flushed(std::bit_cast<float>(bits)); };
  float sum = number(sum_bits);
  sum = flushed(std::fma(number(a & 0xffff0000), number(b & 0xffff0000), sum));
  sum = flushed(std::fma(number(a << 16), number(b << 16), sum));
  return std::bit_cast<uint32_t>(sum);
}

// EVEX.512.F3.0F38.W0 52, on three registers and without a mask.
bool is_vdpbf16ps(const uint8_t* code) {
  return code[0] == 0x62 && (code[1] & 0x0f) == 0x02 && (code[2] & 0x87) == 0x06 &&
         (code[3] & 0xf7) == 0x40 && code[4] == 0x52 && code[5] >= 0xc0;
}

void on_illegal_instruction(int /*signal*/, siginfo_t* info, void* context) {
  constexpr int kInstructionBytes = 6;
  const auto* code = static_cast<const uint8_t*>(info->si_addr);
  if (!is_vdpbf16ps(code)) {
    (void)std::signal(SIGILL, SIG_DFL);  // the instruction runs again, and ends the process
    return;
  }
  mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
  const SavedRegisters registers(machine.fpregs);
  for (; is_vdpbf16ps(code); code += kInstructionBytes) {
    const auto inverted = [&](int byte, int bit) { return (~unsigned{code[byte]} >> bit) & 1U; };
    const unsigned target = (code[5] >> 3 & 7U) | inverted(1, 7) << 3 | inverted(1, 4) << 4;
    const Vector a = registers.read((~unsigned{code[2]} >> 3 & 15U) | inverted(3, 3) << 4);
    const Vector b = registers.read((code[5] & 7U) | inverted(1, 5) << 3 | inverted(1, 6) << 4);
    Vector sums = registers.read(target);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = dot(sums[i], a[i], b[i]);
    registers.write(target, sums);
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
