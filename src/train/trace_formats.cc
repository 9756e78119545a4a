// A timeline slice shows the activity that takes the most time in it, with idling counted as one.
#include "train/trace_formats.h"

#include <cmath>
#include <map>
#include <utility>

#include "base/json.h"

namespace grappe {
namespace {

using Activity = StepTrace::Activity;

std::string title_of(const Activity& activity) {
  std::string name(activity.op.name());
  if (activity.op.is_collective()) name += fmt::format("<{}>", name_of(activity.op.group()));
  switch (activity.kind) {
    case Activity::Kind::kernels:
    case Activity::Kind::copy:
    case Activity::Kind::collective: return name;
    case Activity::Kind::wait: return "wait for " + name;
    case Activity::Kind::reading: return "read the next batch";
    default: return "wait for the vote";
  }
}

char letter_of(const Activity& activity) {
  constexpr std::string_view kPhaseLetters = "fbwFBW";
  switch (activity.kind) {
    case Activity::Kind::kernels:
      if (!activity.task) return 'u';
      return kPhaseLetters[static_cast<int>(activity.task->phase) +
                           3 * (activity.task->micro_batch % 2)];
    // A collective of the step group lasts until the slowest rank joins, so it counts as waiting.
    case Activity::Kind::collective: return activity.op.group() == Group::step ? 'p' : 'c';
    case Activity::Kind::reading: return 'd';
    default: return 'p';
  }
}

}  // namespace

std::string trace_events(std::span<const StepTrace::Span> spans, int rank,
                         const std::string& name) {
  constexpr std::array kCategories = {"compute", "collective", "wait", "data", "wait", "copy"};
  constexpr std::array<const char*, kStreamCount> kTracks = {
      "compute",     "data parallel",   "forward out",   "forward in", "backward out",
      "backward in", "tensor parallel", "to the device", "to the host"};
  std::string text;
  // Perfetto keeps the ids 0 for the kernel's idle task.
  const auto add = [&](Json event, StreamId stream) {
    event["pid"] = rank + 1;
    event["tid"] = (rank + 1) * 10 + static_cast<int>(stream);
    text += to_text(event) + ",\n";
  };
  add({{"ph", "M"}, {"name", "process_name"}, {"args", {{"name", name}}}}, StreamId::compute);
  std::array<bool, kStreamCount> is_named{};
  for (const auto& [activity, begin_s, end_s] : spans) {
    const auto track = static_cast<size_t>(activity.stream);
    if (!is_named.at(track)) {
      is_named.at(track) = true;
      add({{"ph", "M"}, {"name", "thread_name"}, {"args", {{"name", kTracks.at(track)}}}},
          activity.stream);
    }
    Json args = Json::object();
    if (activity.flops > 0) args["flops"] = activity.flops;
    if (activity.bytes > 0) args["bytes"] = activity.bytes;
    if (const auto& task = activity.task)
      args.update({{"phase", name_of(task->phase)},
                   {"stage", task->stage},
                   {"micro_batch", task->micro_batch}});
    // In whole microseconds, so that neighbours cannot overlap by a rounding.
    const int64_t begin = std::llround(begin_s * 1e6);
    add({{"ph", "X"},
         {"name", title_of(activity)},
         {"cat", kCategories.at(static_cast<size_t>(activity.kind))},
         {"ts", begin},
         {"dur", std::llround(end_s * 1e6) - begin},
         {"args", args}},
        activity.stream);
  }
  return text;
}

TimelineRow timeline_row(std::span<const StepTrace::Span> spans, double step_s) {
  constexpr size_t kSlices = TimelineRow::kSlices;
  std::vector<std::map<char, double>> fractions(kSlices);
  TimelineRow row{};
  row.transfers.fill(' ');
  for (const auto& [activity, begin_s, end_s] : spans) {
    const double begin = std::max(0.0, begin_s / step_s * kSlices);
    const double end = std::min<double>(end_s / step_s * kSlices, kSlices);
    for (auto slice = static_cast<size_t>(begin); static_cast<double>(slice) < end; ++slice) {
      const auto from = static_cast<double>(slice);
      if (activity.stream == StreamId::compute) {
        fractions[slice][letter_of(activity)] += std::min(end, from + 1) - std::max(begin, from);
      } else if (!activity.op.is<ops::Receive>()) {  // posted long before its data arrives
        row.transfers[slice] = 'c';
      }
    }
  }
  for (size_t slice = 0; slice < kSlices; ++slice) {
    double idle = 1;
    for (const auto& [letter, fraction] : fractions[slice]) idle -= fraction;
    fractions[slice][' '] = idle;
    row.compute[slice] = std::ranges::max_element(fractions[slice], {}, [](const auto& entry) {
                           return entry.second;
                         })->first;
  }
  return row;
}

}  // namespace grappe
