// Tests the host transport's collectives, through shared memory and TCP, and how it handles late,
// lost and unknown peers.
#include <gtest/gtest.h>

#include <thread>

#include <netinet/in.h>
#include <sys/un.h>

#include <future>

#include <numeric>
#include "backend/cpu/cpu_backend.h"
#include "backend/host_stream.h"
#include "base/error.h"
#include "comm/host/host_transport.h"
#include "comm/host/topology.h"
#include "comm/host_group.h"
#include "runtime/shared_memory_rendezvous.h"
#include "support/training.h"

namespace grappe::test {
namespace {

Operand rows_of(std::vector<float>& values, Range rows, int64_t columns) {
  return {reinterpret_cast<std::byte*>(values.data() + rows.begin * columns), DType::f32,
          rows.size(), columns};
}

// The address of each of three ranks. Those with the same one share memory.
using Addresses = std::array<const char*, 3>;
constexpr Addresses kOneMachine = {"127.0.0.1", "127.0.0.1", "127.0.0.1"};
constexpr Addresses kTwoMachines = {"127.0.0.1", "127.0.0.2", "127.0.0.1"};
constexpr Addresses kThreeMachines = {"127.0.0.1", "127.0.0.2", "127.0.0.3"};

void on_ranks(const Addresses& addresses, const RankBody& body) {
  on_each_rank(3, *make_cpu_backend(1), body, addresses);
}

class HostTransport : public testing::TestWithParam<Addresses> {};
INSTANTIATE_TEST_SUITE_P(Machines, HostTransport,
                         testing::Values(kOneMachine, kTwoMachines, kThreeMachines));

TEST_P(HostTransport, CollectivesDealUnevenRows) {
  on_ranks(GetParam(), [](const WorkerEnvironment& environment) {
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
    EXPECT_EQ(environment.host_transport.describe(),
              GetParam() == kOneMachine ? "shared memory" : "TCP sockets");
    environment.exit_barrier();
  });
}

TEST_P(HostTransport, SumsInTheOrderOfTheRanks) {
  on_ranks(GetParam(), [](const WorkerEnvironment& environment) {
    constexpr std::array kTerms = {1e8F, -1e8F, 1.0F};  // any other order gives 0
    std::vector<float> values(300'001, kTerms[environment.rank]);
    InlineStream stream;
    environment.host_transport.connect({"all", {0, 1, 2}, environment.rank})
        ->launch({ops::AllReduce{}, {}, {rows_of(values, {0, std::ssize(values)}, 1)}}, stream);
    EXPECT_EQ(std::ranges::count(values, 1.0F), std::ssize(values));
    environment.exit_barrier();
  });
}

// Each sum makes a rank sleep and be woken.
TEST_P(HostTransport, ManySmallSumsAllArrive) {
  on_ranks(GetParam(), [](const WorkerEnvironment& environment) {
    HostGroup group(environment.host_transport, "all", environment.rank, 3);
    for (int64_t round = 0; round < 3000; ++round) {
      std::array<int64_t, 5> values = {round, 0, 0, 0, environment.rank};
      group.sum(values);
      ASSERT_EQ(values, (std::array<int64_t, 5>{3 * round, 0, 0, 0, 3}));
    }
  });
}

TEST_P(HostTransport, AllToAllTransposesTheBlocks) {
  on_ranks(GetParam(), [](const WorkerEnvironment& environment) {
    expect_all_to_all(environment, 3, 100'003);  // more than a socket's buffer takes
  });
}

TEST_P(HostTransport, HostsGatherTextsOfAnyLength) {
  on_ranks(GetParam(), [](const WorkerEnvironment& environment) {
    const std::vector<std::string> texts = {"\xff\xff\xff", "", "longer than a word"};
    HostGroup group(environment.host_transport, "texts", environment.rank, 3);
    EXPECT_EQ(group.gather(texts[environment.rank]),
              environment.rank == 0 ? texts : std::vector<std::string>());
    environment.exit_barrier();
  });
}

class LargeGroup : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Members, LargeGroup, testing::Values(9, 13, 16));

// Whole numbers below 256, which bf16 holds too, so that any order gives the same sums.
TEST_P(LargeGroup, CollectivesNeedOnlyFewPeers) {
  const int members = GetParam();
  on_each_rank(members, *make_cpu_backend(1), [&](const WorkerEnvironment& environment) {
    ProcessGroupInfo info{"group", std::vector<int>(members), environment.rank};
    std::iota(info.ranks.begin(), info.ranks.end(), 0);
    EXPECT_LE(peers_of(info).size(), 8);
    const auto group = environment.host_transport.connect(info);
    InlineStream stream;
    for (const DType type : {DType::f32, DType::bf16}) {
      // Fewer elements than members, an uneven split, and more than one chunk.
      for (const int64_t size : {5, 1003, 1'100'001}) {
        std::vector<float> values(size);
        std::vector<float> sums(size);
        for (int64_t i = 0; i < size; ++i) {
          values[i] = static_cast<float>(environment.rank + i % 7);
          sums[i] = static_cast<float>(members * (members - 1 + 2 * (i % 7))) / 2;
        }
        std::vector<std::byte> stored(size * size_of(type));
        cast_from_f32(type, values, stored.data());
        group->launch({ops::AllReduce{}, {}, {{stored.data(), type, size, 1}}}, stream);
        cast_to_f32(type, stored.data(), values);
        EXPECT_TRUE(values == sums) << size;
      }
    }
    environment.exit_barrier();
  });
}

TEST_P(LargeGroup, TheTreeReachesEveryRankOnMachinesOfAnySize) {
  const int members = GetParam();
  std::vector<std::string> names;
  names.reserve(members);
  for (int rank = 0; rank < members; ++rank) names.emplace_back(rank, 'x');
  on_each_rank(members, *make_cpu_backend(1), [&](const WorkerEnvironment& environment) {
    const int rank = environment.rank;
    HostGroup group(environment.host_transport, "all", rank, members, std::array{0, 3, 4, 8});
    const std::vector<std::string> on_root = rank == 0 ? names : std::vector<std::string>();
    EXPECT_EQ(group.gather(names[rank]), on_root);
    EXPECT_EQ(group.scatter(on_root), names[rank]);
    EXPECT_EQ(group.broadcast(rank == 0 ? "root" : ""), "root");
    std::array<int64_t, 1> sum = {int64_t{1} << rank};
    group.sum(sum);
    EXPECT_EQ(sum[0], (int64_t{1} << members) - 1);
    environment.exit_barrier();
  });
}

// Rank 1 never joins the collective that rank 0 waits in.
void expect_to_fail(
    const Addresses& addresses, std::chrono::milliseconds deadline,
    const std::function<void(Communicator&, std::unique_ptr<Communicator>&)>& meanwhile) {
  SharedMemoryRendezvous rendezvous(1 << 16);
  const auto first_transport =
      make_host_transport(rendezvous, {.address = addresses[0], .deadline = deadline});
  const auto second_transport =
      make_host_transport(rendezvous, {.address = addresses[1], .deadline = deadline});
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

TEST(HostGroup, APeerThatComesLateOrLoadsSlowlyIsNoFailure) {
  SharedMemoryRendezvous rendezvous(1 << 16);
  const auto take_part = [&](int rank) {
    const auto transport =
        make_host_transport(rendezvous, {.connect_deadline = std::chrono::seconds(1)});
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

// Strangers connect before the real peer: one is silent, one hangs up, and on each listener one
// claims to be that peer.
TEST_P(HostTransport, StrangersDoNotDisturbAGroupThatForms) {
  SharedMemoryRendezvous rendezvous(1 << 16);
  const auto take_part = [&](int rank) {
    std::vector<float> values = {static_cast<float>(rank + 1)};
    const auto group = make_host_transport(rendezvous, {.address = GetParam()[rank]})
                           ->connect({"pair", {0, 1}, rank});
    InlineStream stream;
    group->launch({ops::AllReduce{}, {}, {rows_of(values, {0, 1}, 1)}}, stream);
    return values[0];
  };
  auto first = std::async(std::launch::async, take_part, 0);
  std::string ip;
  uint16_t port = 0;
  std::string name;
  std::istringstream(rendezvous.get("pair.0", 0)) >> ip >> port >> name;
  File local_impostor("socket", ::socket(AF_UNIX, SOCK_SEQPACKET, 0));
  sockaddr_un local{AF_UNIX, {}};
  name.copy(&local.sun_path[1], name.size());
  EXPECT_EQ(::connect(local_impostor.descriptor(), reinterpret_cast<const sockaddr*>(&local),
                      sizeof local),
            0);
  local_impostor.write(std::string(39, '0') + "1");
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

TEST_P(HostTransport, AbortEndsAWait) {
  expect_to_fail(GetParam(), std::chrono::hours(1),
                 [](Communicator& first, auto& /*second*/) { first.abort(); });
}

TEST_P(HostTransport, ALostPeerEndsAWait) {
  expect_to_fail(GetParam(), std::chrono::seconds(20),
                 [](Communicator& /*first*/, auto& second) { second.reset(); });
}

TEST_P(HostTransport, TheDeadlineEndsAWait) {
  expect_to_fail(GetParam(), std::chrono::milliseconds(300),
                 [](Communicator& /*first*/, auto& /*second*/) {});
}

}  // namespace
}  // namespace grappe::test
