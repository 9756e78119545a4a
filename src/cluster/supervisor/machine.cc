#include "cluster/supervisor/machine.h"

#include "cluster/control/control_folder.h"
#include "cluster/control/status.h"
#include "cluster/devices/power_settings.h"
#include "cluster/snapshots/peer_server.h"
#include "cluster/supervisor/admission.h"
#include "cluster/supervisor/agent_loop.h"
#include "cluster/worker/worker_main.h"
#include "io/console.h"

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

ExitCode run_machine(const RunConfig& config, std::optional<int> workers,
                     const OpenDashboard& open_dashboard) {
  const ClusterSection& cluster = config.cluster;
  const bool is_alone = cluster.store.endpoints.empty();
  const Hardware hardware =
      of_this_machine(config, [&] { return choose_hardware(config.run, workers); });
  check_power_settings(config.power, hardware);
  DevicePool pool = of_this_machine(config, [&] { return DevicePool(config, hardware); });
  RunResolver inputs(config);
  check_for_any_size(config, inputs.workload());
  std::optional<Planner> planner;
  const auto plan = [&](const Workload& work) {
    planner.emplace(inputs.config, work, hardware, inputs.stored.spec.value_or(RunSpec()).numerics);
  };
  NetworkInterface interface;
  if (!is_alone) {
    // Gone again before the fork, with its connections and the threads that look names up.
    EtcdClient client(cluster);
    interface = reach_store(client, cluster);
  }
  require_no_other_run(RunDirectory(config.run.dir), key_prefix(config));
  const ResolvedRun run = resolve_run(inputs, key_prefix(config), plan);
  const ControlFolder::Keys keys = ControlFolder(run.directory).open();
  announce(run, inputs);

  const HeldSignals signals;
  PeerClient peers(keys.secret, interface, cluster.timeout_s);
  const std::shared_ptr<TelemetryTable> telemetry_table = make_shared_telemetry();
  ForkServer fork_server(
      [&](const WorkerOrder& order, Channel& to_agent) {
        run_worker({run, hardware, signals, keys.secret, telemetry_table}, order, to_agent);
      },
      signals);
  DeviceMonitor monitor(config, hardware, *telemetry_table);
  SnapshotStore snapshot_store;
  const PeerServer server(keys.secret, interface, snapshot_store, peers);
  const std::unique_ptr<Dashboard> dashboard = open_dashboard(run.directory, server.address());
  if (!dashboard->url().empty()) note("page: {}", dashboard->url());
  const Member self{.id = random_hex(8),
                    .host = host_name(),
                    .address = server.address(),
                    .workers = pool.offer().workers,
                    .most_workers = pool.offer().most_workers,
                    .memory_bytes = planner.value().memory_bytes(),
                    .page = dashboard->url()};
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
  StorageProbe storage(run.directory, cluster.timeout_s);
  LocalWorkerGroup worker_group(run, self.id, interface, fork_server, snapshot_store, pool, monitor,
                                storage);
  RunDirectoryIo leader_io(run, hardware, *planner);
  return run_agent(
      {run, signals, *store, worker_group, leader_io, storage, peers, snapshot_store, *dashboard},
      self);
}

}  // namespace grappe
