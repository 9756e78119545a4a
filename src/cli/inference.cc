#include "cli/inference.h"

#include "cli/find_run.h"
#include "config/run_file.h"
#include "plan/choose_layout.h"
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
  const Hardware hardware = choose_hardware(
      {.dir = {}, .device = arguments_.device, .threads = arguments_.threads}, workers);
  LayoutConstraints constraints{.workers = workers, .precision = arguments_.precision};
  constraints.parallel.tensor = arguments_.tensor;
  constraints.parallel.pipeline = arguments_.pipeline;
  const Layout layout =
      choose_layout(work, constraints, plan_target(*hardware.backend, memory_limits(), workers))
          .layout;
  const std::shared_ptr<const TensorSource> weights =
      run_ ? run_->open_checkpoint(step_of(arguments_.step, *run_)).tensors(Storage::weights)
           : open_pretrained(model_.folder.value(), model_.tensors()).source;

  run_workers(hardware, [&](const WorkerEnvironment& environment) {
    Worker worker(work, layout, environment);
    try {
      worker.load_weights(*weights);
      use(worker);
      worker.device().synchronize();
    } catch (...) {
      environment.abandon();
    }
    environment.leave_together();
  });
  return ExitCode::done;
}

}  // namespace grappe::cli
