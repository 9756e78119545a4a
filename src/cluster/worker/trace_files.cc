// The ranks' parts are concatenated into one file in Chrome's trace format.
#include "cluster/worker/trace_files.h"

#include "cluster/control/generation_files.h"
#include "cluster/worker/worker_main.h"

namespace grappe {

constexpr double kTracePollSeconds = 0.2;

std::string TraceFiles::name_of_track(int rank) const {
  return worker_name(rank, assignment_.machine_of(rank).host);
}

Location TraceFiles::part_file(int rank) const {
  return fence_.staging() / fmt::format("trace-{}.part", rank);
}

void TraceFiles::write_part(int64_t step, int rank, const std::string& events) {
  try {
    part_file(rank).write(events);
  } catch (const std::exception& error) {
    note("warning: step {} is not traced: {}", step, error.what());
  }
}

bool TraceFiles::is_asked_for(int64_t step, bool follows_a_trace) {
  const ControlFolder control(directory_);
  if (!poll_.is_busy()) {
    const double every_s = std::max(kTracePollSeconds, control.poll_every_s());
    if (!polled_steps_ && (!since_poll_ || since_poll_->seconds() >= every_s)) {
      poll_.run([this, control] { polled_steps_ = control.wanted_traces(); });
      since_poll_.emplace();
    }
    if (!poll_.is_busy() && polled_steps_) requested_steps_ = *std::exchange(polled_steps_, {});
  }
  // The previous step is still being traced, and its trace will answer these requests.
  if (follows_a_trace)
    std::erase_if(requested_steps_, [&](int64_t wanted) { return wanted < step; });
  return std::erase_if(requested_steps_, [&](int64_t wanted) { return wanted <= step; }) > 0;
}

void TraceFiles::join_parts(int64_t step) {
  const Location path = directory_.trace_file(step);
  try {
    fence_.check();
    path.at(path.path().parent_path()).make_folder();
    fence_.write(path, [&](const Append& append) {
      const auto add = [&](std::string_view text) { append(std::as_bytes(std::span(text))); };
      add("{\"traceEvents\":[\n");
      for (int rank = 0; rank < assignment_.workers(); ++rank) {
        std::string events = part_file(rank).read(INT64_MAX);
        if (rank + 1 == assignment_.workers()) events.resize(events.rfind(','));
        add(events);
        part_file(rank).remove();
      }
      add(fmt::format("\n],\"displayTimeUnit\":\"ms\",\"step\":{}}}\n", step));
    });
    note("step {} is traced in {}", step, path.string());
  } catch (const std::exception& error) {
    note("warning: step {} is not traced: {}", step, error.what());
  }
  try {
    ControlFolder(directory_).answer_traces(step);
  } catch (const std::exception& error) {
    note("warning: {}", error.what());
  }
}

void TraceFiles::write_timeline(Json timeline) {
  int rank = 0;
  for (Json& row : timeline.at("ranks")) row["host"] = assignment_.machine_of(rank++).host;
  timeline_.run([this, timeline] { grappe::write_timeline(fence_, timeline); });
}

}  // namespace grappe
