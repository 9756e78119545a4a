#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "config/run_config.h"
#include "infer/sampling.h"
#include "launch/submission.h"
#include "launch/sweep/space.h"

// The commands and their arguments. command_line.cc and launch_options.cc spell them.

namespace grappe::cli {

struct RunArguments {
  std::string file;
  std::vector<std::string> overrides;
  std::optional<int> workers;
  std::optional<std::string> store;
  std::optional<std::string> folder;
};

struct InitArguments {
  std::string file = "run.toml";
  std::string model;
  std::vector<std::string> data;
  std::vector<std::string> settings;  // of [data]
  bool lora = false;
};

struct PrepareArguments {
  std::string out;
  std::optional<int64_t> show;
  std::optional<int64_t> step;
  bool json = false;
};

// What --step names. With neither, the newest checkpoint.
struct StepChoice {
  std::optional<int64_t> step;
  bool is_best = false;
};

struct BranchArguments {
  std::string run_dir;
  std::vector<std::string> overrides;
  std::string out;
  StepChoice step;
};

struct SubmitArguments {
  Submission submission;
  bool prints = false;
  std::string role;  // within a Slurm job
};

struct SweepArguments {
  sweep::Space space;
  int halving = 2;
  std::optional<int> parallel;
  std::string folder;
  bool is_scheduled = false;
  bool csv = false;
};

struct PlanArguments {
  std::optional<std::string> cluster;
  std::optional<double> node_mtbf_hours;
  bool json = false;
};

struct DoctorArguments {
  std::optional<int> machines;
  bool json = false;
};

// A model to run without training it, and how.
struct InferenceArguments {
  std::string model;  // a run directory, a run file, a Hugging Face folder or a hub id
  std::vector<std::string> overrides;
  StepChoice step;
  std::optional<int> workers;
  std::optional<int> tensor;
  std::optional<int> pipeline;
  std::optional<int> threads;
  std::optional<DeviceKind> device;
  std::optional<Precision> precision;
  bool json = false;
};

struct EvalArguments {
  std::vector<std::string> data;
  std::optional<int64_t> seq_len;
  std::optional<int64_t> samples;
  std::optional<std::string> field;
  std::optional<std::string> prompt_field;
  std::optional<std::string> completion_field;
  std::optional<std::string> encoding;
};

struct GenerateArguments {
  std::string prompt;
  std::vector<int32_t> prompt_ids;
  int64_t max_tokens = 100;
  Sampling sampling;
};

struct ExportArguments {
  std::string run_dir;
  std::vector<std::string> overrides;
  std::string out;
  Precision precision = Precision::fp32;
  std::optional<bool> is_gguf;
  int64_t max_shard_mb = 5000;
  StepChoice step;
  bool force = false;
};

// Of the commands that look at a live run, or change it.
struct SteerArguments {
  std::string run_dir;
  std::vector<std::string> overrides;
  bool json = false;
  bool watch = false;
  std::optional<int> workers;
  std::string host;
  std::string budget;
  std::optional<std::string> clear;
  std::optional<int64_t> step;
  std::optional<std::string> out;
};

std::string describe_version();
ExitCode train(const RunArguments& arguments);
ExitCode plan(const RunArguments& run, const PlanArguments& arguments);
ExitCode doctor(const RunArguments& arguments, const DoctorArguments& options);
ExitCode submit(const SubmitArguments& arguments);
ExitCode run_sweep(const Submission& each, const SweepArguments& arguments);
ExitCode probe(int max_age_s);
ExitCode status(const SteerArguments& arguments);
ExitCode write_report(const SteerArguments& arguments);
ExitCode trace(const SteerArguments& arguments);
ExitCode resize(const SteerArguments& arguments);
ExitCode drain(const SteerArguments& arguments);
ExitCode power(const SteerArguments& arguments);
ExitCode quarantine(const SteerArguments& arguments);
ExitCode stop(const SteerArguments& arguments);
ExitCode init(const InitArguments& arguments);
ExitCode branch(const BranchArguments& arguments);
ExitCode prepare(const RunArguments& run, const PrepareArguments& arguments);
ExitCode print_program(const RunArguments& arguments, int rank);
ExitCode eval(const InferenceArguments& inference, const EvalArguments& arguments);
ExitCode generate(const InferenceArguments& inference, const GenerateArguments& arguments);
ExitCode export_run(const ExportArguments& arguments);

}  // namespace grappe::cli
