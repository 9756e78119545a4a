// Asks oneDNN, which also asks the operating system, and obeys ONEDNN_MAX_CPU_ISA.
#include "backend/cpu/bf16_instructions.h"

#include <dnnl.h>
#include <hwy/targets.h>

namespace grappe::cpu {
namespace {

bool has(dnnl_cpu_isa_t wanted) {
  const auto bits = static_cast<unsigned>(wanted);
  return (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & bits) == bits;
}

}  // namespace

Bf16Instructions detect_bf16_instructions() {
  if ((hwy::SupportedTargets() & HWY_AVX3) == 0 || !has(dnnl_cpu_isa_avx512_core_bf16))
    return Bf16Instructions::none;
  return has(dnnl_cpu_isa_avx512_core_amx) ? Bf16Instructions::amx : Bf16Instructions::avx512;
}

}  // namespace grappe::cpu
