#include <algorithm>
#include <cstdlib>

#include "cluster/supervisor/admission.h"
#include "comm/bandwidth.h"
#include "comm/tcp/tcp_transport.h"
#include "doctor/checks.h"
#include "doctor/etcd_rendezvous.h"
#include "health/sensors/links.h"
#include "io/console.h"
#include "io/system.h"
#include "runtime/subprocess_call.h"

namespace grappe {
namespace {

constexpr double kOpenDoorSeconds = 10;
constexpr double kCountedDoorSeconds = 60;
constexpr double kMeasuringSeconds = 240;

// Link i joins machine i and the next. Every other link goes first, so that no machine is on two at
// a time, and the time does not grow with the machines.
std::vector<Membership> own_links(int index, int machines, int links) {
  std::vector<Membership> own;
  for (int link = 0; link < links; ++link) {
    const int next = (link + 1) % machines;
    const int round = next == 0 && link % 2 == 0 ? 2 : link % 2;
    if (index == link || index == next)
      own.push_back({fmt::format("{}-{}", round, link), {link, next}, index == link ? 0 : 1});
  }
  std::ranges::sort(own, {}, &Membership::key);
  return own;
}

// Larger while that is quick, so that a slow link takes no longer than a fast one.
double measure_link(Device& device, Communicator& communicator, EtcdRendezvous& room,
                    const Membership& link) {
  double best = 0;
  for (int64_t bytes = 1 << 20; bytes <= 64 << 20; bytes *= 4) {
    const std::string key = fmt::format("rate-{}-{}", link.key, bytes);
    const double own = measure_bandwidth(device, communicator, 2, bytes);
    if (link.index == 0) room.put(key, to_text(own));
    best = std::max(best, parse_json(room.get(key), "a rate").get<double>());
    if (static_cast<double>(bytes) > best / 8) break;
  }
  return best;
}

Json measure_ring(EtcdRendezvous& room, std::span<const std::string> hosts,
                  const Hardware& hardware, const NetworkInterface& interface) {
  ::setenv("NCCL_SOCKET_IFNAME", ("=" + interface.name).c_str(), 0);
  hardware.prepare_for_peers();
  const std::unique_ptr<Device> device = hardware.backend->open(0);
  const std::unique_ptr<Transport> transport =
      hardware.make_transport ? hardware.make_transport(room)
                              : make_tcp_transport(room, {interface.ip, std::chrono::seconds(20)});
  const auto machines = static_cast<int>(hosts.size());
  const int links = machines == 2 ? 1 : machines;
  std::vector<std::unique_ptr<Communicator>> open;  // until all are done
  for (const Membership& link : own_links(room.own_index(), machines, links)) {
    try {
      const double rate =
          measure_link(*device, *open.emplace_back(transport->connect(link)), room, link);
      if (link.index == 0) room.put(fmt::format("link-{}", link.ranks[0]), to_text(rate));
    } catch (const PeerError& error) {
      fail("no link from {} to {}: {}", interface.describe(), hosts[link.ranks[1 - link.index]],
           error.what());
    }
  }
  Json measured = Json::array();
  for (int link = 0; link < links; ++link) {
    const double rate = parse_json(room.get(fmt::format("link-{}", link)), "a rate");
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

Json meet_and_measure(const NetworkCheck& meeting, const Hardware& hardware) {
  EtcdClient client(meeting.cluster);
  const NetworkInterface interface = reach_store(client, meeting.cluster);
  EtcdRendezvous room(client, meeting.prefix);
  const std::vector<std::string> hosts =
      room.meet(meeting.machines, meeting.machines ? kCountedDoorSeconds : kOpenDoorSeconds);
  const std::optional<double> speed = link_bytes_per_s(sysfs_root(), interface.name);
  Json network = {{"interface", interface.name},
                  {"address", interface.ip},
                  {"link_bytes_per_s", speed ? Json(std::llround(*speed)) : Json()},
                  {"machines", hosts},
                  {"expected_machines", meeting.machines ? Json(*meeting.machines) : Json()},
                  {"transport", nullptr},
                  {"warning", nullptr},
                  {"links", Json::array()}};
  try {
    if (hosts.size() > 1) network.update(measure_ring(room, hosts, hardware, interface));
  } catch (const std::exception& error) {
    network["error"] = error.what();
  }
  try {
    if (hosts.size() > 1 && !meeting.shared_folder.empty()) {
      network["shared_directory"] = {
          {"machines", check_sharing(room, room.own_index(), static_cast<int>(hosts.size()),
                                     meeting.shared_folder)}};
    }
  } catch (const std::exception& error) {
    network["shared_directory"] = {{"error", error.what()}};
  }
  return network;
}

}  // namespace

Json check_network(const NetworkCheck& meeting, const Hardware& hardware) {
  try {
    return SubprocessCall([&] { return meet_and_measure(meeting, hardware); })
        .answer(meeting.cluster.timeout_s + kCountedDoorSeconds + kMeasuringSeconds);
  } catch (const InputError&) {
    throw;
  } catch (const std::exception& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace grappe
