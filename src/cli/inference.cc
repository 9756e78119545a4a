// If the model is named by a run file, that gives the default device, threads and precision.
#include "cli/inference.h"

#include "cli/find_run.h"
#include "config/run_file.h"
#include "plan/choose_layout.h"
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

}  // namespace

void add_inference_options(CLI::App& command, InferenceArguments& arguments) {
  command
      .add_option("MODEL", arguments.model,
                  "A run directory, a run file, a Hugging Face folder or a hub id")
      ->required()
      ->type_name("");
  add_step(command, arguments.step);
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
      run_(find_run(arguments.model, arguments.overrides)),
      model_(describe_model(run_ ? run_->model_folder().string() : arguments.model)) {
  if (run_) model_.name = run_->path();
  if (!run_ && (arguments.step.step || arguments.step.is_best))
    reject("--step needs a run directory, and {} is none", arguments.model);
}

ExitCode Inference::with_workers(const Workload& work, const std::function<void(Worker&)>& use) {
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
  const std::shared_ptr<const TensorSource> weights =
      run_ ? run_->open_checkpoint(step_of(arguments_.step, *run_)).weights()
           : open_pretrained(model_.folder.value(), model_.tensors()).source;

  run_workers(hardware, [&](const WorkerEnvironment& environment) {
    Worker worker(work, layout, environment);
    try {
      worker.load_state(*weights);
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
