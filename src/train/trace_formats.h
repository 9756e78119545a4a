// Converts a rank's trace of one step to Chrome trace events, or to a row of the dashboard's
// timeline.
#pragma once

#include <array>

#include "runtime/step_trace.h"

namespace grappe {

// One rank's events of Chrome's trace format, each followed by a comma.
std::string trace_events(std::span<const StepTrace::Span> spans, int rank, const std::string& name);

// What a rank mostly did in each slice of a step.
struct TimelineRow {
  static constexpr size_t kSlices = 256;
  // f, b and w for the phases, in capitals for every other micro-batch; u the update; c a
  // collective; p waiting for peers; d reading data; a space for none of these.
  std::array<char, kSlices> compute;
  std::array<char, kSlices> transfers;  // c where another stream has a collective
};

TimelineRow timeline_row(std::span<const StepTrace::Span> spans, double step_s);

}  // namespace grappe
