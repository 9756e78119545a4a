// Runs one rank's program: launches its kernels, collectives and waits on their streams.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "backend/binding.h"
#include "comm/communicator.h"
#include "runtime/duty_cycler.h"
#include "runtime/step_trace.h"

namespace grappe {

// What a rank's programs run on. Streams and communicators that no program uses are null.
struct ExecutionResources {
  Device* device = nullptr;
  Heartbeat* heartbeat = nullptr;
  DutyCycler* duty_cycler = nullptr;
  const std::unique_ptr<StepTrace>* trace = nullptr;  // the worker's; null unless it is tracing
  size_t kernels_per_run = 1;
  // If set, kernels run on a GPU, so a slow launch counts as waiting and not as a stuck host.
  bool is_asynchronous = false;
  RegionBases bases{};
  std::byte* workspace = nullptr;
  std::array<Stream*, kStreamCount> streams{};
  std::array<Communicator*, kGroupCount> communicators{};
};

// Addresses and events are resolved in the constructor, so running allocates nothing.
class Executor {
 public:
  Executor(const Program& program, const ExecutionResources& resources);

  // These only enqueue the work. run_to_commit() runs all of a program that has no commit point.
  // Between the commit point and the closing waits, the compute stream waits for no peer.
  void run_to_commit() { run(0, commit_); }
  void run_from_commit() { run(commit_, closing_); }
  void run_closing_waits() { run(closing_, steps_.size()); }

 private:
  // Consecutive kernels, a transfer (a collective or a copy), or a wait.
  struct Step {
    KernelRun kernels{};
    std::optional<Launch> transfer{};
    Stream* stream = nullptr;
    std::unique_ptr<Event> done{};  // recorded after a transfer that is waited for
    const Event* awaited = nullptr;
    StepTrace::Activity activity{};
  };
  void run(size_t begin, size_t end);
  void launch_transfer(const Step& step, StepTrace* trace);

  ExecutionResources resources_;
  std::vector<Step> steps_;
  size_t commit_ = 0;
  size_t closing_ = 0;
  std::unique_ptr<Event> inputs_ready_;
};

}  // namespace grappe
