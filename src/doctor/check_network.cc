// Connects the machines in a ring, and measures the bandwidth of each link.
#include <algorithm>
#include <cstdlib>

#include "cluster/supervisor/admission.h"
#include "comm/bandwidth.h"
#include "comm/host/host_transport.h"
#include "doctor/checks.h"
#include "doctor/etcd_rendezvous.h"
#include "health/sensors/links.h"
#include "io/console.h"
#include "io/system.h"
#include "runtime/subprocess_call.h"

namespace grappe {
namespace {

constexpr double kJoinSecondsWithoutCount = 10;
constexpr double kJoinSecondsWithCount = 60;
constexpr double kMeasuringSeconds = 240;

// Link i joins machine i and the next one. Even links are measured before odd ones, so that no
// machine is on two links at once, and the time does not grow with the number of machines. In a
// ring of odd size, the last link needs a third round.
std::vector<ProcessGroupInfo> own_links(int index, int machines, int links) {
  std::vector<ProcessGroupInfo> own;
  for (int link = 0; link < links; ++link) {
    const int next = (link + 1) % machines;
    const int round = next == 0 && link % 2 == 0 ? 2 : link % 2;
    if (index == link || index == next) {
      own.push_back({.key = fmt::format("{}-{}", round, link),
                     .ranks = {link, next},
                     .index = index == link ? 0 : 1});
    }
  }
  std::ranges::sort(own, {}, &ProcessGroupInfo::key);
  return own;
}

// Grows the message only while transfers are fast, so that a slow link takes no longer to measure
// than a fast one.
double measure_link(Device& device, Communicator& communicator, EtcdRendezvous& rendezvous,
                    const ProcessGroupInfo& link) {
  double best = 0;
  for (int64_t bytes = 1 << 20; bytes <= 64 << 20; bytes *= 4) {
    const std::string key = fmt::format("rate-{}-{}", link.key, bytes);
    const double own = measure_bandwidth(device, communicator, 2, bytes);
    if (link.index == 0) rendezvous.put(key, to_text(own));
    best = std::max(best, parse_json(rendezvous.get(key, link.ranks[0]), "a rate").get<double>());
    if (static_cast<double>(bytes) > best / 8) break;
  }
  return best;
}

Json measure_ring(EtcdRendezvous& rendezvous, std::span<const std::string> hosts,
                  const WorkerSetup& hardware, const NetworkInterface& interface) {
  ::setenv("NCCL_SOCKET_IFNAME", ("=" + interface.name).c_str(), 0);
  hardware.prepare_for_peers();
  const std::unique_ptr<Device> device = hardware.backend->open(0);
  const std::unique_ptr<Transport> transport =
      hardware.make_transport
          ? hardware.make_transport(rendezvous)
          : make_host_transport(rendezvous, {interface.ip, std::chrono::seconds(20)});
  const auto machines = static_cast<int>(hosts.size());
  const int links = machines == 2 ? 1 : machines;
  std::vector<std::unique_ptr<Communicator>> communicators;  // kept open until all are done
  for (const ProcessGroupInfo& link : own_links(rendezvous.own_index(), machines, links)) {
    try {
      communicators.push_back(transport->connect(link));
      const double rate = measure_link(*device, *communicators.back(), rendezvous, link);
      if (link.index == 0) rendezvous.put(fmt::format("link-{}", link.ranks[0]), to_text(rate));
    } catch (const PeerError& error) {
      fail("no link from {} to {}: {}", interface.describe(), hosts[link.ranks[1 - link.index]],
           error.what());
    }
  }
  Json measured = Json::array();
  for (int link = 0; link < links; ++link) {
    const double rate = parse_json(rendezvous.get(fmt::format("link-{}", link), link), "a rate");
    measured.push_back({{"from", hosts[link]},
                        {"to", hosts[(link + 1) % machines]},
                        {"bytes_per_s", std::llround(rate)}});
  }
  const std::string warning =
      transport_warning(sysfs_root(), transport->describe(), interface.name);
  return {{"transport", transport->describe()},
          {"warning", warning.empty() ? Json() : Json(warning)},
          {"links", measured}};
}

Json join_and_measure(const NetworkCheckOptions& check, const WorkerSetup& hardware) {
  EtcdClient client(check.cluster);
  const NetworkInterface interface = reach_store(client, check.cluster);
  EtcdRendezvous rendezvous(client, check.prefix);
  const std::vector<std::string> hosts = rendezvous.join(
      check.machines, check.machines ? kJoinSecondsWithCount : kJoinSecondsWithoutCount);
  const std::optional<double> speed = link_bytes_per_s(sysfs_root(), interface.name);
  Json network = {{"interface", interface.name},
                  {"address", interface.ip},
                  {"link_bytes_per_s", speed ? Json(std::llround(*speed)) : Json()},
                  {"machines", hosts},
                  {"expected_machines", check.machines ? Json(*check.machines) : Json()},
                  {"transport", nullptr},
                  {"warning", nullptr},
                  {"links", Json::array()}};
  try {
    if (hosts.size() > 1) network.update(measure_ring(rendezvous, hosts, hardware, interface));
  } catch (const std::exception& error) {
    network["error"] = error.what();
  }
  try {
    if (hosts.size() > 1 && !check.shared_folder.empty()) {
      network["shared_directory"] = {
          {"machines", check_sharing(rendezvous, rendezvous.own_index(),
                                     static_cast<int>(hosts.size()), check.shared_folder)}};
    }
  } catch (const std::exception& error) {
    network["shared_directory"] = {{"error", error.what()}};
  }
  return network;
}

}  // namespace

Json check_network(const NetworkCheckOptions& check, const WorkerSetup& hardware) {
  try {
    return SubprocessCall([&] { return join_and_measure(check, hardware); })
        .answer(check.cluster.timeout_s + kJoinSecondsWithCount + kMeasuringSeconds);
  } catch (const InputError&) {
    throw;
  } catch (const std::exception& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace grappe
