#pragma once

#include <optional>

#include "backend/device.h"
#include "ir/program.h"

namespace grappe {

// One rank's work in one step, by its device's clock.
class StepTrace {
 public:
  struct Activity {
    enum class Kind : uint8_t { kernels, collective, wait, reading, vote };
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

  // Its time begins now.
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

  // Once all streams are idle.
  std::vector<Span> spans() const {
    const std::vector<double> marks = clock_->seconds();
    std::vector<Span> spans;
    spans.reserve(activities_.size());
    for (size_t i = 0; i < activities_.size(); ++i)
      spans.push_back({activities_[i], marks[2 * i + 1], marks[2 * i + 2]});
    return spans;
  }

 private:
  std::unique_ptr<StreamClock> clock_;
  std::vector<Activity> activities_;
};

// With or without a trace.
template <class Work>
void traced(StepTrace* trace, const StepTrace::Activity& activity, Stream& stream,
            const Work& work) {
  trace != nullptr ? trace->record(activity, stream, work) : work();
}

}  // namespace grappe
