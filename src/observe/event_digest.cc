// Counts every event, and keeps a line of text for those that are failures or changes to the run.
#include "observe/event_digest.h"

#include <array>

#include "base/text.h"
#include "observe/lines.h"

namespace grappe {
namespace {

constexpr size_t kMaxIncidents = 200;

constexpr std::array<std::string_view, 9> kTroubleKinds = {
    "failure",    "quarantine", "straggler",          "corruption", "spike",
    "non_finite", "over_limit", "damaged_checkpoint", "outage"};
constexpr std::array<std::string_view, 10> kChangeKinds = {
    "start",  "phase",       "recovery", "resize",        "stop",
    "finish", "device_back", "budget",   "exact_changed", "outage_end"};

std::string incident_text(const std::string& kind, const Json& event) {
  const auto text = [&](const char* key) { return member_or<std::string>(event, key, ""); };
  const auto count = [&](const char* key) { return member_or<int64_t>(event, key, 0); };
  if (kind == "start") {
    const int64_t lost = count("steps_lost");
    return fmt::format("{}{}: {}",
                       lost > 0 ? count_of(lost, "step") + " lost since the checkpoint; " : "",
                       count_of(count("workers"), "worker"), text("layout"));
  }
  if (kind == "recovery" || kind == "resize") {
    return fmt::format("going on with {} after {:.2f} s, and {} lost{}",
                       count_of(count("workers"), "worker"), member_or(event, "seconds", 0.0),
                       count_of(count("steps_lost"), "step"),
                       kind == "resize" ? ": " + text("cause") : "");
  }
  if (kind == "phase")
    return fmt::format("{} begins: {} of {} tokens", count("phase"),
                       count_of(count("batch"), "sequence"), count("seq_len"));
  if (kind == "spike" || kind == "non_finite")
    return fmt::format(
        "{}; action: {}",
        text("cause") == "data" ? "from the data or the weights, and no device" : "from a device",
        text("action"));
  if (kind == "outage_end")
    return fmt::format("{}, after {}", text("of"),
                       format_duration(member_or(event, "seconds", 0.0)));
  if (kind == "budget")
    return member(event, "watts").is_null() ? "none" : to_text(event["watts"]) + " W";
  if (event.contains("device"))
    return fmt::format("{}:{}: {}", text("host"), text("device"), text("reason"));
  return text("reason") + text("change");
}

}  // namespace

void EventDigest::refresh() {
  if (!std::filesystem::exists(path_)) return;
  const File file(path_, File::Mode::read);
  if (file.size() < read_offset_) *this = EventDigest(path_, max_evaluations_);
  read_lines(file, read_offset_, file.size(), [this](std::string_view line, int64_t end) {
    read_offset_ = end;
    try {
      add(parse_json(line, "an event"));
    } catch (const std::exception&) {
      return;  // a damaged line must not hide the others
    }
  });
}

Json EventDigest::last(const std::string& kind) const {
  return last_.contains(kind) ? last_.at(kind) : Json();
}

void EventDigest::add(const Json& event) {
  const std::string kind = event.at("kind");
  ++counts_[kind];
  last_[kind] = event;
  steps_lost_ += member_or<int64_t>(event, "steps_lost", 0);
  if (kind == "start" || kind == "recovery" || kind == "resize")
    evaluations_.erase(evaluations_.upper_bound(event.at("step")), evaluations_.end());
  if (kind == "recovery") {
    // Only the recovery event tells in which step the failures before it happened.
    for (auto before = incidents_.rbegin();
         before != incidents_.rend() && (*before)["step"].is_null(); ++before) {
      (*before)["step"] =
          event.at("step").get<int64_t>() + event.at("steps_lost").get<int64_t>() + 1;
    }
  }
  if (kind == "eval" && event.at("time").is_number()) evaluations_[event.at("step")] = event;
  if (evaluations_.size() > max_evaluations_) {
    // Drops every second one, and keeps the first and the last.
    for (auto kept = evaluations_.begin(); std::next(kept) != evaluations_.end();)
      kept = evaluations_.erase(std::next(kept));
  }

  const bool is_trouble = std::ranges::count(kTroubleKinds, kind) > 0 ||
                          (kind == "start" && member(event, "steps_lost") > 0);
  if (!is_trouble && std::ranges::count(kChangeKinds, kind) == 0) return;
  incidents_.push_back({{"time", event.at("time").get<double>()},
                        {"kind", kind},
                        {"step", member(event, "step")},
                        {"is_trouble", is_trouble},
                        {"text", incident_text(kind, event)}});
  if (incidents_.size() > kMaxIncidents) incidents_.pop_front();
}

}  // namespace grappe
