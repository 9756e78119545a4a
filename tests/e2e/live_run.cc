// Observes the run through its status and events, and slows it through preload/slow_disk.cc.
#include "e2e/live_run.h"

#include <thread>
#include "cluster/control/status.h"
#include "config/run_file.h"
#include "observe/run_log.h"

namespace grappe::test {
namespace {

Words exact_settings() {
  return {"train.exact=true", "optimizer.schedule=constant", "checkpoint.every=100"};
}

}  // namespace

Words LiveRun::endless(const Words& settings, int workers) {
  return train("r", exact_settings() + Words{"train.steps=1000000"} + settings, workers);
}

ProcessOptions LiveRun::on_slow_disk() { return {{"LD_PRELOAD=" GRAPPE_SLOW_DISK}}; }

Json LiveRun::status() const {
  if (!is_in_bucket(run_dir)) return read_status(RunDirectory(at(run_dir)));
  std::this_thread::sleep_for(std::chrono::milliseconds(200));  // to spare the server
  return read_status(RunDirectory(run_dir));
}

void LiveRun::fetch_logs() const {
  if (!is_in_bucket(run_dir)) return;
  const RunDirectory run(run_dir);
  run.refresh_logs();
  make_folders(at("r"));
  for (const Path& log : {run.metrics_file(), run.events_file()})
    write_file_atomically(at("r") / log.filename(), read_file(log, INT32_MAX));
}

pid_t LiveRun::pid_of(int rank) const {
  Json now;
  await([&] { return (now = status())["state"] == "training"; });
  return now.at("workers").at(rank).at("pid");
}

int64_t LiveRun::step() const { return status()["step"]; }

void LiveRun::await_training(size_t workers) const {
  std::optional<std::pair<Json, int64_t>> since;  // the generation, and a step seen in it
  await([&] {
    Json now = status();
    if (now["state"] != "training" || now["workers"].size() != workers) return false;
    if (!since || since->first != now["generation"]) since = {now["generation"], now["step"]};
    return now["step"] >= since->second + 25;
  });
}

Json LiveRun::await_event(const std::string& kind, const std::string& pattern) const {
  const testing::Matcher<std::string> matcher = testing::ContainsRegex(pattern);
  Json found;
  await([&] {
    for (const Json& event : events("r", kind)) {
      if (matcher.Matches(event.value("cause", event.value("reason", "")))) found = event;
      if (!found.is_null()) return true;
    }
    return false;
  });
  return found;
}

void LiveRun::await_outage(const std::string& of, bool is_there) const {
  await([&] {
    const auto is_it = [&](const Json& outage) { return outage.at("of") == of; };
    return std::ranges::any_of(status().at("outages"), is_it) == is_there;
  });
}

void LiveRun::set_crawling(bool crawls) const {
  if (crawls) return write_file_atomically(at("crawl"), "");
  std::filesystem::remove(at("crawl"));
}

void LiveRun::hold_disk() const { File(at("hold"), File::Mode::replace).write("hold"); }

void LiveRun::await_held_sync() const {
  await([&] { return std::filesystem::exists(at("held")); });
}

void LiveRun::release_disk() const {
  std::filesystem::remove(at("hold"));
  std::filesystem::remove(at("held"));
}

void LiveRun::expect_undisturbed(const Words& settings, int workers) const {
  const int64_t steps = RunDirectory(resolve_location(at(""), run_dir)).checkpoints().newest_step();
  fetch_logs();
  ASSERT_GT(steps, 0) << "no step is saved";
  succeed(train("calm", exact_settings() + settings + Words{fmt::format("train.steps={}", steps)},
                workers));
  EXPECT_EQ(hash(run_dir), hash("calm"));
  EXPECT_TRUE(losses("r") == losses("calm"));
}

}  // namespace grappe::test
