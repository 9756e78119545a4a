// Tests `grappe plan` end to end: its layouts, and its estimates of memory, speed and goodput.
#include <fstream>
#include <regex>

#include "e2e/live_run.h"

namespace grappe::test {
namespace {

class Planning : public LiveRun {
 protected:
  Json plan(const Words& arguments) const {
    return Json::parse(succeed(Words{"plan", "--json"} + arguments).out);
  }

  static std::string example(const std::string& name) {
    return Path(GRAPPE_SOURCE) / "examples" / name;
  }

  static double peak_resident_bytes(pid_t pid) {
    std::ifstream in(fmt::format("/proc/{}/status", pid));
    double kilobytes = 0;
    for (std::string word; in >> word && word != "VmHWM:";) {
    }
    in >> kilobytes;
    return kilobytes * 1024;
  }
};

TEST_F(Planning, TheFirstLayoutIsTheOneThatTrainsAndTheOthersCanBeAskedFor) {
  const Json layouts = plan({"run.toml", "--workers", "2"})["layouts"];
  EXPECT_FALSE(std::filesystem::exists(at("runs")));
  ASSERT_GT(layouts.size(), 4);
  succeed(train("auto", {"train.steps=1"}, 2));
  EXPECT_EQ(events("auto", "start")[0]["layout"], layouts[0]["layout"]);
  EXPECT_EQ(events("auto", "start")[0]["peak_bytes"], layouts[0]["peak_bytes"]);
  for (const Json& layout : layouts) {
    Words settings;
    for (const auto& [key, value] : layout["settings"].items())
      settings.push_back(key + "=" + value.dump());
    EXPECT_THAT(
        succeed(Words{"program", "run.toml", "--workers", "2"} + set(settings)).out,
        testing::StartsWith("# rank 0 of 2: " + layout["layout"].get<std::string>() + "\n"));
    int64_t sum = 0;
    for (const Json& bytes : layout["memory"]) sum += bytes.get<int64_t>();
    EXPECT_EQ(sum, layout["peak_bytes"]);
    EXPECT_GT(layout["compute_s"], 0);
  }
}

TEST_F(Planning, AWorkerTakesTheMemoryThatWasPlanned) {
  const Words settings = {"model.config.hidden_size=512", "model.config.intermediate_size=2048",
                          "train.batch=2", "train.exact=true", "checkpoint.every=10"};
  const Process run(at(""), endless(settings, 2));
  await_training(2);
  const Json start = events("r", "start")[0];
  const double resident = std::max(peak_resident_bytes(pid_of(0)), peak_resident_bytes(pid_of(1)));
  // Each worker has its half of the snapshots mapped.
  EXPECT_NEAR(
      (resident - start["snapshot_bytes"].get<double>() / 2) / start["peak_bytes"].get<double>(), 1,
      0.1);
}

TEST_F(Planning, TheClusterExamplesFitTheirGpusWithReplicas) {
  for (const auto& [name, workers, billions] :
       {std::tuple("llama-8b.toml", "64", 8.03), {"llama-70b.toml", "256", 70.55}}) {
    const Json plans = plan({example(name), "--cluster", "h100", "--workers", workers});
    EXPECT_NEAR(plans["parameters"].get<double>() / 1e9, billions, 0.01);
    EXPECT_LT(plans["layouts"][0]["settings"]["parallel.shard_group"], plans["layouts"][0]["data"]);
  }
}

TEST_F(Planning, Llama405BOn16384GpusNeedsLittleMemoryAndGetsASensibleLayout) {
  const Outcome outcome = succeed(
      {"plan", example("llama-405b.toml"), "--cluster", example("clusters/h100.toml"), "--json"},
      {.data_limit_bytes = 500'000'000});
  EXPECT_THAT(outcome.err, testing::HasSubstr("without the data"));
  const Json plans = Json::parse(outcome.out);
  EXPECT_EQ(plans["workers"], 16384);
  const Json& chosen = plans["layouts"][0];
  EXPECT_GT(chosen["mfu"], 0.25);
  EXPECT_LT(chosen["mfu"], 0.7);
  // Six FLOPs per parameter and token, and 4% more for attention.
  EXPECT_NEAR(chosen["tokens_per_s"].get<double>() * 6 * 405.85e9 / 16384 / 989e12 /
                  chosen["mfu"].get<double>(),
              0.965, 0.01);
  for (const Json& other : plans["layouts"])
    EXPECT_GT(other["step_s"].get<double>() * 1.05, chosen["step_s"]);
}

TEST_F(Planning, TheSparseAndLongExamplesFitAndLeaveNoGpuIdle) {
  for (const auto& [name, workers, billions, axis] :
       {std::tuple("qwen3-30b-a3b.toml", "64", 30.5, "parallel.expert"),
        {"trillion.toml", "4096", 1026.4, "parallel.expert"},
        {"llama-70b-128k.toml", "1024", 70.6, "parallel.context"}}) {
    const Json plans = plan({example(name), "--cluster", "h100", "--workers", workers});
    EXPECT_NEAR(plans["parameters"].get<double>() / 1e9, billions, 0.05);
    const Json& chosen = plans["layouts"][0];
    EXPECT_GT(chosen["settings"][axis], 1) << name;
    EXPECT_EQ(chosen["idle_workers"], 0) << name;
    EXPECT_LT(chosen["peak_bytes"], 84e9) << name;
    EXPECT_LT(chosen["step_s_range"][0], chosen["step_s"]);
    EXPECT_GT(chosen["step_s_range"][1], chosen["step_s"]);
  }
}

TEST_F(Planning, MoreFailuresMeanLessGoodputAndMoreCheckpoints) {
  const Words words = {example("llama-8b.toml"), "--cluster", "a100", "--workers", "64"};
  const Json calm = plan(words)["layouts"][0];
  const Json rough = plan(words + Words{"--node-mtbf-hours", "10"})["layouts"][0];
  for (const char* key : {"goodput", "checkpoint_every_s"}) EXPECT_LT(rough[key], calm[key]);
  EXPECT_GT(rough["days"], calm["days"]);
  EXPECT_EQ(plan(words + set({"cluster.max_workers=32"}))["workers"], 32);
  EXPECT_THAT(succeed(Words{"plan"} + words).out, testing::ContainsRegex("chosen +1: data"));
}

TEST_F(Planning, OnlyLayoutsThatCanRunAreOfferedAndIdleWorkersAreNamed) {
  const Words large = {example("llama-405b.toml"), "--cluster", "h100", "--workers", "256"};
  const std::string refusal = grappe(Words{"plan"} + large + set({"parallel.tensor=3"})).err;
  const std::regex offer(R"(tensor = (\d+), pipeline = (\d+) \(data)");
  int offers = 0;
  for (std::sregex_iterator it(refusal.begin(), refusal.end(), offer), end; it != end;
       ++it, ++offers)
    plan(large + set({"parallel.tensor=" + it->str(1), "parallel.pipeline=" + it->str(2)}));
  EXPECT_GT(offers, 0) << refusal;

  const Words few = Words{example("llama-8b.toml"), "--cluster", "h100", "--workers", "16"} +
                    set({"train.batch=12"});
  EXPECT_EQ(plan(few).at("layouts").at(0).at("idle_workers"), 4);
  EXPECT_THAT(succeed(Words{"plan"} + few).out, testing::HasSubstr("leaves 4 workers idle"));
}

TEST_F(Planning, LargeModelsFitOneGpuWithQLoRAOrOffloading) {
  write_file_atomically(at("12gb.toml"), "preset = 'rtx4090'\nmemory_gb = 12\n");
  const auto on_one = [&](const char* model, const char* cluster, const Words& settings) {
    return Words{example(model), "--cluster", cluster, "--workers", "1"} +
           set(Words{"data.seq_len=2048", "train.batch=16"} + settings);
  };
  const Words alone = {"parallel.tensor=1",       "parallel.pipeline=1",
                       "parallel.shard=none",     "parallel.shard_group=auto",
                       "parallel.recompute=auto", "cluster.min_workers=1"};
  const Words qlora = alone + Words{"lora.base=nf4"};
  const auto offload_of = [](const Json& plans) {
    return plans["layouts"][0]["settings"]["parallel.offload"];
  };
  EXPECT_EQ(offload_of(plan(on_one("llama-8b.toml", "12gb.toml", qlora))), "none");
  EXPECT_EQ(offload_of(plan(on_one("llama-70b.toml", "h100", qlora))), "none");
  const Json full = plan({example("offload.toml"), "--cluster", "h100", "--workers", "1", "--set",
                          "parallel.offload=auto"});
  EXPECT_EQ(offload_of(full), "optimizer");
  EXPECT_EQ(full["fits_without_offload"], Json::array({"a [lora] table"}));
  expect_refusal(
      Words{"plan"} + on_one("llama-8b.toml", "12gb.toml", alone + Words{"parallel.offload=none"}),
      "It fits with lora.base = \"nf4\" (QLoRA)");
  expect_refusal(
      Words{"plan"} + on_one("llama-8b.toml", "l40s", alone + Words{"parallel.offload=none"}),
      "It fits with a [lora] table, or with parallel.offload = \"all\"");
}

TEST_F(Planning, WhatCannotBePlannedIsRefused) {
  expect_refusal({"plan", example("llama-405b.toml"), "--cluster", "h100"},
                 "does not fit in memory");
  expect_refusal({"plan", "run.toml", "--workers", "300"}, "--cluster");
  expect_refusal({"plan", "run.toml", "--cluster", "run.toml"}, "unknown key");
  expect_refusal({"plan", "run.toml", "--node-mtbf-hours", "0"}, "not a number from");
}

}  // namespace
}  // namespace grappe::test
