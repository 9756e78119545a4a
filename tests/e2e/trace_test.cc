// Tests the Perfetto traces of training steps, both those chosen in the run file and those
// requested from a live run.
#include "e2e/live_run.h"
#include "io/json_file.h"
#include "io/system.h"

namespace grappe::test {
namespace {

class Tracing : public LiveRun {
 protected:
  // Slices by process and then by track. slices_of() also checks that no two slices of a track
  // overlap, which Perfetto refuses.
  using Tracks = std::map<int, std::map<int, std::vector<Json>>>;
  static Tracks slices_of(const Path& file) {
    Tracks tracks;
    const Json trace = read_json_object(file);
    for (const Json& event : trace.at("traceEvents")) {
      if (event["ph"] != "X") continue;
      std::vector<Json>& track = tracks[event["pid"]][event["tid"]];
      EXPECT_GE(event["dur"], 0);
      EXPECT_GE(event["ts"], track.empty() ? 0
                                           : track.back()["ts"].get<int64_t>() +
                                                 track.back()["dur"].get<int64_t>());
      track.push_back(event);
    }
    return tracks;
  }
};

TEST_F(Tracing, AChosenStepShowsEveryInstructionOfEveryRank) {
  const Words layout = {"parallel.pipeline=2", "train.exact=true"};
  succeed(train("r", layout + Words{"observe.trace_steps=[1, 7]"}, 4));
  EXPECT_THAT(entries_of(at("r/traces")), testing::ElementsAre(at("r/traces/step-00000001.json"),
                                                               at("r/traces/step-00000007.json")));
  const Tracks tracks = slices_of(at("r/traces/step-00000007.json"));
  ASSERT_EQ(tracks.size(), 4);
  for (const auto& [process, own] : tracks) {
    std::map<std::string, int64_t> counts;
    for (const auto& [id, track] : own) {
      for (const Json& slice : track) ++counts[slice["cat"]];
    }
    const std::string program = succeed(Words{"program", "run.toml", "--workers", "4", "--rank",
                                              std::to_string(process - 1)} +
                                        set(layout))
                                    .out;
    const int64_t instructions =
        std::ranges::count(program, '\n') - std::ranges::count(program, '#');
    // The counts match because the commit instruction has no slice, and the ranks' vote has one.
    EXPECT_EQ(counts["compute"] + counts["collective"] + counts["wait"], instructions);
    EXPECT_EQ(counts["data"], 1);
    EXPECT_GT(own.size(), 3);
  }
}

TEST_F(Tracing, ALiveRunIsTracedOnRequestAndLearnsTheSame) {
  set_crawling(true);
  Process run(at(""), endless({}, 2), on_slow_disk());
  await_step("r", 3);
  // Slows the run so that it checks for requests at each step, and so also while it serves this
  // one.
  write_file_atomically(at("creep"), "");
  await_step("r", step() + 3);
  const std::string next = succeed({"trace", "r"}).out;
  std::filesystem::remove(at("creep"));
  EXPECT_EQ(slices_of(at(next.substr(0, next.size() - 1))).size(), 2);
  const int64_t later = step() + 30;
  Process neighbour(at(""), {"trace", "r", "--step", std::to_string(later + 1)});
  EXPECT_THAT(succeed({"trace", "r", "--step", std::to_string(later)}).out,
              testing::EndsWith(fmt::format("{}.json\n", later)));
  EXPECT_THAT(neighbour.wait().out, testing::EndsWith(fmt::format("{}.json\n", later + 1)));
  expect_refusal({"trace", "r", "--step", "1"}, "is not to come");
  succeed({"stop", "r"});
  EXPECT_EQ(run.wait().code, 75);
  expect_refusal({"trace", "r"}, "is not live");
  EXPECT_EQ(entries_of(at("r/traces")).size(), 3);
  expect_undisturbed();
}

}  // namespace
}  // namespace grappe::test
