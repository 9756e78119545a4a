// The ranks' parts are concatenated into one file in Chrome's trace format.
#include "cluster/worker/trace_files.h"

#include "cluster/control/generation_files.h"
#include "cluster/worker/worker_main.h"

namespace grappe {

constexpr double kTracePollSeconds = 0.2;

std::string TraceFiles::name_of_track(int rank) const {
  return worker_name(rank, assignment_.machine_of(rank).host);
}

Path TraceFiles::part_file(int rank) const {
  return fence_.staging() / fmt::format("trace-{}.part", rank);
}

void TraceFiles::write_part(int64_t step, int rank, const std::string& events) {
  try {
    File file(part_file(rank), File::Mode::replace);
    file.write(events);
    file.flush();
  } catch (const std::exception& error) {
    note("warning: step {} is not traced: {}", step, error.what());
  }
}

bool TraceFiles::is_asked_for(int64_t step, bool follows_a_trace) {
  if (!since_poll_ || since_poll_->seconds() >= kTracePollSeconds) {
    requested_steps_ = ControlFolder(directory_).wanted_traces();
    since_poll_.emplace();
  }
  // The previous step is still being traced, and its trace will answer these requests.
  if (follows_a_trace)
    std::erase_if(requested_steps_, [&](int64_t wanted) { return wanted < step; });
  return std::erase_if(requested_steps_, [&](int64_t wanted) { return wanted <= step; }) > 0;
}

void TraceFiles::join_parts(int64_t step) {
  const Path path = directory_.trace_file(step);
  try {
    const Path draft = fence_.staging() / "trace.part";
    File file(draft, File::Mode::replace);
    file.write("{\"traceEvents\":[\n");
    for (int rank = 0; rank < assignment_.workers(); ++rank) {
      std::string events = read_file(part_file(rank), INT64_MAX);
      if (rank + 1 == assignment_.workers()) events.resize(events.rfind(','));
      file.write(events);
      std::filesystem::remove(part_file(rank));
    }
    file.write(fmt::format("\n],\"displayTimeUnit\":\"ms\",\"step\":{}}}\n", step));
    make_folder(path.parent_path());
    rename_durably(draft, path);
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
  grappe::write_timeline(fence_, timeline);
}

}  // namespace grappe
