// Profiles a step on all ranks: kernel by kernel if a trace is requested, and coarsely once a
// minute for the dashboard's timeline.
#pragma once

#include "base/stopwatch.h"
#include "runtime/worker.h"
#include "train/agent_client.h"

namespace grappe {

// All ranks make the same calls.
class Tracer {
 public:
  Tracer(const ObserveSection& settings, Worker& worker, Heartbeat& heartbeat,
         TraceReporter& reporter)
      : settings_(settings), worker_(worker), heartbeat_(heartbeat), reporter_(reporter) {}

  // Only rank 0 returns true, and the vote tells the other ranks.
  bool wants_trace(int64_t step);
  bool wants_timeline() const;

  void begin(bool per_kernel);
  // Does nothing unless the step was begun.
  void end(int64_t step);

 private:
  void write_timeline(int64_t step, std::span<const StepTrace::Span> spans);

  const ObserveSection& settings_;
  Worker& worker_;
  Heartbeat& heartbeat_;
  TraceReporter& reporter_;
  bool is_per_kernel_ = false;
  std::optional<Stopwatch> since_timeline_;
};

}  // namespace grappe
