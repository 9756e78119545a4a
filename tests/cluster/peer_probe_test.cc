// Tests when the probe gives a machine up. The calls are counted, so no test depends on time.
#include <gmock/gmock.h>

#include <functional>
#include <future>
#include <string>

#include "base/error.h"
#include "cluster/worker/peer_probe.h"

namespace grappe::test {
namespace {

// Returns the addresses that were called until one was given up. `answers` takes the number of
// calls so far.
std::string calls_until_unreachable(Heartbeat& heartbeat,
                                    const std::function<bool(size_t calls)>& answers) {
  std::string calls;
  std::promise<std::string> reason;
  const PeerProbe probe(
      {"a", "b", "c"}, heartbeat, 1e-3,
      [&](const std::string& address) {
        calls += address;
        if (!answers(calls.size())) throw PeerError("no answer from " + address);
      },
      [&](const std::string& text) { reason.set_value(text); });
  const std::string text = reason.get_future().get();
  EXPECT_EQ(text, std::string("no answer from ") + calls.back());
  return calls;
}

TEST(PeerProbe, CallsMachinesInTurnAndStaysWithOneThatFails) {
  Heartbeat heartbeat;
  EXPECT_EQ(calls_until_unreachable(heartbeat, [](size_t calls) { return calls <= 4; }),
            "abcabbbbbb");
}

TEST(PeerProbe, AnAnswerOrAFinishedStepStartsTheCountAgain) {
  Heartbeat heartbeat;
  EXPECT_EQ(calls_until_unreachable(heartbeat, [](size_t calls) { return calls == 6; }),
            "aaaaaabbbbbb");
  const auto finish_a_step = [&](size_t calls) {
    if (calls == 5) ++heartbeat.finished_steps;
    return false;
  };
  EXPECT_EQ(calls_until_unreachable(heartbeat, finish_a_step), std::string(11, 'a'));
}

}  // namespace

}  // namespace grappe::test
