// Carries out AMX's instructions, for the signal handler in bf16_emulator.cc.
#pragma once

#include <ucontext.h>

#include <cstdint>

namespace grappe::test {

// If an AMX instruction is next, runs it, steps over it, and returns true. Every tile is taken to
// be 16 rows of 64 bytes. As on the processor, tiles must be configured before they are used.
bool emulate_amx_instruction(mcontext_t& machine);

// sum + a . b for two pairs of bf16, as Intel's manual defines it for VDPBF16PS.
uint32_t add_bf16_dot(uint32_t sum, uint32_t a, uint32_t b);

}  // namespace grappe::test
