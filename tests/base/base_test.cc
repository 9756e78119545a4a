// Tests the basic utilities: ranges, 16-bit floats, random streams, text, JSON and atomic files.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/dtype.h"
#include "base/json.h"
#include "base/random.h"
#include "base/range.h"
#include "base/text.h"
#include "io/file.h"
#include "support/expect.h"

namespace grappe {
namespace {

TEST(Range, EvenSplitsTileTheWhole) {
  EXPECT_EQ(split_evenly(7, 3, 0), (Range{0, 3}));
  EXPECT_EQ(split_evenly(7, 3, 1), (Range{3, 5}));
  EXPECT_EQ(split_evenly(7, 3, 2), (Range{5, 7}));
  EXPECT_EQ(split_evenly(1, 3, 2), (Range{1, 1}));
}

TEST(DType, HalvesConvertAsTheStandardsSay) {
  EXPECT_EQ(f16_to_float(0x3c00), 1);
  EXPECT_EQ(f16_to_float(0xfbff), -65504);
  EXPECT_EQ(f16_to_float(0x0001), 0x1p-24F);
  EXPECT_EQ(f16_to_float(0x7c00), INFINITY);
  EXPECT_TRUE(std::isnan(f16_to_float(0x7e00)));
  EXPECT_EQ(float_to_bf16(1 + 0x1p-8F), 0x3f80);      // a tie, down to even
  EXPECT_EQ(float_to_bf16(1 + 3 * 0x1p-8F), 0x3f82);  // a tie, up to even
  EXPECT_TRUE(std::isnan(bf16_to_float(float_to_bf16(std::bit_cast<float>(0x7fffffffU)))));
}

TEST(RandomStream, NormalsDependOnlyOnTheirIndex) {
  const RandomStream random(3, "weights");
  std::vector<float> all(200'000);
  random.fill_normal(0, 2, all);
  std::vector<float> some(5);
  random.fill_normal(1001, 2, some);
  EXPECT_TRUE(std::equal(some.begin(), some.end(), all.begin() + 1001));
  random.fill_normal((uint64_t{1} << 32) + 1001, 2, some);
  EXPECT_NE(some[0], all[1001]);

  const auto moment = [&](int power) {
    double sum = 0;
    for (const float value : all) sum += std::pow(value / 2, power);
    return sum / static_cast<double>(all.size());
  };
  EXPECT_NEAR(moment(1), 0, 0.01);
  EXPECT_NEAR(moment(2), 1, 0.02);
  EXPECT_NEAR(moment(4), 3, 0.1);
}

TEST(RandomStream, PermutesAnySize) {
  for (const uint64_t size : {1, 2, 3, 16, 17, 1000}) {
    std::vector<uint64_t> order(size);
    std::iota(order.begin(), order.end(), 0);
    std::vector<uint64_t> shuffled;
    shuffled.reserve(size);
    for (const uint64_t index : order)
      shuffled.push_back(RandomStream(5, "s").permute(index, size));
    EXPECT_TRUE(size < 16 || shuffled != order);
    std::ranges::sort(shuffled);
    EXPECT_EQ(shuffled, order);
  }
}

TEST(Text, FormatsForPeople) {
  EXPECT_EQ(format_bytes(999), "999 B");
  EXPECT_EQ(format_bytes(1'540'000'000), "1.5 GB");
  EXPECT_EQ(format_count(134'515'008), "135M");
  EXPECT_EQ(format_duration(7500), "2h05m");
}

TEST(Text, StreamsWholeCharactersOnly) {
  std::string bytes = "a\xE2\x82";
  EXPECT_EQ(take_characters(bytes, false), "a");
  bytes += "\xAC\xFF";
  EXPECT_EQ(take_characters(bytes, false), "€");
  EXPECT_EQ(take_characters(bytes, true), "\xEF\xBF\xBD");
  EXPECT_EQ(bytes, "");
}

TEST(Json, BoundsNestingButNotBracketsInStrings) {
  EXPECT_REJECTED(parse_json(std::string(100'000, '['), "deep"), "deep nests deeper than 64");
  EXPECT_EQ(parse_json(R"("\")" + std::string(100, '[') + "\"", "text").get<std::string>().size(),
            101);
}

TEST(AtomicFile, AppearsOnlyWhenCommitted) {
  const TemporaryFolder folder;
  write_file_atomically(folder.path() / "a", "old");
  AtomicFile(folder.path() / "a").file().write("new");
  EXPECT_EQ(read_file(folder.path() / "a", 10), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  EXPECT_REJECTED(read_file(folder.path() / "a", 2), "over the limit");
  EXPECT_REJECTED(read_file(folder.path() / "b", 2), "No such file");
}

}  // namespace
}  // namespace grappe
