// Tests a run on one machine when its directory disappears, its fork server dies, its data changes
// or file locks do not work.
#include <fcntl.h>
#include <httplib.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <list>

#include "checkpoint/run_directory.h"
#include "e2e/live_run.h"
#include "io/system.h"

namespace grappe::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

std::vector<pid_t> children_named(const Process& process, const std::string& name) {
  std::vector<pid_t> found = process.children();
  std::erase_if(found,
                [&](pid_t pid) { return first_line(fmt::format("/proc/{}/comm", pid)) != name; });
  return found;
}

TEST_F(LiveRun, ADirectoryThatIsAwayIsWaitedForAndNotMadeAnew) {
  Process run(at(""),
              endless({"cluster.timeout_s=4", "checkpoint.every=20", "parallel.shard=none"}, 2),
              on_slow_disk());
  await_training(2);
  const std::string url = status()["machines"][0]["page"];
  const auto scrape = [&] {
    return httplib::Client(url.substr(0, url.size() - 1)).Get("/metrics")->body;
  };
  await([&] { return scrape().find("grappe_checkpoint_age_seconds") != std::string::npos; });
  const pid_t worker = pid_of(1);

  std::filesystem::rename(at("r"), at("away"));
  run.await_error("the save is tried again");
  await_step("away", std::ssize(lines("away/metrics.jsonl")) + 10);
  ::kill(worker, SIGKILL);
  run.await_error("until the run directory is back");
  EXPECT_THAT(
      scrape(),
      ContainsRegex("grappe_outage[^\n]*of=\"directory\"} 1\n.*grappe_checkpoint_age_seconds"));
  EXPECT_FALSE(std::filesystem::exists(at("r")));

  std::filesystem::rename(at("away"), at("r"));
  EXPECT_EQ(await_event("recovery", "worker 1").at("steps_lost"), 0);
  await_event("outage_end", "r/run.json");
  succeed({"stop", "r"});
  EXPECT_EQ(run.wait().code, 75);
  expect_undisturbed();
}

TEST_F(LiveRun, ASignalWhileTheDirectoryIsGoneSavesElsewhere) {
  Process run(at(""), endless({"cluster.timeout_s=2", "checkpoint.every=1h"}, 2), on_slow_disk());
  await_training(2);
  std::filesystem::rename(at("r"), at("away"));
  ::kill(run.pid(), SIGTERM);
  const Outcome outcome = run.wait();
  EXPECT_EQ(outcome.code, 1);
  ASSERT_FALSE(std::filesystem::exists(at("r")));

  // A scheduler may start the run again before anyone has read the message.
  std::filesystem::copy(at("away"), at("r"), std::filesystem::copy_options::recursive);
  EXPECT_THAT(succeed(endless({"train.steps=2"}, 1)).err, HasSubstr("in an emergency"));
  EXPECT_THAT(succeed(train("other")).err, testing::Not(HasSubstr("in an emergency")));
  std::filesystem::remove_all(at("r"));

  std::filesystem::rename(at("away"), at("r"));
  std::filesystem::resize_file(at("r/metrics.jsonl"), 1000);  // as if the disk had been full
  const size_t command = outcome.err.rfind("`cp ") + 1;
  ASSERT_GT(command, 0) << outcome.err;
  succeed({"-c", outcome.err.substr(command, outcome.err.rfind('`') - command)},
          {.program = {"sh"}});
  const int64_t saved = RunDirectory(at("r")).checkpoints().newest_step();
  EXPECT_GT(saved, 25);
  EXPECT_THAT(succeed(endless({fmt::format("train.steps={}", saved + 2)}, 1)).err,
              testing::Not(HasSubstr("in an emergency")));
  EXPECT_EQ(events("r", "start").back().at("step"), saved);
  expect_undisturbed();
}

TEST_F(LiveRun, AResizeThatCannotStartReturnsToTheOldSize) {
  Process run(at(""), endless({"checkpoint.every=1h"}, 2), on_slow_disk());
  await_training(2);
  const rlim_t most = entries_of(fmt::format("/proc/{}/fd", run.pid())).size() + 20;
  const rlimit files{most, most};
  ASSERT_EQ(::prlimit(run.pid(), RLIMIT_NOFILE, &files, nullptr), 0);
  expect_refusal({"resize", "r", "40"},
                 "could not start with 40 workers, and is back at its old size");
  await_training(2);
  succeed({"stop", "r"});
  EXPECT_EQ(run.wait().code, 75);
  for (const Json& event : events("r", "recovery")) EXPECT_EQ(event.at("steps_lost"), 0);
  expect_undisturbed();
}

TEST_F(LiveRun, ALostForkServerIsReplacedAndWithoutAnyTheAgentSaves) {
  Process run(at(""),
              endless({"checkpoint.every=1h", "cluster.max_restarts=1", "cluster.timeout_s=2"}, 2),
              on_slow_disk());
  await_training(2);
  ::kill(children_named(run, "grappe-forksrv").at(0), SIGKILL);
  succeed({"resize", "r", "3"});
  await_training(3);

  const pid_t worker = pid_of(1);
  // Or the agent would replace the first fork server before the second is gone.
  ::kill(run.pid(), SIGSTOP);
  for (const char* name : {"grappe-forksrv", "grappe-standby"})
    ::kill(children_named(run, name).at(0), SIGKILL);
  ::kill(worker, SIGKILL);
  ::kill(run.pid(), SIGCONT);
  const Outcome outcome = run.wait();
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.err, HasSubstr("processes that start workers are gone"));
  EXPECT_EQ(RunDirectory(at("r")).checkpoints().newest_step(), losses("r").size());
  expect_undisturbed();
}

TEST_F(LiveRun, AStepThatWouldOutlastTheGraceIsLeftUnfinished) {
  Process run(at(""),
              endless({"model.config.hidden_size=512", "model.config.intermediate_size=3000",
                       "train.batch=50000", "train.micro_batch=100"},
                      1),
              {{"GRAPPE_GRACE=1"}});
  await([&] { return status()["state"] == "training"; });
  run.await_error("step 1");
  ::kill(run.pid(), SIGTERM);
  EXPECT_EQ(run.wait().code, 75);
  EXPECT_THAT(losses("r"), testing::IsEmpty());
}

TEST_F(LiveRun, NoDecisionRestsOnTheTimesOfFiles) {
  Process run(at(""), endless({"checkpoint.every=1s"}, 2), on_slow_disk());
  await([&] { return !events("r", "checkpoint").empty(); });
  const auto later = std::filesystem::file_time_type::clock::now() + std::chrono::hours(1);
  std::error_code pruned;
  for (const Path& path : entries_of(at("r/checkpoints")))
    std::filesystem::last_write_time(path, later, pruned);
  std::filesystem::last_write_time(at("r/lock"), later);
  succeed({"resize", "r", "1"});
  const size_t saves = events("r", "checkpoint").size();
  await([&] { return events("r", "checkpoint").size() > saves; });
  succeed({"stop", "r"});
  EXPECT_EQ(run.wait().code, 75);
}

TEST_F(Project, NeitherAnUnreadStandardErrorNorAnOddLineOfMetricsHoldsARunUp) {
  ASSERT_EQ(::mkfifo(at("pipe").c_str(), 0600), 0);
  File pipe("pipe", ::open(at("pipe").c_str(), O_RDWR | O_NONBLOCK));
  EXPECT_ANY_THROW(pipe.write(std::string(10'000'000, 'x')));
  succeed(train("r", {}, 2), {.program = {"sh", "-c", R"(exec "$0" "$@" 2>pipe)", GRAPPE_PROGRAM}});

  File(at("r/metrics.jsonl"), File::Mode::append)
      .write("{\"step\":12,\"loss\":\"low\",\"time\":[]}\n{\"step\":\"thirteen\"}\n");
  succeed({"status", "r"});
  succeed(train("r", {"train.steps=14"}));
  EXPECT_EQ(losses("r").size(), 14);
}

TEST_F(LiveRun, AFileOfIdsThatChangesStopsTheRunSavedAndIsNamed) {
  const std::string ids = read_file(at("train.npy"), kMaxJsonBytes);
  for (const bool is_cut_short : {false, true}) {
    Process run(at(""), endless({"checkpoint.every=1h", "health.max_crashes=1"}, 2),
                on_slow_disk());
    await_training(2);
    File file(at("train.npy"), File::Mode::update);
    is_cut_short ? file.truncate(0) : file.write_at(200, std::array<std::byte, 400>{});
    const Outcome outcome = run.wait();
    EXPECT_EQ(outcome.code, 2);
    EXPECT_THAT(outcome.err, HasSubstr("train.npy has changed while it was in use"));
    EXPECT_EQ(RunDirectory(at("r")).checkpoints().newest_step(), losses("r").size());
    write_file_atomically(at("train.npy"), ids);
  }
  EXPECT_EQ(succeed({"quarantine", "r"}).out, "");
  expect_undisturbed();
}

// NOLINTNEXTLINE(misc-multiple-inheritance)
class BadLocks : public LiveRun, public testing::WithParamInterface<const char*> {
 protected:
  static ProcessOptions options() {
    return {
        {"LD_PRELOAD=" GRAPPE_BAD_LOCKS ":" GRAPPE_SLOW_DISK, std::string("LOCKS=") + GetParam()}};
  }
};

TEST_P(BadLocks, ARunIsStillSeenSteeredAndAlone) {
  Process run(at(""), endless({}, 1), options());
  await_training(1);
  expect_refusal(endless({}, 1), "is in use by a live run", options());
  succeed({"stop", "r"}, options());
  EXPECT_EQ(run.wait().code, 75);
  expect_undisturbed();
}

TEST_P(BadLocks, ThreeThatTokenizeAtOnceGetTheSameIds) {
  std::string text;
  for (int i = 0; i < 300'000; ++i) text += fmt::format("{} ", i);
  write_file_atomically(at("a.txt"), text);
  const Words prepare = Words{"prepare", "run.toml"} +
                        set({"data.train=a.txt", "data.eval=[]", "model.config.vocab_size=300"}) +
                        Words{"--out"};
  succeed(prepare + Words{"alone.npy"}, {{"GRAPPE_CACHE=other"}});
  std::list<Process> all;
  for (const char* out : {"1.npy", "2.npy", "3.npy"})
    all.emplace_back(at(""), prepare + Words{out}, options());
  for (Process& each : all) EXPECT_EQ(each.wait().code, 0);
  for (const char* out : {"1.npy", "2.npy", "3.npy"})
    EXPECT_TRUE(read_file(at(out), kMaxJsonBytes) == read_file(at("alone.npy"), kMaxJsonBytes));
}

INSTANTIATE_TEST_SUITE_P(Kinds, BadLocks, testing::Values("lie", "absent"));

TEST_F(Project, NoLibraryIsLoadedFromTheWorkingFolder) {
  for (const Path& path : entries_of(Path(GRAPPE_PROGRAM).parent_path())) {
    if (path.filename() != "grappe" && !path.filename().string().starts_with("libgrappe-"))
      continue;
    std::istringstream lines(succeed({"-d", path}, {.program = {"readelf"}}).out);
    for (std::string line; std::getline(lines, line);) {
      if (line.find("PATH)") == std::string::npos) continue;
      EXPECT_THAT(line, ContainsRegex(R"(\[(\$ORIGIN|/[^:]+)(:/[^:]+)*\]$)")) << path;
    }
  }
}

}  // namespace
}  // namespace grappe::test
