// A run counts as live if its directory is locked, or if its leader has just written the status.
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
constexpr double kMaxClockSkewSeconds = 86'400;

// Retries, since a recovery may truncate the metrics file while it is being read.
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

void add_figures(const RunDirectory& directory, RunStatus& status) {
  if (!status.is_live() || !status.generation) return;
  const GenerationMetrics figures =
      read_generation_metrics(directory.fence(*status.generation), *status.generation);
  status.network = figures.network;
  for (WorkerStatus& worker : status.workers) {
    if (worker.rank < std::ssize(figures.workers)) worker.figures = figures.workers[worker.rank];
  }
}

// The result's `time` is 0 if there is no status.
PublishedStatus published_status(const RunDirectory& directory) {
  const Location file = directory.status_file();
  const Json json = Json::parse(file.read_if_there(kMaxJsonBytes), nullptr, false);
  if (!json.is_object()) return {};
  if (member(json, "format_version") != kStatusVersion)
    reject("{} is of another version. Use the Grappe that the run uses", file.string());
  return reading_json(file.string(), [&] { return json.get<PublishedStatus>(); });
}

// Some file systems show a lock only on the machine that holds it, and some nowhere.
bool may_be_live_unseen(const PublishedStatus& published, double within_s) {
  const bool lock_may_be_hidden = published.host != host_name() || !published.has_lock;
  return is_live(published.run.state) && !published.has_left && lock_may_be_hidden &&
         std::abs(unix_seconds() - published.time) < within_s;
}

bool is_seen_writing(const RunDirectory& directory) {
  const PublishedStatus before = published_status(directory);
  if (!may_be_live_unseen(before, kMaxClockSkewSeconds)) return false;
  for (const Stopwatch waited; waited.seconds() < 2.5 * kStatusSeconds;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (published_status(directory).time != before.time) return true;
  }
  return false;
}

// The manifest's modification time is only displayed, so clock skew does no harm.
void add_checkpoint(const RunDirectory& directory, RunStatus& status) {
  const int64_t step = directory.checkpoints().newest_step();
  if (step > 0) status.checkpoint_step = step;
  try {
    if (const auto saved = (directory.checkpoint_folder(step) / kManifestFile).info())
      status.checkpoint_age_s = std::max(0.0, unix_seconds() - saved->modified);
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): it has just been pruned
  }
}

// A leader that cannot write cannot report that either, so an old status counts as an outage.
void add_silent_leader_outage(const PublishedStatus& published, RunStatus& status) {
  const double age_s = unix_seconds() - published.time;
  if (published.time == 0 || age_s < kFreshSeconds) return;
  status.outages.push_back({.of = name_of(Outage::directory),
                            .reason =
                                "by this machine's clock, the leader has not written the status "
                                "for this long. It may be unable to, or be lost",
                            .hosts = {published.host},
                            .machines = 1,
                            .seconds = age_s});
}

// Returns the Unix time of the last step, or 0.
double add_last_step(const RunDirectory& directory, RunStatus& status) {
  const Json last = reading_metrics([&] { return last_metrics(directory.end_of_metrics()); });
  if (last.is_null()) return 0;
  return reading_json(directory.metrics_file().native(), [&] {
    status.step = member_or<int64_t>(last, "step", 0);
    member(last, "loss").get_to(status.loss);
    member(last, "lr").get_to(status.lr);
    member(last, "grad_norm").get_to(status.grad_norm);
    if (member(last, "tokens").is_number()) last["tokens"].get_to(status.tokens);
    if (member(last, "epoch").is_number()) last["epoch"].get_to(status.epoch);
    member(last, "tokens_per_s").get_to(status.tokens_per_s);
    member(last, "mfu").get_to(status.mfu);
    member(last, "watts").get_to(status.watts);
    member(last, "joules_per_token").get_to(status.joules_per_token);
    const double time = member_or(last, "time", 0.0);
    status.step_age_s = std::max(0.0, unix_seconds() - time);
    return time;
  });
}

// By tokens, since a later phase may have larger steps.
void add_time_left(const RunDirectory& directory, RunStatus& status) {
  constexpr size_t kRecentSteps = 20;
  if (!status.total_tokens || !status.tokens) return;
  const std::vector<Json> recent =
      reading_metrics([&] { return last_steps(directory.end_of_metrics(), kRecentSteps); });
  if (recent.size() < 2 || !member(recent.front(), "tokens").is_number()) return;
  double seconds = 0;
  for (const Json& step : std::span(recent).subspan(1)) seconds += member_or(step, "step_s", 0.0);
  const double tokens =
      member_or(recent.back(), "tokens", 0.0) - recent.front()["tokens"].get<double>();
  if (tokens > 0)
    status.time_left_s = std::max(
        0.0, static_cast<double>(*status.total_tokens - *status.tokens) * seconds / tokens);
}

RunStatus status_of(const RunDirectory& directory, History* history, bool is_known_live) {
  // The lock is read first, so that a run that ends meanwhile is not mistaken for an interrupted
  // one.
  const bool is_claimed = directory.is_claimed();
  PublishedStatus published = published_status(directory);
  if (is_claimed && published.claim != directory.claim_id()) published = {};

  RunStatus status;
  static_cast<LeaderView&>(status) = published.run;
  const double last_step_time = add_last_step(directory, status);
  status.quarantine = Quarantine(directory.location()).list();
  const bool has_leader =
      is_claimed || is_known_live || may_be_live_unseen(published, kFreshSeconds);
  if (status.is_live() && !has_leader) status.state = RunState::interrupted;
  if (status.is_live()) {
    add_silent_leader_outage(published, status);
    add_time_left(directory, status);
  } else {
    status.outages.clear();
    status.workers.clear();
    status.machines.clear();
    status.layout.clear();
  }
  add_checkpoint(directory, status);
  add_figures(directory, status);

  if (history == nullptr) return status;
  const double end = status.is_live() ? unix_seconds() : std::max(published.time, last_step_time);
  reading_metrics([&] { directory.refresh_logs(); });
  history->refresh();
  if (published.began > 0 && end > published.began)
    status.goodput =
        std::min(1.0, history->seconds_after(published.first_step) / (end - published.began));
  return status;
}

}  // namespace

RunStatus read_status(const RunDirectory& directory, History* history) {
  return status_of(directory, history, false);
}

RunStatus confirm_status(const RunDirectory& directory, History* history) {
  RunStatus status = read_status(directory, history);
  if (status.state != RunState::interrupted || !is_seen_writing(directory)) return status;
  return status_of(directory, history, true);
}

void require_no_other_run(const RunDirectory& directory, const std::string& cluster) {
  if (!directory.exists() || directory.is_claimed()) return;
  const PublishedStatus published = published_status(directory);
  if ((cluster.empty() || published.cluster != cluster) && is_seen_writing(directory)) {
    reject("{} is in use by a live run, which {} leads. Stop that one, or choose another run.dir",
           directory.path().string(), published.host);
  }
}

bool is_status_of_claim(const RunDirectory& directory) {
  return published_status(directory).claim == directory.claim_id();
}

std::optional<RunStatus> try_read_status(const RunDirectory& directory) {
  try {
    return read_status(directory);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace grappe
