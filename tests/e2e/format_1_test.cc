// Tests that what the release of format 1 stored opens in every command, and resumes.
#include <string>
#include <vector>

#include "e2e/project.h"
#include "io/json_file.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;

class FormatOne : public Project {
 protected:
  // Copies a fixture to "old", and returns what its release computed from it.
  Json open(const std::string& fixture) const {
    std::filesystem::copy(Path(GRAPPE_SOURCE) / "tests/fixtures" / fixture, at("old"),
                          std::filesystem::copy_options::recursive);
    return read_json_object(at("old/expected.json"));
  }

  void expect_losses(const std::string& run, const Json& expected) const {
    const std::vector<double> values = expected.at("losses");
    EXPECT_THAT(losses(run), testing::Pointwise(testing::DoubleNear(1e-4), values));
  }
};

TEST_F(FormatOne, AFinishedRunKeepsItsWeightsAndQuarantineAndGoesOn) {
  const Json expected = open("format-1");
  EXPECT_EQ(hash("old/run"), expected.at("export_xxh3").get<std::string>());
  EXPECT_THAT(succeed({"quarantine", "old/run"}).out,
              HasSubstr("node7:gpu3 (GPU-0b1c) is quarantined: Xid 79"));
  succeed({"quarantine", "old/run", "--clear", "GPU-0b1c"});
  EXPECT_EQ(succeed({"quarantine", "old/run"}).out, "");
  succeed({"train", "old/run.toml", "--set", "train.steps=6"});
  expect_losses("old/run", expected);

  write_file_atomically(at("old/run/run.json"), R"({"format_version": 1, "id": "1"})");
  expect_refusal({"train", "old/run.toml"}, "development build");
  write_file_atomically(at("old/run/run.json"), R"({"format_version": 99})");
  expect_refusal({"train", "old/run.toml"}, "Use a newer Grappe");
}

TEST_F(FormatOne, AStoppedRunOpensInEveryCommand) {
  const Json expected = open("format-1-stopped").at("run");
  const Json status = Json::parse(succeed({"status", "old/run", "--json"}).out);
  EXPECT_EQ(status.at("state"), "stopped");
  EXPECT_EQ(status.at("step"), 2);
  EXPECT_EQ(status.at("steps"), 24);
  EXPECT_THAT(succeed({"status", "old/run"}).out, HasSubstr("2 of 24"));

  succeed({"report", "old/run"});
  const std::string report = read_file(at("old/run/report.html"), kMaxJsonBytes);
  EXPECT_THAT(report, HasSubstr("data 2, tensor 2, pipeline 1, shard optimizer over 2, exact"));
  EXPECT_THAT(report, HasSubstr("cpu3"));

  EXPECT_EQ(hash("old/run"), expected.at("export_xxh3").get<std::string>());
  const Json evaluation =
      Json::parse(succeed({"eval", "old/run", "--data", "old/text.txt", "--json"}).out);
  EXPECT_NEAR(evaluation.at("loss"), expected.at("eval_loss"), 1e-5);
  EXPECT_THAT(succeed({"generate", "old/run", "--prompt", "The", "--max-tokens", "5"}).out,
              HasSubstr("Theooooo"));
  succeed({"export", "old/run", "model.gguf"});
  for (const char* command : {"plan", "program"})
    succeed({command, "old/run.toml", "--workers", "2"});
  succeed({"prepare", "old/run.toml"});
  EXPECT_EQ(succeed({"quarantine", "old/run"}).out, "");
  for (const Words& request : std::vector<Words>{
           {"resize", "old/run", "2"}, {"drain", "old/run", "node1"}, {"trace", "old/run"}}) {
    expect_refusal(request, "is not live");
  }

  succeed({"branch", "old/run", "old/branch"});
  succeed({"train", "old/run.toml", "--workers", "2", "--set", "run.dir=branch"});
  expect_losses("old/branch", expected);
}

TEST_F(FormatOne, AStoppedRunResumesOnAnotherLayout) {
  const Json expected = open("format-1-stopped").at("run");
  succeed({"train", "old/run.toml", "--workers", "2"});
  expect_losses("old/run", expected);
  EXPECT_EQ(read_json_object(at("old/run/run.json")).at("format_version"), 2);
}

TEST_F(FormatOne, DiLoCoResumesBetweenOuterSteps) {
  const Json expected = open("format-1-stopped").at("diloco");
  EXPECT_EQ(hash("old/diloco"), expected.at("export_xxh3").get<std::string>());
  succeed(
      Words{"train", "old/run.toml", "--workers", "2"} +
      set({"run.dir=diloco", "train.exact=false", "parallel.tensor=1", "parallel.sync_every=16"}));
  expect_losses("old/diloco", expected);
}

}  // namespace

}  // namespace grappe::test
