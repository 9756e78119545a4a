// Lets the machine code for AVX512-BF16 run on a processor that has only AVX-512.
#pragma once

namespace grappe::test {

// From now on, a signal handler carries out each VDPBF16PS that the processor refuses, as Intel's
// manual defines it. That takes microseconds, so it suits only small operands.
void emulate_bf16_instructions();

}  // namespace grappe::test
