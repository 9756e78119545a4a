// Validates the run, starts the fork server before any thread, then builds the agent's parts.
#include "cluster/supervisor/machine.h"

#include <sys/resource.h>
#include "cluster/control/control_folder.h"
#include "cluster/control/status.h"
#include "cluster/devices/power_settings.h"
#include "cluster/snapshots/peer_server.h"
#include "cluster/supervisor/admission.h"
#include "cluster/supervisor/agent_loop.h"
#include "cluster/supervisor/emergency_checkpoint.h"
#include "cluster/supervisor/rescued_checkpoints.h"
#include "cluster/worker/worker_main.h"
#include "io/console.h"

namespace grappe {
namespace {

// In a cluster, an input error from `make` means that only this machine is unfit. Without a store
// there is no other machine to try, so it stays an input error for the user to fix.
template <class Make>
auto unfit_on_input_error(const RunConfig& config, const Make& make) {
  try {
    return make();
  } catch (const InputError& error) {
    if (config.cluster.store.endpoints.empty()) throw;
    throw UnfitMachineError(error.what());
  }
}

// An agent holds several descriptors for each worker, and the usual soft limit is 1,024.
void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

ExitCode run_machine(const RunConfig& config, std::optional<int> workers,
                     const OpenDashboard& open_dashboard) {
  const ClusterSection& cluster = config.cluster;
  const bool is_alone = cluster.store.endpoints.empty();
  const WorkerSetup hardware =
      unfit_on_input_error(config, [&] { return choose_hardware(config.run, workers); });
  check_power_settings(config.power, hardware);
  DevicePool pool = unfit_on_input_error(config, [&] { return DevicePool(config, hardware); });
  RunResolver inputs(config);
  check_for_any_size(config, inputs.workload());
  std::optional<Planner> planner;
  const auto plan = [&](std::vector<PhaseWork> phases) {
    planner.emplace(std::move(phases), inputs.stored.step, hardware,
                    inputs.stored.spec.value_or(RunSpec()).numerics);
  };
  NetworkInterface interface;
  if (!is_alone) {
    // The client, its connections and its DNS threads are gone again before the fork.
    EtcdClient client(cluster);
    interface = reach_store(client, cluster);
  }
  require_no_other_run(RunDirectory(config.run.dir), key_prefix(config));
  const ResolvedRun run = resolve_run(inputs, key_prefix(config), plan);
  const ControlFolder::Keys keys = ControlFolder(run.directory).open();
  announce(run, inputs);
  warn_of_rescued_checkpoints(run.directory);

  raise_descriptor_limit();
  const HeldSignals signals;
  PeerClient peers(keys.secret, interface, cluster.timeout_s);
  const std::shared_ptr<TelemetryTable> telemetry_table = make_shared_telemetry();
  ForkServer fork_server(
      [&](const WorkerIdentity& order, Channel& to_agent) {
        run_worker({.run = run,
                    .hardware = hardware,
                    .signals = signals,
                    .secret = keys.secret,
                    .telemetry_table = telemetry_table},
                   order, to_agent);
      },
      signals);
  DeviceMonitor monitor(config, hardware, *telemetry_table);
  SnapshotStore snapshot_store;
  StorageProbe storage(run.directory, cluster.timeout_s);
  const PeerServer server(keys.secret, interface, snapshot_store, peers,
                          std::bind_front(write_ordered_shard, std::cref(run), std::cref(storage)));
  const std::unique_ptr<Dashboard> dashboard =
      open_dashboard(run.directory.for_reading(), server.address());
  if (!dashboard->url().empty()) note("dashboard: {}", dashboard->url());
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
  LocalWorkerGroup worker_group(run, self.id, interface, fork_server, snapshot_store, pool, monitor,
                                storage);
  RunDirectoryIo leader_io(run, hardware, *planner);
  return run_agent({.run = run,
                    .signals = signals,
                    .store = *store,
                    .worker_group = worker_group,
                    .leader_io = leader_io,
                    .storage = storage,
                    .peers = peers,
                    .snapshot_store = snapshot_store,
                    .dashboard = *dashboard},
                   self);
}

}  // namespace grappe
