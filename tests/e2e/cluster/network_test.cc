// Tests that a run reports its transport and the measured speed of its network links.
#include <list>

#include "e2e/cluster/testbed.h"

namespace grappe::test {
namespace {

// The kernel limits m2's link to 10 MB/s, and all machines have an unused InfiniBand port.
TEST_F(Cluster, TheTransportAndItsMeasuredSpeedAreShown) {
  const Path port = at("sys/class/infiniband/mlx5_0/ports/1");
  make_folders(port);
  write_file_atomically(port / "state", "4: ACTIVE\n");
  write_file_atomically(port / "link_layer", "InfiniBand\n");
  write_file_atomically(port / "rate", "200 Gb/sec (4X HDR)\n");
  run_on("m2", {"tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "80mbit", "burst",
                "8kb", "latency", "200ms"});
  constexpr int64_t kCapWithBurst = 13'000'000;
  settings = {"cluster.min_workers=2"};
  start_run({1, 1});
  await([&] { return !status()["network"].is_null(); });
  const Json network = status()["network"];
  EXPECT_EQ(network.at("transport"), "TCP sockets");
  EXPECT_EQ(network.at("interface"), "eth0");
  EXPECT_GT(network.at("bytes_per_s"), 0);
  EXPECT_LT(network.at("bytes_per_s"), kCapWithBurst);
  EXPECT_EQ(events("r", "network").at(0).at("bytes_per_s"), network.at("bytes_per_s"));
  EXPECT_THAT(agent("m1").errors(),
              testing::ContainsRegex("network: TCP sockets on eth0, measured at .*B/s\n"
                                     "warning: this machine has InfiniBand .mlx5_0 at 200 Gb"));
  stop_run();

  std::list<Process> doctors;
  for (const char* host : {"m1", "m2", "m3"}) {
    doctors.emplace_back(at(""),
                         Words{"doctor", "run.toml", "--json", "--machines", "3", "--store", store},
                         on(host));
  }
  for (Process& doctor : doctors) {
    const Outcome outcome = doctor.wait();
    ASSERT_EQ(outcome.code, 0) << outcome.out << outcome.err;
    const Json report = Json::parse(outcome.out);
    EXPECT_THAT(to_text(report.at("findings")), testing::HasSubstr("this machine has InfiniBand"));
    ASSERT_EQ(report.at("network").at("links").size(), 3);
    for (const Json& link : report["network"]["links"]) {
      if (link.at("from") != "m2" && link.at("to") != "m2") continue;
      EXPECT_LT(link.at("bytes_per_s"), kCapWithBurst);
    }
  }
}

}  // namespace
}  // namespace grappe::test
