// Groups consecutive kernels into prepared runs, and orders the streams with events.
#include "runtime/executor.h"

#include <optional>
#include <utility>

namespace grappe {

namespace {

StepTrace::Activity activity_of(const Program& program, const Instruction& instruction) {
  using Kind = StepTrace::Activity::Kind;
  const bool waits = instruction.op.is<ops::Wait>();
  const Instruction& subject =
      waits ? program.instructions[instruction.op.as<ops::Wait>().instruction] : instruction;
  Kind kind = subject.op.has_kernel() ? Kind::kernels : Kind::collective;
  if (subject.op.is<ops::Copy>()) kind = Kind::copy;
  if (waits) kind = Kind::wait;
  const Cost cost = subject.cost();
  return {.kind = kind,
          .op = subject.op,
          .stream = instruction.stream(),
          .task = subject.task >= 0 ? std::optional(program.tasks[subject.task]) : std::nullopt,
          .flops = cost.flops,
          .bytes = cost.bytes};
}

}  // namespace

Executor::Executor(const Program& program, const ExecutionResources& resources)
    : resources_(resources), inputs_ready_(resources.device->make_event()) {
  Device& device = *resources.device;
  std::vector<Launch> kernels;
  const Instruction* first_kernel = nullptr;
  const auto flush_kernels = [&] {
    if (kernels.empty()) return;
    KernelRun prepared = device.prepare(std::exchange(kernels, {}));
    steps_.push_back(
        {.kernels = std::move(prepared), .activity = activity_of(program, *first_kernel)});
  };
  std::vector<size_t> step_of;  // by instruction
  std::optional<size_t> commit;
  for (const Instruction& instruction : program.instructions) {
    Launch launch = to_launch(program, instruction, resources.bases);
    launch.workspace = resources.workspace;
    const bool is_run_full = kernels.size() == resources.kernels_per_run;
    const bool changes_task = !kernels.empty() && instruction.task != first_kernel->task;
    if (!instruction.op.has_kernel() || is_run_full || changes_task) flush_kernels();
    step_of.push_back(steps_.size());
    if (instruction.op.has_kernel()) {
      if (kernels.empty()) first_kernel = &instruction;
      kernels.push_back(std::move(launch));
    } else if (launch.op.is<ops::Commit>()) {
      commit = steps_.size();
    } else if (launch.op.is<ops::Wait>()) {
      Step& transfer = steps_[step_of[launch.op.as<ops::Wait>().instruction]];
      transfer.done = device.make_event();
      const Event* awaited = transfer.done.get();
      steps_.push_back({.awaited = awaited, .activity = activity_of(program, instruction)});
    } else {
      steps_.push_back({.transfer = std::move(launch),
                        .stream = resources.streams.at(static_cast<size_t>(instruction.stream())),
                        .activity = activity_of(program, instruction)});
    }
  }
  flush_kernels();
  commit_ = commit.value_or(steps_.size());
  closing_ = steps_.size();
  const auto waits_for_peer = [](const Step& step) {
    return step.awaited != nullptr && step.activity.op.is_collective();
  };
  while (closing_ > commit_ && waits_for_peer(steps_[closing_ - 1])) --closing_;
}

void Executor::launch_transfer(const Step& step, StepTrace* trace) {
  Stream& compute = resources_.device->compute_stream();
  if (step.stream != &compute) {
    compute.record(*inputs_ready_);
    step.stream->wait(*inputs_ready_);
  }
  const Launch& launch = *step.transfer;
  traced(trace, step.activity, *step.stream, [&] {
    if (launch.op.is<ops::Copy>()) return resources_.device->copy(launch, *step.stream);
    resources_.communicators[static_cast<size_t>(launch.op.group())]->launch(launch, *step.stream);
  });
  if (step.done) step.stream->record(*step.done);
}

void Executor::run(size_t begin, size_t end) {
  Stream& compute = resources_.device->compute_stream();
  StepTrace* trace = resources_.trace->get();
  for (size_t i = begin; i < end; ++i) {
    const Step& step = steps_[i];
    resources_.heartbeat->fraction_done.store(
        static_cast<float>(i) / static_cast<float>(steps_.size()), std::memory_order_relaxed);
    if (step.kernels) {
      const auto kernels = [&] { traced(trace, step.activity, compute, step.kernels); };
      const bool may_rest = i < commit_;  // the state is locked during an update
      const auto paced = [&] { resources_.duty_cycler->run(std::cref(kernels), may_rest); };
      if (resources_.is_asynchronous) {
        resources_.heartbeat->waiting(paced);
      } else {
        paced();
      }
    } else if (step.awaited != nullptr) {
      resources_.heartbeat->waiting(
          [&] { traced(trace, step.activity, compute, [&] { compute.wait(*step.awaited); }); });
    } else {
      resources_.heartbeat->waiting([&] { launch_transfer(step, trace); });
    }
  }
}

}  // namespace grappe
