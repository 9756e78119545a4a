// This library is preloaded into grappe to make a processor with AVX-512 pass for one that also has
// AVX512-BF16.
#include <dnnl.h>

#include "support/bf16_emulator.h"

extern "C" dnnl_cpu_isa_t dnnl_get_effective_cpu_isa() {
  grappe::test::emulate_bf16_instructions();
  return dnnl_cpu_isa_avx512_core_bf16;
}
