// Lets the machine code for AVX512-BF16 and AMX run on a processor that has only AVX-512.
#pragma once

namespace grappe::test {

// From now on, a signal handler carries out each of their instructions that the kernels use and the
// processor refuses, as Intel's manual defines it. That takes microseconds, so it suits only small
// operands.
void emulate_bf16_instructions();

}  // namespace grappe::test
