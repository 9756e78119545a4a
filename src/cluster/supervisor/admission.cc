// Joining is retried for longer than a lease, so that dead machines' records cannot block it.
#include "cluster/supervisor/admission.h"

#include "base/hash.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "base/version.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr const char* kDirectoryKey =
    "the id of run.dir, which must be one folder on a shared file system or in one bucket,";

// If a store that the user named is silent, its address is probably wrong. A job's own store may
// just not be up yet, so it gets longer.
double store_wait_s(double usual_s) {
  constexpr double kStartSeconds = 180;
  return environment(kStoreStartsVariable).empty() ? usual_s : std::max(usual_s, kStartSeconds);
}

[[noreturn]] void reject_differing(const EtcdStore::ActiveRun& run) {
  reject(
      "this machine differs from those of the live run{}:\n  {}\nUse the same run file, data and "
      "build on all machines, or choose another run.dir",
      run.leader_host.empty() ? "" : ", which " + run.leader_host + " leads",
      join(run.differences, "\n  "));
}

bool try_to_enter(EtcdStore& store, PeerClient& peers, const Member& self, bool is_last_try) {
  const EtcdStore::ActiveRun run = store.look();
  const bool has_leader = !run.leader_address.empty();
  if (!run.differences.empty()) {
    if (is_last_try || (has_leader && peers.answers(run.leader_address))) reject_differing(run);
    return false;
  }
  try {
    if (has_leader) peers.ping(run.leader_address, self.address);
  } catch (const PeerError& error) {
    if (!is_last_try) return false;
    throw UnfitMachineError(fmt::format(
        "this machine ({}) and the leader, {} ({}), cannot reach each other: {}. Set "
        "cluster.interface, on either, to one that the other can reach, or open the firewall",
        self.address, run.leader_host, run.leader_address, error.what()));
  }
  return store.join();
}

}  // namespace

std::string key_prefix(const RunConfig& config) {
  const StoreAddress& store = config.cluster.store;
  if (store.endpoints.empty() || !store.prefix.empty()) return store.prefix;
  return "/grappe/" + to_hex(hash_of(canonical_location(config.run.dir).native()));
}

NetworkInterface reach_store(EtcdClient& client, const ClusterSection& cluster) {
  std::optional<NetworkInterface> interface;
  if (!cluster.interface.empty()) interface = find_interface(cluster.interface);
  const std::vector<std::string> advertised = client.connect(store_wait_s(cluster.timeout_s));
  if (!interface) interface = interface_towards(cluster.store.endpoints);
  // On etcd's own machine its name may resolve to loopback, so try the addresses that it
  // advertises.
  if (!interface) interface = interface_towards(advertised);
  return interface.value_or(NetworkInterface());
}

Json identity_of(const ResolvedRun& run, const WorkerSetup& hardware,
                 const std::string& directory_id) {
  Json identity = run.config.common;
  const Json spec = run.spec;
  for (const auto& [key, value] : run.spec.model.architecture.items())
    identity["the model's " + key] = value;
  identity["the model's initial weights"] = spec["model"]["initial_weights"];
  identity["the run's LoRA"] = spec["model"]["lora"];
  identity["lora.from"] = run.spec.model.initial_adapter_hash;
  identity["distill.teacher"] = run.spec.objective.teacher_hash;
  const ResolvedRun& last = run.phase_of(run.config.train.last_step());
  identity["data.train"] = describe(last.spec.data.tokens);
  identity["the run's seq_len"] = last.spec.data.seq_len;
  identity["the run's batch"] = last.spec.data.batch;
  for (const ResolvedRun& phase : run.later_phases) {
    const PhaseSpec& before = phase.spec.earlier_phases.back();
    identity[fmt::format("phase {}", before.index + 1)] =
        fmt::format("{}, until step {}", describe(before.data.tokens), phase.spec.phase_start);
  }
  identity["the run's steps"] = run.spec.schedule.steps;
  identity["the run's lr"] = run.spec.schedule.lr;
  identity["the run's warmup_steps"] = run.spec.schedule.warmup_steps;
  if (last.work.evaluates) identity["data.eval"] = describe(last.data.eval.id());
  identity["the build"] = fmt::format("{} with the hash {}", build_description(),
                                      to_hex(hash_of(MappedFile("/proc/self/exe").text())));
  const DeviceTraits device = hardware.backend->traits();
  identity["the device"] =
      device.memory_bytes > 0 || run.config.train.exact ? device.model : "a CPU";
  if (run.config.train.exact && !device.libraries.empty())
    identity["the set of the device's libraries"] = device.libraries;
  identity[kDirectoryKey] = directory_id;
  return identity;
}

bool enter_run(EtcdStore& store, PeerClient& peers, const Member& self, double timeout_s,
               const std::function<bool()>& is_cancelled) {
  const double wait_s = std::max(timeout_s, 2.0) + 3;
  for (const Stopwatch waited; !is_cancelled();
       std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    const bool is_last_try = waited.seconds() > wait_s;
    try {
      if (try_to_enter(store, peers, self, is_last_try)) return true;
    } catch (const StoreRefusal& error) {
      if (waited.seconds() < 1) continue;  // a token may have expired
      reject(
          "the store refuses this machine: {}. Check cluster.credentials, and that its user may "
          "read and write the run's key prefix",
          error.what());
    } catch (const NetworkError& error) {
      if (waited.seconds() > store_wait_s(wait_s))
        fail("the store does not answer: {}", error.what());
    }
  }
  return false;
}

}  // namespace grappe
