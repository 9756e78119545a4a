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
             "Worker processes (default: tensor times pipeline)");
  add_number(command, "--tensor", arguments.tensor, 64, "The tensor-parallel degree");
  add_number(command, "--pipeline", arguments.pipeline, 64, "The pipeline depth");
  add_number(command, "--threads", arguments.threads, 1024, "Threads of each worker");
  add_choice<DeviceKind>(command, "--device", arguments.device,
                         {{"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}},
                         "The device (default: a GPU if there is one)");
  add_precision(command, "--precision", arguments.precision,
                "The precision (default: the device's, but on a CPU an fp32 run stays in fp32)");
  add_overrides(command, arguments.overrides);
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

ExitCode Inference::with_workers(Workload work, const std::function<void(Worker&)>& use) {
  if (adapter_) {
    work.lora = adapter_->lora;
    work.lora->added_tokens = {};
  }
  const int workers =
      arguments_.workers.value_or(arguments_.tensor.value_or(1) * arguments_.pipeline.value_or(1));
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
  const Layout layout =
      choose_layout(work, constraints, plan_target(*hardware.backend, memory_limits(), workers))
          .layout;
  run_workers(hardware, [&](const WorkerEnvironment& environment) {
    Worker worker(work, layout, environment);
    try {
      use(worker);
      worker.device().synchronize();
    } catch (...) {
      environment.abandon();
    }
    environment.exit_barrier();
  });
  return ExitCode::done;
}

}  // namespace grappe::cli
