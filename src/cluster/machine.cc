#include "cluster/machine.h"

#include "base/console.h"
#include "cluster/admission.h"
#include "cluster/agent_loop.h"
#include "cluster/care/power_settings.h"
#include "cluster/control.h"
#include "cluster/peers/peer_server.h"
#include "cluster/process/worker_main.h"
#include "cluster/show/page_server.h"
#include "cluster/status.h"

namespace grappe {
namespace {

// Without a store there is no other machine to try, and the user must mend this one.
template <class Make>
auto of_this_machine(const RunConfig& config, const Make& make) {
  try {
    return make();
  } catch (const InputError& error) {
    if (config.cluster.store.endpoints.empty()) throw;
    throw UnfitError(error.what());
  }
}

}  // namespace

ExitCode run_machine(const RunConfig& config, std::optional<int> workers) {
  const ClusterSection& cluster = config.cluster;
  const bool is_alone = cluster.store.endpoints.empty();
  const Hardware hardware =
      of_this_machine(config, [&] { return choose_hardware(config.run, workers); });
  check_power_settings(config.power, hardware);
  check_listen_address(config.observe.listen);
  DevicePool pool = of_this_machine(config, [&] { return DevicePool(config, hardware); });
  TrainingInputs inputs(config);
  check_for_any_size(config, inputs.workload());
  std::optional<Planner> planner;
  const auto plan = [&](const Workload& work) {
    planner.emplace(inputs.config, work, hardware, inputs.stored.part("numerics"));
  };
  NetworkInterface interface;
  if (!is_alone) {
    // Gone again before the fork, with its connections and the threads that look names up.
    EtcdClient client(cluster);
    interface = reach_store(client, cluster);
  }
  require_no_other_run(RunDirectory(config.run.dir), key_prefix(config));
  const TrainingRun run = open_run(inputs, key_prefix(config), plan);
  const ControlFolder::Keys keys = ControlFolder(run.directory).open();
  announce(run, inputs);

  const HeldSignals signals;
  PeerClient peers(keys.secret, interface, cluster.timeout_s);
  const std::shared_ptr<Gauges> gauges = make_shared_gauges();
  Nursery nursery(
      [&](const Json& order, Channel& to_agent) {
        run_worker({run, hardware, signals, keys.secret, gauges}, order, to_agent);
      },
      signals);
  Warden warden(config, hardware, *gauges);
  Vault vault;
  const PeerServer server(keys.secret, interface, vault, peers);
  PageServer page(config, run.directory, server.address());
  if (!page.url().empty()) note("page: {}", page.url());
  const Member self{.id = random_hex(8),
                    .host = host_name(),
                    .address = server.address(),
                    .workers = pool.offer().workers,
                    .most_workers = pool.offer().most_workers,
                    .memory_bytes = planner.value().memory_bytes(),
                    .page = page.url()};
  std::unique_ptr<Store> store = make_embedded_store();
  if (!is_alone) {
    note("cluster: the key prefix is {}; peers reach this machine on {}", key_prefix(config),
         interface.describe());
    auto etcd = std::make_unique<EtcdStore>(cluster, key_prefix(config),
                                            identity_of(run, hardware, keys.directory_id), self);
    if (!enter_run(*etcd, peers, self, cluster.timeout_s, [&] { return signals.take_stop() != 0; }))
      return ExitCode::stopped;
    store = std::move(etcd);
  }
  StorageWatch storage(run.directory, cluster.timeout_s);
  LocalCrew crew(run, self.id, interface, nursery, vault, pool, warden, storage);
  RunOffice office(run, hardware, *planner);
  return run_agent({run, signals, *store, crew, office, storage, peers, vault, page}, self);
}

}  // namespace grappe
