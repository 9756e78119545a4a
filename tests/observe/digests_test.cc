// Tests the in-memory summaries of a run's metrics and events, including after rollbacks.
#include <gmock/gmock.h>

#include <random>

#include "observe/event_digest.h"
#include "observe/history.h"
#include "observe/run_log.h"

namespace grappe::test {
namespace {

class Logs : public testing::Test {
 protected:
  TemporaryFolder folder_;
  Path metrics_ = folder_.path() / "metrics";
  Path events_ = folder_.path() / "events";
  RunLog log_{metrics_, events_};
};

TEST_F(Logs, AHistoryFollowsRollbacksAsAPlainListDoes) {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed, cert-msc32-c, cert-msc51-cpp)
  std::vector<StepMetrics> steps;
  History history(metrics_);
  double time = 0;
  for (int round = 0; round < 40; ++round) {
    steps.resize(steps.size() - std::min<size_t>(steps.size(), random() % 300));
    log_.roll_back(std::ssize(steps));
    for (size_t more = random() % 600; more > 0; --more) {
      const double loss = random() % 50 == 0 ? NAN : static_cast<double>(random() % 64);
      steps.push_back({.step = std::ssize(steps) + 1,
                       .loss = loss,
                       .step_s = static_cast<double>(1 + random() % 8) / 4,
                       .time = ++time});
      log_.add_step(steps.back());
    }
    history.refresh();
    ASSERT_LE(history.spans().size(), 1024);
    int64_t next = 1;
    for (const History::Span& span : history.spans()) {
      ASSERT_EQ(span.first_step, next);
      double sum = 0;
      double most = NAN;
      for (; next <= span.last_step; ++next) {
        sum += std::fmax(0, steps.at(next - 1).loss);
        most = std::fmax(most, steps.at(next - 1).loss);
      }
      ASSERT_EQ(span.loss_sum, sum);
      ASSERT_THAT(span.most_loss, testing::NanSensitiveDoubleEq(most));
    }
    ASSERT_EQ(next, steps.size() + 1);
    const size_t after = random() % (steps.size() + 1);
    double seconds = 0;
    for (size_t i = after; i < steps.size(); ++i) seconds += steps[i].step_s;
    ASSERT_EQ(history.seconds_after(static_cast<int64_t>(after)), seconds);
  }
  EXPECT_GT(steps.size(), 4096);
}

TEST_F(Logs, AHistoryWaitsForTheRestOfALine) {
  File file(metrics_, File::Mode::append);
  History history(metrics_);
  file.write("{\"step\":1,\"loss\":2}\n???\n{\"step\":2,\"loss\":3");
  history.refresh();
  EXPECT_EQ(history.columns()["loss"], Json({2}));
  file.write(".5}\n");
  history.refresh();
  EXPECT_EQ(history.columns()["loss"], Json({2, 3.5}));
}

TEST_F(Logs, ADigestStaysSmallAndDropsEvaluationsThatWereRolledBack) {
  EventDigest digest(events_);
  for (int64_t step = 1; step <= 3000; ++step) {
    log_.add_evaluation(step, {Score{.loss_sum = 1, .tokens = 1}});
    log_.add_event("failure", {{"reason", "the " + std::to_string(step)}});
    if (step % 700 == 0) digest.refresh();
  }
  log_.add_event("recovery", {{"step", "damaged"}});
  digest.refresh();
  EXPECT_EQ(digest.counts().at("failure"), 3000);
  EXPECT_EQ(digest.incidents().size(), 200);
  EXPECT_EQ(digest.incidents().back()["text"], "the 3000");
  EXPECT_LE(digest.evaluations().size(), 1024);
  EXPECT_EQ(digest.evaluations().rbegin()->first, 3000);

  log_.add_event("recovery", {{"step", 2990}, {"steps_lost", 10}});
  digest.refresh();
  EXPECT_EQ(digest.evaluations().rbegin()->first, 2990);
  EXPECT_EQ(digest.steps_lost(), 10);
  EXPECT_EQ(digest.incidents()[198]["step"], 3001);
}

}  // namespace
}  // namespace grappe::test
