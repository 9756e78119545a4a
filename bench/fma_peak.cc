// Prints the GFLOP/s that THREADS threads reach on fp32 multiply-adds from registers alone.

#include "backend/cpu/kernels.h"
#include "base/text.h"
#include "io/console.h"

int main(int argc, char** argv) {
  const int64_t threads = argc > 1 ? grappe::parse_integer(argv[1]).value_or(1) : 1;
  const grappe::cpu::ThreadTeam team(static_cast<int>(threads));
  grappe::write_result(fmt::format("{:.1f}\n", peak_flops(team, 20'000'000) / 1e9));
}
