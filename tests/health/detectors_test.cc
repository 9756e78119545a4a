// Tests the detectors of digest mismatches, loss spikes and broken limits, and the doctor's
// diagnosis.
#include <gmock/gmock.h>

#include <cmath>

#include "doctor/checks.h"
#include "health/checks/digest_mismatch.h"
#include "health/policies/power_thermal_monitor.h"
#include "health/policies/spike_detector.h"

namespace grappe::test {
namespace {

TEST(DigestMismatch, AMajorityOutvotesAndATieSuspectsAll) {
  const auto find = [](const std::vector<Digest>& all, double tolerance = 0) {
    const DigestMismatch mismatch = find_mismatch(all, tolerance);
    return std::pair(mismatch.ranks, mismatch.is_outvoted);
  };
  using Ranks = std::vector<int>;
  EXPECT_EQ(find({{1, 5}, {2, 6}, {1, 5}, {3, 7}}).first, Ranks());
  EXPECT_EQ(find({{1, 9}, {1, 5}, {1, 5}, {2, 9}}), std::pair(Ranks{0}, true));
  EXPECT_EQ(find({{1, 5}, {2, 1}, {1, 6}}), std::pair(Ranks{0, 2}, false));
  EXPECT_EQ(find({{1, 5}, {1, 6}, {1, 7}}), std::pair(Ranks{0, 1, 2}, false));
  EXPECT_EQ(find({{1, 100}, {1, 101}, {1, -1}}, 0.02), std::pair(Ranks{2}, true));
}

TEST(SpikeDetector, ASpikeIsFarAboveAllRecentStepsThatWereApplied) {
  SpikeDetector detector(1.5);
  SpikeDetector off(0);
  for (int i = 0; i < 16; ++i) {
    EXPECT_FALSE(detector.is_spike(100, 100));
    for (SpikeDetector* each : {&detector, &off}) each->add({i == 3 ? 4.0 : 2.0, 1});
  }
  EXPECT_FALSE(off.is_spike(100, 100));
  for (int i = 0; i < 2; ++i) detector.add({100, 100, true});
  EXPECT_EQ(detector.skips_in_a_row(), 2);
  EXPECT_FALSE(detector.is_spike(5.9, 9.9));
  EXPECT_TRUE(detector.is_spike(6.1, 1));
  EXPECT_TRUE(detector.is_spike(2, 10.1));
  for (int i = 0; i < 64; ++i) detector.add({2, 1});
  EXPECT_EQ(detector.skips_in_a_row(), 0);
  EXPECT_TRUE(detector.is_spike(3.1, 1));
}

TEST(PowerThermalMonitor, ALimitThatStaysBrokenIsToldOnce) {
  PowerThermalMonitor detector(80);
  const auto warnings = [&](const PowerThermalMonitor::Sample& second, double seconds) {
    return testing::PrintToString(
        detector.observe(std::array{PowerThermalMonitor::Sample{50, 60}, second}, 100, seconds));
  };
  EXPECT_EQ(warnings({55, 82}, 100), "{}");
  EXPECT_EQ(warnings({99, 90}, 5), "{}");
  EXPECT_THAT(warnings({99, 90}, 5), testing::ContainsRegex("worker 1 stays at 90 C.*149 W"));
  EXPECT_EQ(warnings({99, 90}, 100), "{}");
  EXPECT_THAT(warnings({50, NAN}, 10), testing::HasSubstr("is silent"));
}

TEST(Diagnosis, NamesTheSlowGpuAndTheSlowLink) {
  Json report = parse_json(R"({"devices": [], "quarantine": [],
    "disk": {"path": "/", "free_bytes": 9000000000, "write_bytes_per_s": 900000000},
    "network": {"machines": ["a", "b", "c"], "expected_machines": 3, "warning": null, "links": [
      {"from": "a", "to": "b", "bytes_per_s": 100}, {"from": "b", "to": "c", "bytes_per_s": 90},
      {"from": "c", "to": "a", "bytes_per_s": 60}]}})",
                           "a report");
  for (const char* name : {"gpu0", "gpu1", "gpu2"}) {
    report["devices"].push_back({{"device", name},
                                 {"ops_wrong", Json::array()},
                                 {"memory_is_sound", true},
                                 {"fault", nullptr},

                                 {"throttling", "power"},
                                 {"product_flops", 100}});
  }
  diagnose(report);
  EXPECT_EQ(report["verdict"], "healthy");
  report["devices"][1]["product_flops"] = 70;
  report["network"]["links"][2]["bytes_per_s"] = 10;
  diagnose(report);
  EXPECT_EQ(report["verdict"], "impaired");
  EXPECT_THAT(to_text(report["findings"]), testing::ContainsRegex("gpu1 has 70%.*from c to a"));
}

}  // namespace
}  // namespace grappe::test
