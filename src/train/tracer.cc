// Ranks start their clocks at a barrier; each writes its part of a trace, and rank 0 joins them.
#include "train/tracer.h"

#include <utility>

#include <cmath>
#include "train/trace_formats.h"

namespace grappe {

constexpr double kTimelineSeconds = 60;

bool Tracer::wants_trace(int64_t step) {
  if (worker_.rank() != 0) return false;
  return heartbeat_.waiting([&] { return reporter_.is_asked_for(step, is_per_kernel_); }) ||
         std::ranges::count(settings_.trace_steps, step) > 0;
}

bool Tracer::wants_timeline() const {
  return worker_.rank() == 0 &&
         (!since_timeline_ || since_timeline_->seconds() >= kTimelineSeconds);
}

void Tracer::begin(bool per_kernel) {
  is_per_kernel_ = per_kernel;
  if (per_kernel) worker_.run_kernels_singly(true);
  worker_.synchronize();
  worker_.anyone(false);  // the clocks start together
  worker_.begin_trace();
}

void Tracer::end(int64_t step) {
  if (worker_.trace() == nullptr) return;
  const std::vector<StepTrace::Span> spans = worker_.end_trace();
  write_timeline(step, spans);
  if (!is_per_kernel_) return;
  is_per_kernel_ = false;
  worker_.run_kernels_singly(false);
  const int rank = worker_.rank();
  heartbeat_.waiting([&] {
    reporter_.write_part(step, rank, trace_events(spans, rank, reporter_.name_of_track(rank)));
  });
  worker_.anyone(false);
  if (rank == 0) heartbeat_.waiting([&] { reporter_.join_parts(step); });
}

void Tracer::write_timeline(int64_t step, std::span<const StepTrace::Span> spans) {
  double own_s = 1e-6;
  for (const StepTrace::Span& span : spans) own_s = std::max(own_s, span.end_s);
  int64_t nanoseconds = std::llround(own_s * 1e9) + 1;
  heartbeat_.waiting([&] { worker_.everyone().max(std::span(&nanoseconds, 1)); });
  const double step_s = static_cast<double>(nanoseconds) * 1e-9;
  const std::vector<TimelineRow> rows = worker_.gather(timeline_row(spans, step_s));
  since_timeline_.emplace();
  if (worker_.rank() != 0) return;
  Json ranks = Json::array();
  for (const auto& [compute, transfers] : rows) {
    ranks.push_back({{"compute", std::string(compute.begin(), compute.end())},
                     {"transfers", std::string(transfers.begin(), transfers.end())}});
  }
  heartbeat_.waiting([&] {
    reporter_.write_timeline({{"step", step}, {"step_s", step_s}, {"ranks", ranks}});
  });
}

}  // namespace grappe
