// Records a timeline of one rank's work in one step, on its device's clock.
#pragma once

#include <optional>

#include "backend/device.h"
#include "ir/program.h"

namespace grappe {

class StepTrace {
 public:
  struct Activity {
    enum class Kind : uint8_t { kernels, collective, wait, reading, vote, copy };
    Kind kind = Kind::kernels;
    Op op = ops::Wait{};  // the first kernel, or the collective that runs or is waited for
    StreamId stream = StreamId::compute;
    std::optional<Task> task{};
    double flops = 0;
    int64_t bytes = 0;
  };
  struct Span {
    Activity activity;
    double begin_s;
    double end_s;
  };

  // Times count from construction.
  explicit StepTrace(Device& device) : clock_(device.make_stream_clock()) {
    clock_->mark(device.compute_stream());
  }

  template <class Work>
  void record(const Activity& activity, Stream& stream, const Work& work) {
    clock_->mark(stream);
    work();
    clock_->mark(stream);
    activities_.push_back(activity);
  }

  // Call this once all streams are idle.
  std::vector<Span> spans() const {
    const std::vector<double> marks = clock_->seconds();
    std::vector<Span> spans;
    spans.reserve(activities_.size());
    for (size_t i = 0; i < activities_.size(); ++i)
      spans.push_back(
          {.activity = activities_[i], .begin_s = marks[2 * i + 1], .end_s = marks[2 * i + 2]});
    return spans;
  }

 private:
  std::unique_ptr<StreamClock> clock_;
  std::vector<Activity> activities_;
};

// Calls `work`, and records it unless `trace` is null.
template <class Work>
void traced(StepTrace* trace, const StepTrace::Activity& activity, Stream& stream,
            const Work& work) {
  if (trace != nullptr) {
    trace->record(activity, stream, work);
  } else {
    work();
  }
}

}  // namespace grappe
