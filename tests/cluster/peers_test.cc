// Tests that a process which takes over a dead agent's address cannot pose as an agent of the run.
#include <gmock/gmock.h>
#include <httplib.h>

#include "cluster/snapshots/peer_server.h"

namespace grappe::test {
namespace {

TEST(Peers, AStrangerAtADeadAgentsAddressIsNotBelievedAndLearnsNothingOfUse) {
  PeerClient client("secret", {}, 10);
  SnapshotStore snapshot_store;
  // Its seal is all zeros, and so says step 0.
  snapshot_store.add({{1, 0, true, 1}, 0}, std::make_shared<File>(File::in_memory(8)));
  const PeerServer live("secret", {}, snapshot_store, client);
  ASSERT_EQ(client.list_snapshots(live.address()).snapshots.size(), 1);

  // It passes each request on to the live agent, and then answers as one.
  httplib::Server stranger;
  std::atomic<int> relayed_status = 0;
  stranger.Get(".*", [&](const httplib::Request& request, httplib::Response& response) {
    relayed_status = httplib::Client(live.address()).Get("/snapshots", request.headers)->status;
    response.set_content(R"({"is_saving":true,"copies":{}})", "application/json");
  });
  const std::string address = fmt::format("127.0.0.1:{}", stranger.bind_to_any_port("127.0.0.1"));
  const std::jthread serving([&] { stranger.listen_after_bind(); });
  while (!stranger.is_running()) std::this_thread::yield();
  EXPECT_THROW(client.list_snapshots(address), PeerError);
  EXPECT_EQ(relayed_status, 403);
  EXPECT_THROW(client.read_snapshot(address, {}, {0, 30}, [](std::string_view) { ADD_FAILURE(); }),
               PeerError);
  stranger.stop();
}

}  // namespace
}  // namespace grappe::test
