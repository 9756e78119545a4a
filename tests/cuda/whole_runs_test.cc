// Runs the real program on emulated GPUs: the CUDA back end and the NCCL transport run in a process
// for each rank, over test doubles of NVIDIA's libraries.

#include <list>

#include "base/json.h"
#include "e2e/cluster/testbed.h"

namespace grappe::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// Puts a copy of the program beside the emulated back end. For the settings, see
// emulator::Settings.
ProcessOptions with_emulated_gpus(const Path& folder, Json settings) {
  const Path bin = folder / "bin";
  if (std::filesystem::create_directory(bin)) {
    make_folders(folder / "nccl");
    std::filesystem::copy_file(GRAPPE_PROGRAM, bin / "grappe");
    std::filesystem::create_symlink(GRAPPE_EMULATED_GPUS, bin / "libgrappe-cuda.so");
    std::filesystem::create_symlink(GRAPPE_FAKE_NVML, bin / "libcuda.so.1");
  }
  settings.update({{"folder", folder / "nccl"}, {"needs_eager_loading", true}});
  return {.environment = {"EMULATED_GPUS=" + to_text(settings), "LD_LIBRARY_PATH=" + bin.string()},
          .program = {bin / "grappe"}};
}

class EmulatedGpus : public LiveRun {
 protected:
  EmulatedGpus() {
    std::string table = "prompt,completion\n";
    for (int i = 0; i < 40; ++i)
      table += fmt::format("{}?,{}!\n", i, std::string(i * i % 47, static_cast<char>('a' + i % 3)));
    write_file_atomically(at("answers.csv"), table);
  }

  ProcessOptions on_gpus(Json settings = Json::object()) const {
    settings["count"] = 8;
    return with_emulated_gpus(at(""), settings);
  }

  void expect_near_losses(const std::string& run, const std::string& other,
                          double tolerance) const {
    const std::vector<double> expected = losses(other);
    EXPECT_THAT(losses(run),
                testing::Pointwise(testing::DoubleNear(tolerance * expected.at(0)), expected));
  }

  std::string quarantined() const { return succeed({"quarantine", "r", "--json"}).out; }

  const Words small = {"run.device=cuda",     "train.steps=3",  "train.batch=4",
                       "train.micro_batch=1", "data.seq_len=7", "data.eval=[]",
                       "checkpoint.every=2"};
  // Records of 3 to 50 tokens, for Grappe's own kernel.
  const Words packed =
      small + Words{"data.train=answers.csv",      "data.tokenizer=bytes",     "data.seq_len=67",
                    "model.config.vocab_size=257", "model.config.head_dim=16", "train.batch=2",
                    "train.micro_batch=2",         "train.precision=bf16"};
  const Words for_cudnn =
      small + Words{"model.config.vocab_size=257", "data.seq_len=67", "model.config.head_dim=16",
                    "train.batch=2", "train.precision=bf16"};
};

TEST_F(EmulatedGpus, PackedRecordsTrainByFusedAttentionAsOnTheCpu) {
  const Words settings = packed + Words{"data.held_out=0.1", "train.steps=6"};
  succeed(train("cpu", settings + Words{"run.device=cpu"}));
  for (const int sm_version : {90, 120}) {
    const std::string run = fmt::format("sm{}", sm_version);
    EXPECT_THAT(succeed(train(run, settings), on_gpus({{"sm_version", sm_version}})).err,
                Not(HasSubstr("slow path")));
    expect_near_losses(run, "cpu", 0.01);
    EXPECT_NEAR(events(run, "eval").back().at("loss"), events("cpu", "eval").back().at("loss"),
                0.05);
  }
}

TEST_F(EmulatedGpus, ASlowPathIsNamedByThePlanAtTheStartAndInTheEvents) {
  const Words odd = for_cudnn + Words{"model.config.head_dim=10"};
  const std::string words = "attention: unfused matmuls, since fused attention needs a head size";
  EXPECT_THAT(succeed(Words{"plan", "run.toml", "--workers", "1"} + set(odd), on_gpus()).out,
              HasSubstr(words));
  EXPECT_THAT(succeed(train("odd", odd), on_gpus()).err, HasSubstr(words));
  ASSERT_EQ(events("odd", "slow_path").size(), 1);
  EXPECT_EQ(events("odd", "slow_path")[0].at("op"), "attention");

  succeed(train("r", for_cudnn), on_gpus());
  // Only the second worker's cuDNN has the fault, so the plan cannot predict it.
  for (const auto& [fault, cause] :
       {std::pair("refusal", "no engine was found"), {"workspace", "a workspace of 1.1 TB"}}) {
    const ProcessOptions options = on_gpus({{"fault", fault}, {"faulty_gpu", 1}});
    EXPECT_THAT(succeed(train(fault, for_cudnn + Words{"health.audit=0"}, 2), options).err,
                HasSubstr(cause));
    EXPECT_THAT(events(fault, "slow_path").at(0).at("cause"), HasSubstr(cause));
    expect_near_losses(fault, "r", 0.01);
  }
}

// Neither fault shows at the self-test's sizes.
TEST_F(EmulatedGpus, AWrongFastPathStopsTheRunBeforeAnyStep) {
  for (const auto& [fault, report] :
       {std::pair("attention", "fused attention of . x 67 tokens.* differs from the unfused"),
        {"matmul", "linear_input_gradient of .* gives .* is right"}}) {
    const Outcome outcome = grappe(train("r", for_cudnn, 2), on_gpus({{"fault", fault}}));
    EXPECT_EQ(outcome.code, 1);
    EXPECT_THAT(outcome.err, ContainsRegex(std::string("cuDNN 9.19.0.*") + report + ".*software"));
    EXPECT_THAT(lines("r/metrics.jsonl"), IsEmpty());
    EXPECT_EQ(quarantined(), "[]\n");
  }
}

TEST_F(EmulatedGpus, OneGpuWithAWrongFastPathIsQuarantined) {
  succeed(train("r", for_cudnn, 2), on_gpus({{"fault", "attention"}, {"faulty_gpu", 1}}));
  EXPECT_THAT(quarantined(), ContainsRegex("gpu1.*fast paths: fused attention"));
  for (const Json& line : lines("r/metrics.jsonl")) EXPECT_EQ(line.at("workers"), 1);
}

TEST_F(EmulatedGpus, TheSelfTestReachesEachMultiprocessorAndBlamesNoneIfAllFail) {
  Json faulty = {{"fault", "multiprocessor"}, {"multiprocessors", 8}};
  const Outcome outcome = grappe(train("r", small, 2), on_gpus(faulty));
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.err, ContainsRegex("self-test: linear .* 1024 x 1024.*software"));
  EXPECT_EQ(quarantined(), "[]\n");
  faulty["faulty_gpu"] = 0;
  succeed(train("r", small, 2), on_gpus(faulty));
  EXPECT_THAT(quarantined(), ContainsRegex("gpu0.*self-test"));
}

TEST_F(EmulatedGpus, TheDoctorNamesTheLibrariesAndSuspectsThemIfNoGpuPasses) {
  const Json settings = {{"count", 1}, {"fault", "attention"}, {"memory_bytes", 1'000'000'000}};
  const Outcome outcome = grappe({"doctor"}, with_emulated_gpus(at(""), settings));
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.out, ContainsRegex("cuDNN 9.19.0, NCCL 2.*computes wrongly: attention.*"
                                         "suspect the software"));
}

TEST_F(EmulatedGpus, AMixedLayoutTrainsThroughNcclAsOnTcp) {
  const Words mixed = small + Words{"parallel.tensor=2", "parallel.pipeline=2",
                                    "parallel.shard=all", "train.precision=fp32"};
  succeed(train("nccl", mixed, 8), on_gpus());
  succeed(train("tcp", mixed + Words{"run.device=cpu"}, 8));
  expect_near_losses("nccl", "tcp", 1e-5);
  EXPECT_THAT(events("nccl", "network").at(0).at("transport"), HasSubstr("NCCL"));
}

TEST_F(EmulatedGpus, ExpertsAndContextTrainThroughNcclAsOnTcp) {
  const Words sparse = small + Words{"model.config.model_type=qwen3_moe",
                                     "model.config.num_hidden_layers=2",
                                     "model.config.num_experts=8",
                                     "model.config.num_experts_per_tok=2",
                                     "model.config.moe_intermediate_size=9",
                                     "parallel.expert=4",
                                     "parallel.context=2",
                                     "train.precision=fp32"};
  succeed(train("nccl", sparse, 4), on_gpus());
  succeed(train("tcp", sparse + Words{"run.device=cpu"}, 4));
  expect_near_losses("nccl", "tcp", 1e-5);
}

// Checkpoints and snapshots leave the GPU by pinned copies, so this checks those bitwise too.
TEST_F(EmulatedGpus, ARankDiesInsideACollectiveAndTheRunEndsWithTheSameBits) {
  const Words exact = small + Words{"train.exact=true", "optimizer.schedule=constant"};
  const Words layout = {"parallel.pipeline=2", "parallel.shard=none", "train.steps=1000000",
                        "checkpoint.keep=100"};
  for (const bool reports_lost_peers : {true, false}) {
    const size_t recoveries = events("r", "recovery").size();
    Process run(at(""), train("r", exact + layout, 4),
                on_gpus({{"reports_lost_peers", reports_lost_peers}}));
    await_step("r", std::ssize(lines("r/metrics.jsonl")) + 2);
    write_file_atomically(at(reports_lost_peers ? "nccl/die1" : "nccl/die2"), "");
    await([&] { return events("r", "recovery").size() > recoveries; });
    const Json recovery = events("r", "recovery").back();
    EXPECT_THAT(recovery.at("cause"), testing::MatchesRegex("worker . on [^;]* signal 9[^;]*"));
    EXPECT_EQ(recovery.at("steps_lost"), 0);
    await_step("r", recovery.at("step").get<int64_t>() + 2);
    succeed({"stop", "r"});
    EXPECT_EQ(run.wait().code, 75) << run.errors();
  }
  const std::string steps = fmt::format("train.steps={}", losses("r").size());
  succeed(train("calm", exact + Words{steps}), on_gpus());
  EXPECT_EQ(hash("r"), hash("calm"));
  EXPECT_EQ(losses("r"), losses("calm"));
  // Compares a checkpoint that was copied while the next step ran with one that no step overlapped.
  succeed(train("short", exact + Words{"train.steps=2"}), on_gpus());
  succeed({"export", "r", "overlapped", "--step", "2"});
  succeed({"export", "short", "alone"});
  EXPECT_EQ(read_weights(at("overlapped/model.safetensors")),
            read_weights(at("alone/model.safetensors")));
}

TEST_F(EmulatedGpus, MuonSharesOutItsMatricesThroughNccl) {
  const Words muon = small + Words{"optimizer.name=muon", "train.precision=fp32",
                                   "parallel.tensor=2", "parallel.shard=optimizer"};
  succeed(train("nccl", muon, 4), on_gpus());
  succeed(train("tcp", muon + Words{"run.device=cpu"}, 4));
  expect_near_losses("nccl", "tcp", 1e-4);
}

// The second start reads offloaded state from a checkpoint that the first wrote from the host.
TEST_F(EmulatedGpus, OffloadedStateIsSavedAndResumedWithTheSameBits) {
  const Words settings = small + Words{"optimizer.moments=bf16", "train.precision=bf16"};
  succeed(train("plain", settings), on_gpus());
  succeed(train("r", settings + Words{"parallel.offload=all", "train.stop_at=2"}), on_gpus());
  succeed(train("r", settings + Words{"parallel.offload=optimizer"}), on_gpus());
  EXPECT_EQ(hash("r"), hash("plain"));
}

// No machine has a second worker, and the double still insists that kernels are loaded eagerly.
TEST_F(Cluster, MachinesWithOneEmulatedGpuEachTrainThroughNccl) {
  settings = {"run.device=cuda", "train.steps=3",         "data.seq_len=4",
              "data.eval=[]",    "cluster.min_workers=2", "cluster.timeout_s=20"};
  start_etcd();
  ProcessOptions options = with_emulated_gpus(at(""), {{"count", 1}});
  const Words program = options.program;
  std::list<Process> machines;
  for (const char* host : {"m1", "m2"}) {
    options.program = testbed({"on", host}) + program;
    machines.emplace_back(at(""), command(1), options);
  }
  for (Process& machine : machines) EXPECT_EQ(machine.wait().code, 0) << machine.errors();
  EXPECT_THAT(events("r", "failure"), IsEmpty());
  EXPECT_THAT(events("r", "network").at(0).at("transport"), HasSubstr("NCCL"));
  EXPECT_EQ(losses("r").size(), 3);
}

}  // namespace
}  // namespace grappe::test
