// If the model is named by a run file, that gives the default device, threads and precision.
#include "cli/inference.h"

#include "cli/find_run.h"
#include "config/run_file.h"
#include "interop/tokenizer_files.h"
#include "plan/choose_layout.h"
#include "resolve/lora_settings.h"
#include "runtime/hardware.h"
#include "runtime/local_workers.h"

namespace grappe::cli {
namespace {

InferenceArguments with_run_file_defaults(InferenceArguments arguments) {
  if (!is_run_file(arguments.model)) return arguments;
  const RunConfig config = load_run_file(arguments.model, arguments.overrides);
  if (!arguments.device) arguments.device = config.run.device;
  if (!arguments.threads) arguments.threads = config.run.threads;
  if (!arguments.precision) arguments.precision = config.train.precision;
  return arguments;
}

// A hub id is first taken for a whole model's, and that error is the one to show.
std::optional<ModelFolder> adapter_folder(const std::string& name) {
  if (const Location folder = name; folder.exists() || !looks_like_hub_id(name)) {
    const bool is_adapter =
        (folder / kAdapterConfigFile).exists() &&
        ((folder / kAdapterWeightsFile).exists() || !(folder / "config.json").exists());
    return is_adapter ? std::optional(ModelFolder("", name, kAdapterConfigFile)) : std::nullopt;
  }
  try {
    const ModelFolder model("", name, "config.json");
    return std::nullopt;
  } catch (const InputError& error) {
    try {
      return ModelFolder("", name, kAdapterConfigFile);
    } catch (const InputError&) {
      throw error;
    }
  }
}

}  // namespace

void add_inference_options(CLI::App& command, InferenceArguments& arguments) {
  command
      .add_option("MODEL", arguments.model,
                  "A run directory, a run file, or the folder or hub id of a model or an adapter")
      ->required()
      ->type_name("");
  add_step(command, arguments.step);
  add_base(command, arguments.base);
  command.add_flag("--json", arguments.json, "Print the result as JSON");
  add_number(command, "--workers", arguments.workers, kMaxLocalWorkers,
             "Worker processes (default: tensor times pipeline times expert)");
  add_number(command, "--tensor", arguments.tensor, 64, "The tensor-parallel degree");
  add_number(command, "--pipeline", arguments.pipeline, 64, "The pipeline depth");
  add_number(command, "--expert", arguments.expert, 64, "The expert-parallel degree");
  add_number(command, "--threads", arguments.threads, 1024, "Threads of each worker");
  add_choice<DeviceKind>(command, "--device", arguments.device,
                         {{"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}},
                         "The device (default: a GPU if there is one)");
  add_precision(command, "--precision", arguments.precision,
                "The precision (default: the device's, but on a CPU an fp32 run stays in fp32)");
  add_overrides(command, arguments.overrides);
}

void add_sampling_options(CLI::App& command, int64_t& max_tokens, Sampling& sampling) {
  command
      .add_option("--max-tokens", max_tokens,
                  fmt::format("The most tokens to add (default: {})", max_tokens))
      ->transform(whole_number(1, 1 << 24))
      ->type_name("N");
  command
      .add_option("--temperature", sampling.temperature, "0 takes the likeliest token (default: 0)")
      ->check(number_up_to(100));
  command.add_option("--top-k", sampling.top_k, "Sample from the N likeliest (default: all)")
      ->transform(whole_number(0, 1 << 24))
      ->type_name("N");
  command
      .add_option("--top-p", sampling.top_p,
                  "Sample from the likeliest that add up to this (default: 1)")
      ->check(number_up_to(1));
  command.add_option("--seed", sampling.seed, "For sampling (default: 0)")
      ->transform(whole_number(0, INT64_MAX))
      ->type_name("N");
}

void add_context(CLI::App& command, std::optional<int64_t>& context) {
  add_number<int64_t>(
      command, "--context", context, 1 << 24,
      "The most tokens of a prompt and its answer (default: the model's, up to 8192)");
}

Inference::Inference(const InferenceArguments& arguments)
    : arguments_(with_run_file_defaults(arguments)),
      run_(find_run(arguments.model, arguments.overrides)) {
  if (!run_ && (arguments.step.step || arguments.step.is_best))
    reject("--step needs a run directory, and {} is none", arguments.model);
  if (run_) {
    model_ = describe_model(run_->model_folder().string());
    model_.name = run_->path();
    checkpoint_ = run_->open_checkpoint(step_of(arguments_.step, *run_));
    if (spec().model.lora) adapter_ = {*spec().model.lora, checkpoint_->weights()};
  } else {
    open_model();
  }
  if (arguments.base && !adapter_ && !(run_ && spec().objective.dpo_beta))
    reject("--base is for an adapter, and {} has none", arguments.model);
}

void Inference::open_model() {
  std::optional<ModelFolder> folder = adapter_folder(arguments_.model);
  if (!folder) {
    model_ = describe_model(arguments_.model);
    return;
  }
  PeftAdapter peft = open_adapter(*folder);
  const std::string base = arguments_.base.value_or(peft.base);
  if (base.empty()) reject("{} names no base model. Give it with --base", arguments_.model);
  HubPins pins;
  try {
    model_ =
        describe_model("", base, folder->has(kTokenizerFile) ? arguments_.model : "model", pins);
  } catch (const InputError& error) {
    reject("the adapter's base: {}. Give its folder or hub id with --base", error.what());
  }
  fit_to_adapter(model_, peft);
  adapter_ = peft.adapter;
}

SharedTensors Inference::weights() {
  if (run_ && !adapter_) return checkpoint_->weights();
  const SharedTensors frozen =
      run_ ? base() : open_pretrained(model_.folder.value(), model_.config).source;
  return adapter_ ? weights_to_infer(frozen, *adapter_, linear_modules(model_.config)) : frozen;
}

SharedTensors Inference::initial_weights() const {
  SharedTensors frozen = base();
  if (!adapter_) return frozen;
  return weights_to_infer(frozen, open_initial_adapter(spec(), model_, frozen),
                          linear_modules(model_.config));
}

std::string Inference::describe() const {
  return run_ ? fmt::format("step {} of {}", step(), model_.name) : arguments_.model;
}

// Beyond its original positions LongRoPE takes other factors, for short texts too.
int64_t Inference::default_context() const {
  constexpr int64_t kLongest = 8192;
  const RopeConfig& rope = model_.config.rope;
  const int64_t positions = rope.long_factors.empty()
                                ? model_.config.max_positions
                                : static_cast<int64_t>(rope.original_positions);
  return std::min(kLongest, std::max(positions, run_ ? spec().data.seq_len : 0));
}

Workload Inference::with_adapter(Workload work) const {
  if (adapter_) {
    work.lora = adapter_->lora;
    work.lora->added_tokens = {};
  }
  return work;
}

ExitCode Inference::with_workers(Workload work, const std::function<void(Worker&)>& use) {
  return on_workers(
      with_adapter(std::move(work)),
      [&](Worker& worker, const WorkerEnvironment& /*environment*/) { use(worker); }, [] {});
}

ExitCode Inference::with_engine(const Decoding& decoding, int64_t max_waiting,
                                const std::function<void(Engine&)>& client) {
  const Workload work =
      with_adapter({.model = model_.config, .seq_len = decoding.max_rows, .decoding = decoding});
  SharedTensors tensors = weights();
  const auto close_files = [&] {
    tensors.reset();
    checkpoint_.reset();
    adapter_.reset();
  };
  const auto use = [&](Worker& worker, const WorkerEnvironment& environment) {
    worker.load_state(*tensors);
    close_files();
    Engine(worker, work, max_waiting).run(client, environment.abandon);
  };
  return on_workers(work, use, close_files);
}

ExitCode Inference::on_workers(const Workload& work,
                               const std::function<void(Worker&, const WorkerEnvironment&)>& use,
                               const std::function<void()>& after_fork) const {
  const int workers =
      arguments_.workers.value_or(arguments_.tensor.value_or(1) * arguments_.pipeline.value_or(1) *
                                  arguments_.expert.value_or(1));
  const WorkerSetup hardware = choose_hardware(
      {.dir = {}, .device = arguments_.device, .threads = arguments_.threads}, workers);
  LayoutConstraints constraints{.workers = workers, .precision = arguments_.precision};
  // On a CPU, the loss of a run in fp32 is then the one that its own evaluations gave.
  if (!constraints.precision && run_ && !hardware.backend->traits().gpu) {
    const std::optional<Manifest> newest = run_->newest_manifest();
    if (newest && newest->run.numerics.precision == Precision::fp32)
      constraints.precision = Precision::fp32;
  }
  constraints.parallel.tensor = arguments_.tensor;
  constraints.parallel.pipeline = arguments_.pipeline;
  constraints.parallel.expert = arguments_.expert;
  const Layout layout =
      choose_layout(work, constraints, plan_target(*hardware.backend, memory_limits(), workers))
          .layout;
  run_workers(
      hardware,
      [&](const WorkerEnvironment& environment) {
        Worker worker(work, layout, environment);
        try {
          use(worker, environment);
          worker.device().synchronize();
        } catch (...) {
          environment.abandon();
        }
        environment.exit_barrier();
      },
      after_fork);
  return ExitCode::done;
}

}  // namespace grappe::cli
