// Tests what one generation's decision passes on to the next.
#include "cluster/coordinator/generation_decision.h"

#include <gmock/gmock.h>

namespace grappe::test {
namespace {

class AnyPlanFits : public LeaderIo {
 public:
  Claim claim(int64_t /*generation*/) override { return {}; }
  int64_t saved_step(int64_t /*trusted_step*/) override { return saved; }
  bool needs_last_evaluation() override { return false; }
  void post(const RankAssignment& /*assignment*/) override {}
  void log_failure(const std::string& /*reason*/) override {}
  void log_device_event(const std::string& /*host*/, const DeviceEvent& /*event*/) override {}
  Planned plan(int64_t /*step*/, int /*workers*/, int64_t /*bytes_per_worker*/,
               const std::string& /*choices*/, bool /*may_override_degrees*/) override {
    return {.plan = "a plan"};
  }

  int64_t saved = 0;
};

// After several failures in a row the leader saves first, which rolls the metrics back to step 42.
TEST(GenerationDecision, AFailureAndItsLostStepsAreStillKnownAfterASave) {
  const std::string id = "a";
  const CoordinatorSettings rules{.steps = 100};
  AnyPlanFits io;
  Member member{.id = id,
                .has_served = true,
                .snapshots = {{{{.generation = 4, .step = 42, .parts = 1}, 0}}},
                .generation = 4,
                .exit_reason = {ExitReason::Kind::interrupted}};
  const auto decide_after = [&](const RankAssignment& previous, int64_t last_step) {
    Directive halt = previous.directive;
    ++halt.generation;
    const LeaderIo::Claim claim{.previous = previous, .last_step = last_step};
    return GenerationDecision({id, rules, io}, halt, claim, {&member}, false).carry_out();
  };

  const RankAssignment saving = decide_after(
      {.generation = 4,
       .machines = {{.member = id, .host = "", .address = "", .workers = 1}},
       .plan = "a plan",
       .directive = {.generation = 4, .last_loaded = 4, .furthest_step = 70, .attempts = 3}},
      60);
  ASSERT_EQ(saving.directive.phase, RunPhase::save);

  io.saved = 42;
  member.generation = saving.generation;
  member.exit_reason = {ExitReason::Kind::paused};
  const Directive loading = decide_after(saving, 42).directive;
  EXPECT_EQ(loading.phase, RunPhase::load);
  EXPECT_TRUE(loading.has_failed);
  EXPECT_THAT(loading.causes, testing::Contains("a lease in the store ended"));
  EXPECT_EQ(loading.reached_step, 60);
}

}  // namespace
}  // namespace grappe::test
