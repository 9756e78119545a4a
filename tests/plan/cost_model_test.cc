// Tests the cost model: pipeline bubbles, communication overlap, checkpoint intervals and cluster
// files.
#include "plan/forecast.h"
#include "plan/plan_samples.h"
#include "support/expect.h"

namespace grappe::test {
namespace {

// Only matmuls take time. The weight gradients take as long as each of the other two passes.
CostModel of_matmuls_alone() {
  return {{.matmul_flops = 1e12,
           .attention_flops = 1e30,
           .memory_bytes_per_s = 1e30,
           .within_machine = {1e30, 0},
           .between_machines = {1e30, 0}}};
}

TEST(StepTime, BubblesAreThoseOfTheSchedulesPapers) {
  const DescribedCluster cluster;
  for (const auto& [schedule, share] : {std::pair(PipelineSchedule::one_f_one_b, 1.0),
                                        {PipelineSchedule::interleaved, 1.0 / 2},
                                        {PipelineSchedule::zero_bubble, 1.0 / 3}}) {
    for (const int micro_batches : {8, 100}) {
      const Workload work = sizeable_work(micro_batches, 8);
      const StepTime time = layout_cost(work, {.mesh = {.pipeline = 4}, .schedule = schedule},
                                        cluster.gpu, of_matmuls_alone())
                                .time;
      EXPECT_NEAR(time.bubble_s / time.compute_s / (share * 3 / micro_batches), 1, 0.03)
          << name_of(schedule);
      EXPECT_NEAR(time.exposed_s, 0, 1e-9);
    }
  }
}

TEST(StepTime, MoreStagesOnEachRankDivideTheBubble) {
  const Layout layout{
      .mesh = {.pipeline = 4}, .schedule = PipelineSchedule::interleaved, .interleaving = 4};
  const StepTime time =
      layout_cost(sizeable_work(40, 16), layout, DescribedCluster().gpu, of_matmuls_alone()).time;
  EXPECT_NEAR(time.bubble_s / time.compute_s / (3.0 / 4 / 40), 1, 0.05);
}

TEST(StepTime, ALongStepCostsAsIfAllOfItWereSimulated) {
  const DescribedCluster cluster("gpus_per_node = 2\nnetwork_gb_per_s = 5");
  const CostModel costs{cluster.description.rates};
  const Workload work = sizeable_work(48, 5);
  for (const Layout& layout :
       {Layout{.mesh = {.dp_shard = 4}, .shard = Shard::all},
        Layout{.mesh = {.tensor = 2, .pipeline = 2, .dp_replicate = 2}},
        Layout{.mesh = {.pipeline = 3}, .schedule = PipelineSchedule::zero_bubble}}) {
    StepSimulator simulator(layout, costs);
    for (int stage = 0; stage < layout.mesh.pipeline; ++stage)
      simulator.add(plan_rank(work, layout, layout.rank({.pipeline = stage}))
                        .programs.at(ProgramKind::train));
    EXPECT_NEAR(
        layout_cost(work, layout, cluster.gpu, costs).time.step_s() / simulator.simulate().step_s(),
        1, 0.03)
        << layout.describe();
  }
}

TEST(StepTime, GradientsTravelBehindTheBackwardPassUntilTheLinkIsTooSlow) {
  const DescribedCluster cluster;
  const Workload work = sizeable_work(2);
  const Layout layout{.mesh = {.dp_replicate = 2}};
  const auto bytes = static_cast<double>(plan_rank(work, layout, 0).state.regions().front().bytes);
  const double backward_s = ModelFlops(work).of_whole_sequence(work.seq_len) / 1e12 * 2 / 3;
  const auto exposed_s = [&](double all_reduce_s) {
    CostModel costs = of_matmuls_alone();
    costs.rates.within_machine.bytes_per_s = bytes / all_reduce_s;
    return layout_cost(work, layout, cluster.gpu, costs).time.exposed_s;
  };
  EXPECT_NEAR(exposed_s(backward_s / 2) / backward_s, 1.0 / 2 / 12, 0.005);  // the last layer's
  EXPECT_NEAR(exposed_s(backward_s * 10) / backward_s, 9.1, 0.1);
}

TEST(StepTime, MostTensorParallelTransfersAreHiddenBehindMatmuls) {
  const DescribedCluster cluster;
  const Workload work = sizeable_work(1);
  const Layout layout{.mesh = {.tensor = 2}, .head_rows = static_cast<int>(work.seq_len / 2)};
  CostModel costs = of_matmuls_alone();
  costs.rates.within_machine.bytes_per_s = 1e11;
  const RankPlan plan = plan_rank(work, layout, 0);
  double transfers_s = 0;
  for (const Instruction& instruction : plan.programs.at(ProgramKind::train).instructions) {
    if (instruction.op.is_collective()) transfers_s += costs.seconds(instruction, layout);
  }
  // One of each collective's four chunks is exposed, but none of the backward pass's sums.
  EXPECT_NEAR(layout_cost(work, layout, cluster.gpu, costs).time.exposed_s / transfers_s, 0.2,
              0.06);
}

TEST(CostModel, AGroupThatLeavesItsNodeTakesTheNetwork) {
  CostModel costs = of_matmuls_alone();
  costs.rates.within_machine = {100, 0};
  costs.rates.between_machines = {10, 0};
  const Layout layout{.mesh = {.tensor = 4, .dp_shard = 4, .pipeline = 2}};
  EXPECT_DOUBLE_EQ(costs.transfer_s(ops::AllGather{Group::tensor}, 400, layout), 3);
  // Each machine has two of the four members, and so two network adapters.
  EXPECT_DOUBLE_EQ(costs.transfer_s(ops::AllReduce{Group::dp_shard}, 400, layout), 30);
  EXPECT_DOUBLE_EQ(costs.transfer_s(ops::Send{Group::forward_out}, 400, layout), 40);
}

TEST(CostModel, AnAllToAllSendsEachPartOverItsOwnLinkAndPodsAreOversubscribed) {
  CostModel costs = of_matmuls_alone();
  costs.rates.within_machine = {100, 0};
  costs.rates.between_machines = {10, 0};
  const auto seconds = [&](int degree) {
    return costs.transfer_s(ops::AllToAll{Group::context}, 3200,
                            {.mesh = {.dp_shard = 32, .context = degree}});
  };
  EXPECT_DOUBLE_EQ(seconds(8), 7 * 400 / 100.0);
  EXPECT_DOUBLE_EQ(seconds(32), 24 * 100 / 10.0);
  costs.rates.machines_per_pod = 2;
  costs.rates.oversubscription = 3;
  EXPECT_DOUBLE_EQ(seconds(16), 8 * 200 / 10.0);
  EXPECT_DOUBLE_EQ(seconds(32), 3 * 24 * 100 / 10.0);
}

TEST(ModelFlops, FollowTheUsualFormulaForEachPart) {
  Workload work{.model = tiny_model({{"vocab_size", 100},
                                     {"hidden_size", 16},
                                     {"intermediate_size", 24},
                                     {"num_hidden_layers", 3},
                                     {"num_attention_heads", 2},
                                     {"num_key_value_heads", 2},
                                     {"head_dim", 8}}),
                .seq_len = 32,
                .optimizer = adamw()};
  const ModelFlops flops(work);
  EXPECT_DOUBLE_EQ(flops.per_token, 6 * 3 * (4 * 16 * 16 + 3 * 16 * 24));
  EXPECT_DOUBLE_EQ(flops.per_target, 6 * 100 * 16);
  EXPECT_DOUBLE_EQ(flops.per_attended_key, 12 * 3 * 16);
  work.lora = {.rank = 2, .alpha = 1, .targets = {"q_proj"}};
  EXPECT_DOUBLE_EQ(ModelFlops(work).per_target, 4 * 100 * 16);  // a frozen head has no gradient
}

TEST(CostModel, OnlyAGpuThatIsKnownHasAPeak) {
  const auto peak = [](const char* name) {
    return nominal_rates(gpu_traits(name, 1, {}), 8).peak_flops;
  };
  EXPECT_EQ(peak("NVIDIA H100 80GB HBM3"), 989e12);
  EXPECT_EQ(peak("NVIDIA A100-SXM4-80GB"), 312e12);
  EXPECT_EQ(peak("NVIDIA B200"), 2250e12);
  EXPECT_EQ(peak("NVIDIA L40S"), 362e12);
  EXPECT_EQ(peak("NVIDIA GeForce RTX 4090"), 165e12);
  for (const char* other :
       {"NVIDIA H100 PCIe", "NVIDIA RTX A1000", "NVIDIA L4", "NVIDIA L40", "NVIDIA GH200 480GB",
        "NVIDIA GB200", "NVIDIA GeForce RTX 4090 Laptop GPU", "NVIDIA A100-SXM4-80GB MIG 1g.10gb",
        "NVIDIA H100 80GB HBM3 and NVIDIA L4"})
    EXPECT_EQ(peak(other), 0);
}

TEST(Forecast, NoOtherCheckpointIntervalLosesLessAndSnapshotsHelp) {
  const Rates rates = DescribedCluster().description.rates;
  const Reliability reliability{.node_mtbf_hours = 100, .restart_s = 50, .disk_bytes_per_s = 1e9};
  Plan plan{{.mesh = {.pipeline = 80}}, {}};
  plan.time.compute_s = 2;
  const Forecast from_disk = forecast(plan, {}, 30'000'000'000, rates, reliability);
  EXPECT_DOUBLE_EQ(from_disk.failure_every_s, 36'000);
  const auto waste = [](double interval_s) { return 30 / interval_s + interval_s / 2 / 36'000; };
  for (const double factor : {0.95, 1.05})
    EXPECT_LT(waste(from_disk.checkpoint_every_s), waste(factor * from_disk.checkpoint_every_s));
  EXPECT_NEAR(from_disk.goodput, 1 - waste(from_disk.checkpoint_every_s) - 90.0 / 36'000, 0.003);
  EXPECT_DOUBLE_EQ(from_disk.days * 86400 * from_disk.goodput, 2000);

  plan.has_room_for_snapshot = plan.takes_snapshots = true;
  EXPECT_LT(forecast(plan, {}, 30'000'000'000, rates, reliability).lost_per_failure_s, 65);
}

TEST(ClusterFile, ChangesItsPresetAndNamesItsSlips) {
  const ClusterDescription cluster =
      parse_cluster_file("nodes = 3\npeak_tflops = 156\npreset = 'a100'", "c.toml");
  EXPECT_EQ(cluster.nodes, 3);
  EXPECT_EQ(parse_cluster_file("sm_version = 120\npreset = 'l40s'", "c.toml").sm_version, 120);
  EXPECT_EQ(cluster.gpu_name, "a GPU described in c.toml");
  EXPECT_EQ(parse_cluster_file("nodes = 3\npreset = 'b200'", "c.toml").gpu_name, "b200");
  EXPECT_DOUBLE_EQ(cluster.rates.matmul_flops,
                   cluster_preset("A100").value().rates.matmul_flops / 2);
  EXPECT_REJECTED(parse_cluster_file("nodes = 3", "c.toml"), "c.toml: no preset");
  EXPECT_REJECTED(parse_cluster_file("preset = 'v100'", "c.toml"), "one of \"a100\"");
  EXPECT_REJECTED(parse_cluster_file("\nnode = 3", "c.toml"),
                  "c.toml:2: unknown key node. Did you mean nodes?");
  EXPECT_REJECTED(parse_cluster_file("memory_gb = 1e300", "c.toml"), "memory_gb must be");
  EXPECT_REJECTED(load_cluster("h10"), "none of the presets");
}

}  // namespace
}  // namespace grappe::test
