// Tests the TCP transport's collectives, and how it handles late, lost and unknown peers.
#include <gtest/gtest.h>

#include <thread>

#include <netinet/in.h>

#include <future>

#include "backend/cpu/cpu_backend.h"
#include "backend/host_stream.h"
#include "base/error.h"
#include "comm/tcp/tcp_transport.h"
#include "runtime/shared_memory_rendezvous.h"
#include "support/training.h"

namespace grappe::test {
namespace {

Operand rows_of(std::vector<float>& values, Range rows, int64_t columns) {
  return {reinterpret_cast<std::byte*>(values.data() + rows.begin * columns), DType::f32,
          rows.size(), columns};
}

TEST(Tcp, CollectivesDealUnevenRows) {
  on_each_rank(3, *make_cpu_backend(1), [](const WorkerEnvironment& environment) {
    const int rank = environment.rank;
    const auto group = environment.host_transport.connect({"group", {0, 1, 2}, rank});
    InlineStream stream;
    // Fewer rows than ranks; and more bytes than one chunk.
    for (const auto& [rows, columns] : {std::pair<int64_t, int64_t>{2, 3}, {1000, 701}}) {
      const Range own = split_evenly(rows, 3, rank);
      std::vector<float> values(rows * columns);
      std::vector<float> sums(values.size());
      for (size_t i = 0; i < values.size(); ++i) {
        values[i] = static_cast<float>(i * (rank + 1));
        sums[i] = static_cast<float>(i * 6);
      }
      std::vector<float> part(own.size() * columns);
      std::vector<float> gathered(values.size());
      group->launch({ops::ReduceScatter{},
                     {rows_of(values, {0, rows}, columns)},
                     {rows_of(part, {0, own.size()}, columns)}},
                    stream);
      group->launch({ops::AllGather{},
                     {rows_of(part, {0, own.size()}, columns)},
                     {rows_of(gathered, {0, rows}, columns)}},
                    stream);
      EXPECT_TRUE(gathered == sums);
      group->launch({ops::AllReduce{}, {}, {rows_of(values, {0, rows}, columns)}}, stream);
      EXPECT_TRUE(values == sums);
    }
    environment.exit_barrier();
  });
}

TEST(Tcp, AllToAllTransposesTheBlocks) {
  on_each_rank(3, *make_cpu_backend(1), [](const WorkerEnvironment& environment) {
    expect_all_to_all(environment, 3, 100'003);  // more than a socket's buffer takes
  });
}

TEST(Tcp, HostsGatherTextsOfAnyLength) {
  on_each_rank(3, *make_cpu_backend(1), [](const WorkerEnvironment& environment) {
    const std::vector<std::string> texts = {"\xff\xff\xff", "", "longer than a word"};
    HostGroup group(environment.host_transport, "texts", environment.rank, 3);
    EXPECT_EQ(group.gather(texts[environment.rank]), texts);
    environment.exit_barrier();
  });
}

// Rank 1 never joins the collective that rank 0 waits in.
void expect_to_fail(
    std::chrono::milliseconds deadline,
    const std::function<void(Communicator&, std::unique_ptr<Communicator>&)>& meanwhile) {
  SharedMemoryRendezvous rendezvous(1 << 16);
  const auto first_transport = make_tcp_transport(rendezvous, {.deadline = deadline});
  const auto second_transport = make_tcp_transport(rendezvous, {.deadline = deadline});
  std::unique_ptr<Communicator> second;
  std::jthread joiner([&] { second = second_transport->connect({"pair", {0, 1}, 1}); });
  const auto first = first_transport->connect({"pair", {0, 1}, 0});
  joiner.join();

  std::vector<float> values(8);
  const Launch launch{ops::AllReduce{}, {}, {rows_of(values, {0, 1}, 8)}};
  ThreadStream stream;
  HostEvent done;
  first->launch(launch, stream);
  stream.record(done);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  meanwhile(*first, second);
  EXPECT_THROW(InlineStream().wait(done), PeerError);
}

TEST(Tcp, APeerThatComesLateOrLoadsSlowlyIsNoFailure) {
  SharedMemoryRendezvous rendezvous(1 << 16);
  const auto take_part = [&](int rank) {
    const auto transport =
        make_tcp_transport(rendezvous, {.connect_deadline = std::chrono::seconds(1)});
    const std::chrono::milliseconds delay(1200 * rank);
    std::this_thread::sleep_for(delay);
    HostGroup group(*transport, "all", rank, 2);
    std::this_thread::sleep_for(delay);
    std::array<int64_t, 1> value = {rank + 1};
    group.sum(value);
    return value[0];
  };
  auto slow = std::async(std::launch::async, take_part, 1);
  EXPECT_EQ(take_part(0), 3);
  EXPECT_EQ(slow.get(), 3);
}

// Three strangers connect before the real peer: one is silent, one hangs up, and one claims to be
// that peer.
TEST(Tcp, StrangersDoNotDisturbAGroupThatForms) {
  SharedMemoryRendezvous rendezvous(1 << 16);
  const auto take_part = [&](int rank) {
    std::vector<float> values = {static_cast<float>(rank + 1)};
    const auto group = make_tcp_transport(rendezvous)->connect({"pair", {0, 1}, rank});
    InlineStream stream;
    group->launch({ops::AllReduce{}, {}, {rows_of(values, {0, 1}, 1)}}, stream);
    return values[0];
  };
  auto first = std::async(std::launch::async, take_part, 0);
  std::string ip;
  uint16_t port = 0;
  std::istringstream(rendezvous.get("pair.0")) >> ip >> port;
  const auto call = [&] {
    File socket("socket", ::socket(AF_INET, SOCK_STREAM, 0));
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    EXPECT_EQ(
        ::connect(socket.descriptor(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
        0);
    return socket;
  };
  const File silent = call();
  call();
  File impostor = call();
  impostor.write(std::string(39, '0') + "1 and then some bytes to add");
  EXPECT_EQ(take_part(1), 3);
  EXPECT_EQ(first.get(), 3);
}

TEST(Tcp, AbortEndsAWait) {
  expect_to_fail(std::chrono::hours(1),
                 [](Communicator& first, auto& /*second*/) { first.abort(); });
}

TEST(Tcp, ALostPeerEndsAWait) {
  expect_to_fail(std::chrono::seconds(20),
                 [](Communicator& /*first*/, auto& second) { second.reset(); });
}

TEST(Tcp, TheDeadlineEndsAWait) {
  expect_to_fail(std::chrono::seconds(3), [](Communicator& /*first*/, auto& /*second*/) {});
}

}  // namespace
}  // namespace grappe::test
