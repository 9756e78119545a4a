// The tile registers of Intel's AMX, and the instructions on them. These are written in assembly,
// because GCC 12's intrinsics do not tell the compiler which memory they read.
#pragma once

#include <array>
#include <cstdint>

namespace grappe::cpu::amx {

// Each of the eight registers holds this many rows of this many words.
constexpr int64_t kSide = 16;

#if defined(__x86_64__)
// A thread may use the registers while it has one of these. Once they are released, a context
// switch no longer saves their 8 KB.
class ConfiguredTiles {
 public:
  ConfiguredTiles() {
    static constexpr Configuration kSquares;
    asm volatile("ldtilecfg (%0)" : : "r"(&kSquares) : "memory");
  }
  ConfiguredTiles(const ConfiguredTiles&) = delete;
  ConfiguredTiles& operator=(const ConfiguredTiles&) = delete;
  ~ConfiguredTiles() { asm volatile("tilerelease"); }

 private:
  struct alignas(64) Configuration {
    uint8_t palette = 1;
    std::array<uint8_t, 15> reserved{};
    std::array<uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
    std::array<uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
  };
};

template <int kTile>
void zero() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

// Strides are in words.
template <int kTile>
void load(const float* from, int64_t stride) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

// For data that should not displace other data from the L1 cache.
template <int kTile>
void load_once(const float* from, int64_t stride) {
  asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
void store(float* to, int64_t stride) {  // NOLINT(readability-non-const-parameter)
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
}

// sums += a b, where each word of a and b is a pair of bf16 terms.
template <int kSums, int kA, int kB>
void multiply_add() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
}
#endif

}  // namespace grappe::cpu::amx
