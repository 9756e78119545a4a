// Tests the CPU sensors and the network link checks on a fake sysfs, and the energy meter.
#include "health/sensors/sensors.h"

#include <gmock/gmock.h>

#include <sstream>

#include "comm/nccl_log.h"
#include "health/sensors/links.h"

namespace grappe::test {
namespace {

class Sysfs : public testing::Test {
 protected:
  void write(const std::string& folder, const std::map<std::string, std::string>& files) const {
    make_folders(root() / "class" / folder);
    for (const auto& [name, text] : files)
      File(root() / "class" / folder / name, File::Mode::replace).write(text + "\n");
  }
  const Path& root() const { return folder_.path(); }

 private:
  TemporaryFolder folder_;
};

TEST_F(Sysfs, WhatHasNoSensorIsUnknown) {
  write("hwmon/hwmon0", {{"name", "nvme"}, {"temp1_input", "40000"}, {"power1_input", "5000000"}});
  write("hwmon/hwmon1", {{"name", "coretemp"}, {"temp1_input", "N/A"}});
  const Reading reading = open_processor_sensors(root())->read().at(0);
  EXPECT_FALSE(reading.watts || reading.celsius || reading.throttle || reading.ecc_errors);
}

TEST_F(Sysfs, HwmonGivesTheHottestCoreAndThePowerOfAllPackages) {
  write("hwmon/hwmon0",
        {{"name", "zenpower"}, {"temp1_input", "61500"}, {"power1_input", "30000000"}});
  write("hwmon/hwmon1", {{"name", "zenpower"},
                         {"temp2_input", "70250"},
                         {"temp2_crit", "99000"},
                         {"power1_input", "12500000"}});
  const auto sensors = open_processor_sensors(root());
  EXPECT_EQ(sensors->read()[0].celsius, 70.25);
  EXPECT_EQ(sensors->read()[0].watts, 42.5);
  std::filesystem::remove(root() / "class/hwmon/hwmon0/power1_input");
  EXPECT_EQ(sensors->read()[0].watts, std::nullopt) << "a part of the power is not the power";
}

// The zones that are not to be counted never tick, which would leave the sum unknown.
TEST_F(Sysfs, RaplCountsPackagesAndMemoryOnce) {
  const auto zone = [&](const std::string& folder, const std::string& name, int microjoules) {
    write("powercap/" + folder, {{"name", name},
                                 {"energy_uj", std::to_string(microjoules)},
                                 {"max_energy_range_uj", "9000"}});
  };
  zone("intel-rapl:0", "package-0", 8000);
  zone("intel-rapl:0:0", "core", 1);
  zone("intel-rapl:0:1", "dram", 1);
  zone("intel-rapl:1", "psys", 1);
  zone("intel-rapl-mmio:0", "package-0", 1);
  const auto sensors = open_processor_sensors(root());
  EXPECT_EQ(sensors->read()[0].watts, std::nullopt);
  zone("intel-rapl:0", "package-0", 500);
  EXPECT_EQ(sensors->read()[0].watts, std::nullopt);
  zone("intel-rapl:0:1", "dram", 2);
  EXPECT_GT(sensors->read()[0].watts, 0);
}

TEST(EnergyMeter, WrapsHoldsAndGoesStale) {
  EnergyMeter meter(100);
  EXPECT_EQ(meter.watts(90, 0), std::nullopt);
  EXPECT_EQ(meter.watts(10, 0.5), 40);
  EXPECT_EQ(meter.watts(10, 1), 40);
  EXPECT_EQ(meter.watts(40, 1.5), 30);
  EXPECT_EQ(meter.watts(40, 9), std::nullopt);
  EnergyMeter reset;
  reset.watts(500, 0);
  EXPECT_EQ(reset.watts(3, 1), std::nullopt);
}

TEST_F(Sysfs, AFallFromInfinibandToSocketsIsSeen) {
  const auto transport = [](const std::string& network) {
    std::istringstream log("n:1:1 [0] NCCL INFO Bootstrap\nn:1:1 [0] NCCL INFO Using network " +
                           network + "\n");
    return describe_nccl(log);
  };
  write("net/eth0", {{"speed", "10000"}, {"type", "1"}});
  write("net/ib0", {{"speed", "-1"}, {"type", "32"}});
  EXPECT_EQ(link_bytes_per_s(root(), "eth0"), 1.25e9);
  EXPECT_EQ(link_bytes_per_s(root(), "ib0"), std::nullopt);
  const std::string port = "infiniband/mlx5_0/ports/1";
  write(port,
        {{"state", "1: DOWN"}, {"link_layer", "InfiniBand"}, {"rate", "200 Gb/sec (4X HDR)"}});
  EXPECT_EQ(transport_warning(root(), transport("Socket"), "eth0"), "");

  write(port, {{"state", "4: ACTIVE"}});
  EXPECT_THAT(
      transport_warning(root(), transport("Socket"), "ib0"),
      testing::HasSubstr("(mlx5_0 at 200 Gb/sec (4X HDR)), and the workers use NCCL over TCP"));
  EXPECT_EQ(transport("IB"), "NCCL over InfiniBand verbs");
  EXPECT_EQ(transport_warning(root(), transport("IB"), "eth0"), "");
  EXPECT_EQ(transport_warning(root(), "TCP sockets", "ib0"), "");
}

}  // namespace
}  // namespace grappe::test
