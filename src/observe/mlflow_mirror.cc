// A line of the metrics has its time, so a step that was taken again has another line. The cursor
// is stored before its lines are sent, and the server ignores a value that it already has.
#include "observe/mlflow_mirror.h"

#include <cmath>

#include "base/hash.h"
#include "io/system.h"
#include "observe/lines.h"

namespace grappe {
namespace {

constexpr const char* kRunTag = "grappe.run";
constexpr const char* kCursorTag = "grappe.cursor";
// The server's limits.
constexpr size_t kMetricsPerCall = 1000;
constexpr size_t kParamsPerCall = 100;
constexpr size_t kValueBytes = 5000;
constexpr int64_t kBytesPerSend = 64 << 10;  // of the metrics file

int64_t milliseconds(double seconds) { return std::llround(1000 * seconds); }

// It takes few characters in a key, so the others are written in hexadecimal.
std::string key_of(std::string_view name, std::string_view allowed = "-_") {
  std::string key;
  for (const char c : name) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_allowed = std::isalnum(byte) != 0 || allowed.find(c) != std::string_view::npos;
    key += is_allowed ? std::string(1, c) : fmt::format("_{:02x}", byte);
  }
  return key;
}

Json by_key(const Json& items) {
  Json all = Json::object();
  for (const Json& item : items)
    all[item.at("key").get<std::string>()] = member_or<std::string>(item, "value", "");
  return all;
}

// `record` has the step and the time.
void add_numbers(const Json& values, const std::string& prefix, const Json& record, Json& metrics) {
  for (const auto& [key, value] : values.items()) {
    if (!value.is_number() || key == "step" || key == "time") continue;
    metrics.push_back({{"key", prefix + key_of(key)},
                       {"value", value},
                       {"step", record.at("step")},
                       {"timestamp", milliseconds(record.at("time"))}});
  }
}

}  // namespace

MlflowMirror::MlflowMirror(const std::string& url, TrackedRun run)
    : url_(url), client_(url), run_(std::move(run)), events_(run_.events, SIZE_MAX) {
  const std::string name = environment("MLFLOW_EXPERIMENT_NAME");
  experiment_ = client_.experiment_id(name.empty() ? "grappe" : name);
  Json found = client_.find_runs(experiment_, kRunTag, run_.id);
  if (found.empty()) {
    create();
    return;
  }
  adopt(found.back());
  found.erase(found.size() - 1);
  for (const Json& replaced : found)
    client_.post("runs/delete", {{"run_id", replaced.at("info").at("run_id")}});
}

void MlflowMirror::adopt(const Json& run) {
  mlflow_id_ = run.at("info").at("run_id");
  const Json tags = by_key(member(member(run, "data"), "tags"));
  cursor_ = {};
  if (tags.contains(kCursorTag)) {
    const Json stored = Json::parse(tags[kCursorTag].get<std::string>());
    cursor_ = {stored.at(0), stored.at(1), stored.at(2), stored.at(3)};
  }
  next_offset_ = cursor_.begin;
  sent_step_ = 0;
  sent_evaluations_.clear();
  send_settings(by_key(member(member(run, "data"), "params")), tags);
}

void MlflowMirror::create() {
  const Json request = {{"experiment_id", experiment_},
                        {"run_name", run_.name},
                        {"start_time", milliseconds(unix_seconds())},
                        {"tags", Json::array({{{"key", kRunTag}, {"value", run_.id}}})}};
  adopt(client_.post("runs/create", request).at("run"));
}

// The new run keeps the name, the notes and the tags that users gave the old one.
void MlflowMirror::replace() {
  Json tags = Json::array();
  for (const Json& run : client_.find_runs(experiment_, kRunTag, run_.id)) {
    for (const Json& tag : member(member(run, "data"), "tags")) {
      const std::string key = tag.at("key");
      if (key != kCursorTag && !key.starts_with("latest.")) tags.push_back(tag);
    }
  }
  const std::string old = mlflow_id_;
  create();
  log("tags", tags, kParamsPerCall);
  client_.post("runs/delete", {{"run_id", old}});
}

// A parameter cannot change, so a new value becomes a tag.
void MlflowMirror::send_settings(const Json& known, const Json& known_tags) {
  Json params = Json::array();
  Json tags = Json::array();
  for (const auto& [name, value] : run_.settings.items()) {
    const std::string key = key_of(name, "-_.");
    const std::string whole = value.is_string() ? value.get<std::string>() : to_text(value);
    const std::string text = Json::parse(to_text(whole.substr(0, kValueBytes)));
    if (!known.contains(key)) {
      params.push_back({{"key", key}, {"value", text}});
    } else if (known[key] != text || known_tags.contains("latest." + key)) {
      tags.push_back({{"key", "latest." + key}, {"value", text}});
    }
  }
  log("params", params, kParamsPerCall);
  log("tags", tags, kParamsPerCall);
}

void MlflowMirror::log(const char* kind, const Json& items, size_t most) {
  for (size_t first = 0; first < items.size(); first += most) {
    const auto at = [&](size_t index) {
      return items.begin() + static_cast<std::ptrdiff_t>(std::min(index, items.size()));
    };
    client_.post("runs/log-batch",
                 {{"run_id", mlflow_id_}, {kind, Json(at(first), at(first + most))}});
  }
}

bool MlflowMirror::is_cursor_valid() const {
  std::string hash;
  read_lines(File(run_.metrics, File::Mode::read), cursor_.last_begin, cursor_.end,
             [&](std::string_view line, int64_t /*end*/) { hash = to_hex(hash_of(line)); });
  return hash == cursor_.last_hash;
}

void MlflowMirror::add_evaluations(Json& metrics) {
  events_.refresh();
  for (const auto& [step, event] : events_.evaluations()) {
    if (step > sent_step_ || !sent_evaluations_.insert(step).second) continue;
    add_numbers(event, "eval/", event, metrics);
    for (const auto& [name, score] : member(event, "sets").items())
      add_numbers(score, "eval/" + key_of(name) + "/", event, metrics);
  }
}

bool MlflowMirror::send(double before_time) {
  if (!is_cursor_valid()) replace();
  Cursor next{.begin = next_offset_, .end = next_offset_};
  Json metrics = Json::array();
  bool is_too_new = false;
  const File file(run_.metrics, File::Mode::read);
  read_lines(file, next.begin, std::min(file.size(), next.begin + kBytesPerSend),
             [&](std::string_view line, int64_t end) {
               const Json step = Json::parse(line, nullptr, false);
               const bool is_step =
                   member(step, "step").is_number_unsigned() && member(step, "time").is_number();
               is_too_new =
                   is_too_new || (is_step && step["time"] > before_time && end > cursor_.end);
               if (is_too_new) return;
               next = {next.begin, end, next.end, to_hex(hash_of(line))};
               if (!is_step) return;
               add_numbers(step, "", step, metrics);
               sent_step_ = step["step"];
             });
  // A rollback since the check above would put new lines after ones that are gone.
  if (!is_cursor_valid()) return true;
  if (next.end > cursor_.end) {
    cursor_ = next;
    const Json value = {next.begin, next.end, next.last_begin, next.last_hash};
    client_.post("runs/set-tag",
                 {{"run_id", mlflow_id_}, {"key", kCursorTag}, {"value", to_text(value)}});
  }
  add_evaluations(metrics);
  log("metrics", metrics, kMetricsPerCall);
  next_offset_ = next.end;
  return next.end > next.begin;
}

void MlflowMirror::set_status(const std::string& status) {
  Json update = {{"run_id", mlflow_id_}, {"status", status}};
  if (status != "RUNNING") update["end_time"] = milliseconds(unix_seconds());
  client_.post("runs/update", update);
}

std::string MlflowMirror::page() const {
  return fmt::format("{}/#/experiments/{}/runs/{}", url_, experiment_, mlflow_id_);
}

}  // namespace grappe
