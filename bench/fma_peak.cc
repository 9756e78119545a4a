// `fma_peak THREADS [bf16]` prints the GFLOP/s of multiply-adds from registers alone, in fp32 or
// with the processor's instructions for bf16.
#include <string_view>

#include "backend/cpu/kernels.h"
#include "base/text.h"
#include "io/console.h"

int main(int argc, char** argv) {
  using namespace grappe;
  const int64_t threads = argc > 1 ? parse_integer(argv[1]).value_or(1) : 1;
  const bool is_bf16 = argc > 2 && std::string_view(argv[2]) == "bf16";
  const auto instructions = is_bf16 ? cpu::detect_bf16_instructions() : cpu::Bf16Instructions::none;
  const cpu::ThreadTeam team(static_cast<int>(threads));
  write_result(fmt::format("{:.1f}\n", peak_flops(team, 20'000'000, instructions) / 1e9));
}
