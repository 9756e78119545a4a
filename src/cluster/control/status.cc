#include "cluster/control/status.h"

#include <algorithm>

#include <thread>

#include "base/stopwatch.h"
#include "cluster/control/generation_files.h"
#include "health/quarantine.h"
#include "io/console.h"
#include "io/system.h"
#include "observe/outage.h"
#include "observe/run_log.h"

namespace grappe {
namespace {

constexpr double kFreshSeconds = 15;
constexpr double kMostSkewSeconds = 86'400;

// A recovery may cut the metrics short under a reader.
template <class Read>
auto reading_metrics(const Read& read) {
  for (int attempt = 0; attempt < 3; ++attempt) {
    try {
      return read();
    } catch (const InputError&) {
      continue;
    }
  }
  return read();
}

// What is not measured, or not yet, is null.
void add_figures(const RunDirectory& directory, Json& status) {
  const Json figures =
      is_live(status) && status["generation"].is_number()
          ? read_figures(directory.fence(status["generation"]), status["generation"])
          : Json();
  status["network"] = member(figures, "network");
  const Json& measured = member(figures, "workers");
  for (Json& worker : status["workers"]) {
    const size_t rank = worker.at("rank");
    for (const char* key : {"device", "micro_batches", "compute_s", "peer_wait_s", "data_wait_s",
                            "rest_s", "duty", "watts", "temperature_c", "throttling"})
      worker[key] = rank < measured.size() ? member(measured[rank], key) : Json();
  }
}

Json stored_status(const RunDirectory& directory) {
  const Path file = directory.status_file();
  Json stored =
      is_there(file) ? Json::parse(read_file(file, kMaxJsonBytes), nullptr, false) : Json();
  if (stored.is_object() && member(stored, "format_version") != kStatusVersion)
    reject("{} is of another version. Use the Grappe that the run uses", file.string());
  return stored.is_object() ? stored : Json();
}

// Some file systems show a lock only on the machine that holds it, and some nowhere.
bool may_be_live_unseen(const Json& stored, double within_s) {
  const Json& time = member(stored, "time");
  return time.is_number() && is_live(stored) && member(stored, "has_left") != true &&
         (member(stored, "host") != host_name() || member(stored, "has_lock") == false) &&
         std::abs(unix_seconds() - time.get<double>()) < within_s;
}

bool is_seen_writing(const RunDirectory& directory) {
  const Json before = stored_status(directory);
  if (!may_be_live_unseen(before, kMostSkewSeconds)) return false;
  for (const Stopwatch waited; waited.seconds() < 2.5 * kStatusSeconds;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (stored_status(directory) != before) return true;
  }
  return false;
}

// Its time is only shown.
void add_checkpoint(const RunDirectory& directory, Json& status) {
  const int64_t step = directory.checkpoints().newest_step();
  std::error_code absent;
  const auto saved = std::filesystem::last_write_time(
      directory.checkpoints().path_of(step) / "manifest.json", absent);
  const std::chrono::duration<double> age = decltype(saved)::clock::now() - saved;
  status["checkpoint_step"] = step > 0 ? Json(step) : Json();
  status["checkpoint_age_s"] = absent ? Json() : Json(std::max(0.0, age.count()));
}

// A leader that cannot write cannot say so either.
Json outages_in(const Json& stored) {
  Json outages = member_or(stored, "outages", Json::array());
  const double age_s = unix_seconds() - member_or(stored, "time", unix_seconds());
  if (age_s < kFreshSeconds) return outages;
  outages.push_back({{"of", name_of(Outage::directory)},
                     {"reason",
                      "by this machine's clock, the leader has not written the status "
                      "for this long. It may be unable to, or be lost"},
                     {"hosts", Json::array({member(stored, "host")})},
                     {"machines", 1},
                     {"seconds", age_s}});
  return outages;
}

Json status_of(const RunDirectory& directory, History* history, bool is_known_live) {
  // In this order, a run that ends meanwhile is not taken for an interrupted one.
  const bool is_claimed = directory.is_claimed();
  Json stored = stored_status(directory);
  if (is_claimed && member_or<std::string>(stored, "claim", "") != directory.claim_id())
    stored = {};

  return reading_json(directory.status_file().native(), [&] {
    const Json last = reading_metrics([&] { return last_metrics(directory.metrics_file()); });
    Json status = {
        {"state", member_or<std::string>(stored, "state", "starting")},
        {"step", member_or<int64_t>(last, "step", 0)},
        {"loss", member(last, "loss")},
        {"tokens_per_s", member(last, "tokens_per_s")},
        {"step_age_s", last.is_null()
                           ? Json()
                           : Json(std::max(0.0, unix_seconds() - member_or(last, "time", 0.0)))},
        {"mfu", member(last, "mfu")},
        {"watts", member(last, "watts")},
        {"joules_per_token", member(last, "joules_per_token")},
        {"quarantine", Json::array()},
        {"goodput", nullptr}};
    for (const SickDevice& device : Quarantine(directory.path()).list())
      status["quarantine"].push_back(to_json(device));
    for (const char* key : {"steps", "generation", "wanted_workers", "power_budget_w"})
      status[key] = member(stored, key);
    for (const char* key : {"reason", "layout"})
      status[key] = member_or<std::string>(stored, key, "");
    const double written = member_or(stored, "time", 0.0);
    if (is_live(status) && !is_claimed && !is_known_live &&
        !may_be_live_unseen(stored, kFreshSeconds))
      status["state"] = "interrupted";
    status["outages"] = is_live(status) ? outages_in(stored) : Json::array();
    add_checkpoint(directory, status);
    for (const char* key : {"workers", "machines"})
      status[key] = is_live(status) ? member_or(stored, key, Json::array()) : Json::array();
    if (!is_live(status)) status["layout"] = "";
    add_figures(directory, status);

    const double began = member_or(stored, "began", 0.0);
    const double end =
        is_live(status) ? unix_seconds() : std::max(written, member_or(last, "time", 0.0));
    if (history != nullptr) history->refresh();
    if (history != nullptr && began > 0 && end > began)
      status["goodput"] =
          std::min(1.0, history->seconds_after(stored.at("first_step")) / (end - began));
    return status;
  });
}

}  // namespace

bool is_live(const Json& status) {
  const Json& state = member(status, "state");
  return state != "finished" && state != "stopped" && state != "failed" && state != "interrupted";
}

Json read_status(const RunDirectory& directory, History* history) {
  return status_of(directory, history, false);
}

Json confirm_status(const RunDirectory& directory, History* history) {
  Json status = read_status(directory, history);
  if (status["state"] != "interrupted" || !is_seen_writing(directory)) return status;
  return status_of(directory, history, true);
}

void require_no_other_run(const RunDirectory& directory, const std::string& cluster) {
  if (!directory.exists() || directory.is_claimed()) return;
  const Json stored = stored_status(directory);
  if ((cluster.empty() || member(stored, "cluster") != cluster) && is_seen_writing(directory)) {
    reject("{} is in use by a live run, which {} leads. Stop that one, or choose another run.dir",
           directory.path().string(), member_or<std::string>(stored, "host", ""));
  }
}

bool is_status_of_claim(const RunDirectory& directory) {
  return member_or<std::string>(stored_status(directory), "claim", "") == directory.claim_id();
}

Json try_read_status(const RunDirectory& directory) {
  try {
    return read_status(directory);
  } catch (const std::exception&) {
    return {};
  }
}

}  // namespace grappe
