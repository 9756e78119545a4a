// Tests the 8-bit formats of the moments, and NF4's special blocks. The interop tests compare NF4
// with bitsandbytes.
#include "base/narrow_floats.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "base/nf4.h"

namespace grappe::test {
namespace {

// A checkpoint holds moments in fp32, so an exact resume depends on this.
TEST(NarrowFloats, EveryCodeComesBackFromItsValue) {
  for (int code = 0; code < 256; ++code) {
    for (const uint32_t random : {0U, kToNearest, 0xffffU}) {
      EXPECT_EQ(E5m2::encode(E5m2::decode(code), random), code);
      EXPECT_EQ(Ue6m2::encode(Ue6m2::decode(code), random), code);
    }
  }
}

TEST(NarrowFloats, TheySaturateAndASecondMomentNeverVanishes) {
  EXPECT_EQ(E5m2::decode(E5m2::encode(-1e30F, 0)), -3.5F);
  EXPECT_EQ(Ue6m2::decode(Ue6m2::encode(1e30F, 0)), 14.0F);
  EXPECT_EQ(E5m2::decode(E5m2::encode(1e-30F, 0xffff)), 0);
  EXPECT_EQ(Ue6m2::decode(Ue6m2::encode(1e-30F, 0)), 0x1.4p-60F);
}

TEST(Nf4, ZerosStayZerosAndANanIsNotHidden) {
  std::vector<float> values(2 * Nf4Block::kValues);
  values.back() = NAN;
  std::vector<std::byte> blocks(2 * sizeof(Nf4Block));
  quantize_nf4(values, blocks.data());
  dequantize_nf4(blocks.data(), values);
  EXPECT_EQ(values.front(), 0);
  EXPECT_TRUE(std::isnan(values.back()));
}

}  // namespace
}  // namespace grappe::test
