// `grappe plan`: show the memory and time that each layout would take.
#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/command_line.h"
#include "cli/plan_table.h"
#include "cli/run_options.h"
#include "config/cluster_file.h"
#include "config/run_file.h"
#include "io/console.h"
#include "plan/described_gpu.h"
#include "plan/forecast.h"
#include "plan/host_memory.h"
#include "plan/slow_paths.h"
#include "resolve/resolved_run.h"
#include "runtime/measure_costs.h"

namespace grappe::cli {
namespace {

struct PlanArguments {
  RunFileArguments run;
  std::optional<int> workers;
  std::optional<std::string> cluster;
  std::optional<double> node_mtbf_hours;
  bool json = false;
};

void add_plan_options(CLI::App& command, PlanArguments& arguments) {
  add_run_file(command, arguments.run);
  add_number(command, "--workers", arguments.workers, 1'000'000,
             "Over all machines (default: one for each GPU, or 1)");
  add_text(command, "--cluster", arguments.cluster, "FILE",
           "A cluster file, or one of " + preset_names() + " (default: this machine, measured)");
  command
      .add_option_function<double>(
          "--node-mtbf-hours",
          [&arguments](const double& hours) { arguments.node_mtbf_hours = hours; },
          "The mean time between one machine's failures (default: 6335)")
      ->check(number_up_to(1e7, 1e-3))
      ->type_name("H");
  command.add_flag("--json", arguments.json, "Print it as JSON");
}

constexpr int64_t kMaxPlannedWorkers = 1'000'000;

// A cluster's run is often planned on a machine that lacks its data, so this falls back to planning
// without it.
std::vector<PhaseWork> phases_to_plan(const RunConfig& config) {
  try {
    RunResolver inputs(config);
    inputs.decide_quickly();
    return work_of_phases(inputs);
  } catch (const InputError& error) {
    RunConfig without_data = config;
    without_data.data.train.clear();
    without_data.data.eval.clear();
    for (PhaseSection& phase : without_data.phases) {
      phase.data.train.clear();
      phase.data.eval.clear();
    }
    without_data.data.chat_template = "model";
    // Without the data the run's length is unknown, unless it is given in steps or tokens.
    if (without_data.train.tokens == 0) without_data.open.steps = false;
    if (config.data.tokenizer == "model" || !config.model.from.empty() ||
        Json::parse(config.model.config_json).contains("vocab_size"))
      without_data.data.tokenizer = "bytes";
    RunResolver inputs(without_data);
    inputs.estimate_settings();
    std::vector<PhaseWork> phases = work_of_phases(inputs);
    for (PhaseWork& phase : phases)
      phase.work.evaluates = settings_in_phase(config, phase.index).data.evaluates();
    note(
        "warning: this plan is made without the data, as if that were plain text. `grappe train` "
        "would stop: {}",
        error.what());
    return phases;
  }
}

int64_t usable_workers(const RunConfig& config, int64_t offered) {
  const std::optional<int> max_workers = config.cluster.max_workers;
  if (!max_workers || offered <= *max_workers) return offered;
  note("of {} workers, cluster.max_workers lets {} train", offered, *max_workers);
  return *max_workers;
}

int64_t saved_bytes_per_parameter(const Optimizer& optimizer, const Mesh& mesh) {
  int64_t tensors = mesh.diloco;  // the weights
  for (const OptimizerState& state : optimizer.state()) tensors += state.is_outer ? 1 : mesh.diloco;
  return tensors * size_of(DType::f32);
}

Json settings_of(const Layout& layout) {
  return {{"parallel.tensor", layout.mesh.tensor},
          {"parallel.pipeline", layout.mesh.pipeline},
          {"parallel.context", layout.mesh.context},
          {"parallel.expert", layout.mesh.expert},
          {"parallel.schedule", name_of(layout.schedule)},
          {"parallel.shard", name_of(layout.shard)},
          {"parallel.shard_group", layout.shard == Shard::none ? 1 : layout.mesh.dp_shard},
          {"parallel.recompute", name_of(layout.recompute)},
          {"parallel.offload", name_of(layout.offload)},
          {"train.micro_batch", layout.micro_batch}};
}

Json slow_paths_of(const Workload& work, const Layout& layout, const Backend& backend) {
  Json paths = Json::array();
  for (const auto& [op, cause] : slow_paths(work, layout, backend.traits()))
    paths.push_back({{"op", op}, {"cause", cause}});
  return paths;
}

Json describe_plans(const RunConfig& config, const Workload& work, std::vector<Plan> plans,
                    const PlanTarget& target, const Reliability& reliability) {
  std::ranges::stable_sort(plans.begin() + 1, plans.end(), {},
                           [](const Plan& plan) { return plan.time.step_s(); });
  const Rates& rates = target.costs.rates;
  const int64_t parameters = work.model.parameter_count();
  const int64_t trained = trained_parameter_count(work);
  const int workers = plans[0].layout.workers();
  const auto batch = static_cast<double>(work.batch);
  const double step_flops = batch * ModelFlops(work).of_whole_sequence(work.seq_len);
  Json layouts = Json::array();
  const auto machines = static_cast<int>(ceil_div(workers, rates.workers_per_machine));
  double failure_every_s = 0;
  for (const Plan& plan : plans) {
    const Layout& layout = plan.layout;
    const int64_t saved_bytes = trained * saved_bytes_per_parameter(*work.optimizer, layout.mesh);
    const Forecast run = forecast(plan, config, saved_bytes, rates, reliability);
    const MemoryKinds& kinds = plan.memory.kinds;
    const double step_s = plan.time.step_s();
    failure_every_s = run.failure_every_s;
    layouts.push_back(
        {{"layout", layout.describe()},
         {"data", layout.data()},
         {"stages", layout.stages()},
         {"idle_workers", idle_workers(layout, work.batch)},
         {"settings", settings_of(layout)},
         {"slow_paths", slow_paths_of(work, layout, target.backend)},
         {"peak_bytes", plan.memory.peak_bytes},
         {"memory",
          {{"weights", kinds.weights},
           {"optimizer", kinds.optimizer},
           {"gradients", kinds.gradients},
           {"activations", kinds.activations},
           {"other", kinds.other}}},
         {"offloaded_bytes", plan.memory.offloaded_bytes},
         {"copies_bytes", host_memory(plan, target.backend.traits(), 1, machines).snapshots_bytes},
         {"step_s", step_s},
         {"step_s_range", target.costs.measured_s.empty() ? Json(likely_range(plan)) : Json()},
         {"compute_s", plan.time.compute_s},
         {"bubble_s", plan.time.bubble_s},
         {"exposed_s", plan.time.exposed_s},
         {"tokens_per_s", batch * static_cast<double>(work.seq_len) / step_s},
         {"mfu",
          rates.peak_flops > 0 ? Json(step_flops / step_s / workers / rates.peak_flops) : Json()},
         {"goodput", run.goodput},
         {"lost_per_failure_s", run.lost_per_failure_s},
         {"checkpoint_every_s", run.checkpoint_every_s},
         {"days", run.days}});
  }
  LayoutConstraints without_offload = layout_constraints(config, workers);
  const bool must_offload =
      !without_offload.parallel.offload && plans[0].layout.offload != Offload::none;
  without_offload.parallel.offload = Offload::none;
  std::vector<std::string> alternatives;
  if (must_offload) alternatives = leaner_settings_that_fit(work, without_offload, target);
  return {{"parameters", parameters},
          {"active_parameters", work.model.active_parameter_count()},
          {"trained_parameters", trained},
          {"has_pairs", work.dpo_beta.has_value()},
          {"fits_without_offload", alternatives},
          {"workers", workers},
          {"nodes", machines},
          {"device", target.backend.traits().description},
          {"precision", precision_name(plans[0].layout.type)},
          {"measured", !target.costs.measured_s.empty()},
          {"steps", config.train.last_step()},
          {"tokens_per_step", work.batch * work.seq_len},
          {"failure_every_s", failure_every_s},
          {"layouts", layouts}};
}

Json plan_for_cluster(const RunConfig& config, const Workload& work, ClusterDescription cluster,
                      std::optional<int> asked_workers) {
  const int workers_per_machine = cluster.rates.workers_per_machine;
  const int64_t workers = usable_workers(
      config, asked_workers ? *asked_workers : int64_t{cluster.nodes} * workers_per_machine);
  if (workers > kMaxPlannedWorkers)
    reject("the cluster has {} GPUs, and the most is {}. Lower nodes", workers, kMaxPlannedWorkers);
  if (config.train.precision == Precision::fp32)
    reject(
        "a described cluster's rates are those of bf16. Set train.precision to \"auto\" to plan "
        "for it");
  const DescribedGpu backend(cluster);
  const int64_t host_bytes = std::min(cluster.host_memory_bytes, INT64_MAX / workers);
  const PlanTarget target{
      .backend = backend,
      .limits = {.machine_bytes = host_bytes * ceil_div(workers, workers_per_machine),
                 .process_bytes = host_bytes},
      .costs = {cluster.rates}};
  const LayoutConstraints constraints =
      constraints_at_next_start(config, backend, static_cast<int>(workers));
  if (constraints.precision == Precision::fp32)
    reject(
        "this run began in fp32 and keeps that, but a described cluster's rates are those of bf16. "
        "Set train.precision to \"bf16\" to go on in that, and to plan for it");
  return describe_plans(config, work, survey_layouts(work, constraints, target), target,
                        cluster.reliability);
}

Json plan_for_this_machine(const RunConfig& config, const Workload& work,
                           const Reliability& reliability, std::optional<int> workers) {
  if (workers > kMaxLocalWorkers)
    reject("one machine takes up to {} workers. Describe a cluster with --cluster",
           kMaxLocalWorkers);
  const WorkerSetup offered = choose_hardware(config.run, workers);
  const WorkerSetup hardware =
      offered.resized(static_cast<int>(usable_workers(config, offered.workers)));
  PlanTarget target = plan_target(*hardware.backend, memory_limits(), hardware.workers);
  const LayoutConstraints constraints =
      constraints_at_next_start(config, *hardware.backend, hardware.workers);
  std::vector<Plan> plans;
  try {
    plans = survey_layouts(work, constraints, target);
  } catch (const InputError& error) {
    reject("{}\nThat is for this machine. To plan for other hardware, add --cluster", error.what());
  }
  target.costs = measure_costs(hardware, work, plans, target.costs.rates);
  for (Plan& plan : plans)
    plan.time = layout_cost(work, plan.layout, target.backend, target.costs).time;
  return describe_plans(config, work, plans, target, reliability);
}

ExitCode plan(const PlanArguments& arguments) {
  const RunConfig written = load_run_file(arguments.run.file, arguments.run.overrides);
  ClusterDescription cluster =
      arguments.cluster ? load_cluster(*arguments.cluster) : ClusterDescription();
  Reliability& reliability = cluster.reliability;
  reliability.node_mtbf_hours = arguments.node_mtbf_hours.value_or(reliability.node_mtbf_hours);
  std::vector<PhaseWork> phases = phases_to_plan(written);
  const int64_t last_step = phases.front().config.train.last_step();
  Json all = Json::array();
  std::string text;
  for (size_t i = 0; i < phases.size() && (i == 0 || phases[i].start < last_step); ++i) {
    auto& [index, start, config, work] = phases[i];
    const int64_t end =
        i + 1 < phases.size() ? std::min(phases[i + 1].start, last_step) : last_step;
    config.train.stop_at = end - start;  // so that the forecast is for this phase alone
    in_phase(index, [&, &config = config, &work = work] {
      all.push_back(arguments.cluster
                        ? plan_for_cluster(config, work, cluster, arguments.workers)
                        : plan_for_this_machine(config, work, reliability, arguments.workers));
    });
    if (!written.phases.empty())
      text +=
          fmt::format("{}phase {}: steps {} to {}\n", i > 0 ? "\n" : "", index + 1, start + 1, end);
    text += plan_table(all.back());
  }
  Json json = all.front();
  if (!written.phases.empty()) json["phases"] = all;
  write_result(arguments.json ? to_text(json) + "\n" : text);
  return ExitCode::done;
}

}  // namespace

void add_plan(CommandLine& line) {
  line.add({.name = "plan",
            .summary = "Show the memory and time that each layout would take",
            .example = "run.toml --cluster h100 --workers 64"},
           add_plan_options, plan);
}

}  // namespace grappe::cli
