// Tests that programs have every wait that they need. All ranks' executors run on one thread, with
// streams that only queue work. The queues then run in a random legal order, over an arena full of
// NaN.

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>

#include "backend/cpu/cpu_backend.h"
#include "backend/host_stream.h"
#include "comm/all_to_all.h"
#include "support/draws.h"
#include "support/training.h"

namespace grappe::test {
namespace {

// Each piece of work returns whether it is done, and is tried again if not.
struct LazyStream : Stream {
  struct Point : Event {
    const LazyStream* stream = nullptr;
    uint64_t position = 0;
  };

  void record(Event& event) override {
    dynamic_cast<Point&>(event).stream = this;
    dynamic_cast<Point&>(event).position = done + queue.size();
  }
  void wait(const Event& event) override {
    const auto& point = dynamic_cast<const Point&>(event);
    queue.emplace_back(
        [other = point.stream, position = point.position] { return other->done >= position; });
  }

  std::deque<std::function<bool()>> queue;
  uint64_t done = 0;
};

class Cluster {
 public:
  explicit Cluster(uint64_t seed) : dice_(seed), starved_(seed) {}

  void add(LazyStream& stream) { streams_.push_back(&stream); }

  // Runs the queues until they are empty. A chosen stream runs one piece of work, or until it is
  // blocked. One stream is starved: it runs only when no other can.
  void work_off() {
    int idle_rounds = 0;
    while (std::ranges::any_of(streams_,
                               [](const LazyStream* stream) { return !stream->queue.empty(); })) {
      LazyStream& stream = *streams_[dice_.between(0, static_cast<int>(streams_.size()) - 1)];
      if (&stream == streams_[starved_ % streams_.size()] && ++idle_rounds < 200) continue;
      for (int turn = dice_.one_of({1, 1'000'000});
           turn > 0 && !stream.queue.empty() && stream.queue.front()(); --turn) {
        stream.queue.pop_front();
        ++stream.done;
        idle_rounds = 0;
      }
      if (++idle_rounds > 100'000) fail("deadlock");
    }
  }

  // A collective reads and writes only when its last member has joined.
  void join(const ProcessGroupInfo& group, const Launch& launch) {
    std::map<int, const Launch*>& members = waiting_[group.key];
    members[group.index] = &launch;
    if (members.size() < group.ranks.size()) return;
    perform(std::exchange(members, {}));
  }
  bool is_waiting(const ProcessGroupInfo& group) {
    return waiting_[group.key].contains(group.index);
  }

 private:
  template <class T>
  static void add_into(std::vector<std::byte>& total, const Operand& term) {
    for (int64_t i = 0; i < term.size(); ++i)
      reinterpret_cast<T*>(total.data())[i] += term.as<T>()[i];
  }

  static void all_to_all(const std::map<int, const Launch*>& members) {
    std::vector<std::vector<Exchange>> lists;
    for (const auto& [index, launch] : members) {
      const Operand& last = launch->inputs.back();
      const size_t offsets = launch->inputs.size() > 1 ? last.size() : 0;
      lists.push_back(exchanges_of(*launch, index, static_cast<int>(members.size()),
                                   {last.as<int32_t>(), offsets}));
    }
    for (const auto& [index, launch] : members) {
      for (int at = 0; const Exchange& own : lists[index]) {
        const Exchange& theirs = lists[own.peer][at++ - own.peer + index];
        ASSERT_EQ(own.sent.size(), theirs.received.size());
        std::copy_n(launch->inputs[0].data + own.sent.begin, own.sent.size(),
                    members.at(own.peer)->outputs[0].data + theirs.received.begin);
      }
    }
  }

  static void perform(const std::map<int, const Launch*>& members) {
    const Op& op = members.at(0)->op;
    if (op.is<ops::AllToAll, ops::ExpertAllToAll>()) return all_to_all(members);
    const bool sums = op.is<ops::AllReduce, ops::ReduceScatter>();
    std::vector<std::byte> whole;
    for (const auto& [index, launch] : members) {
      if (launch->op.is<ops::Receive>()) continue;
      const Operand& given = launch->inputs.empty() ? launch->outputs[0] : launch->inputs[0];
      if (!sums || index == 0) {
        whole.insert(whole.end(), given.data, given.data + given.bytes());
      } else {
        (given.type == DType::i64 ? add_into<uint64_t> : add_into<float>)(whole, given);
      }
    }
    auto next = whole.begin();
    for (const auto& [index, launch] : members) {
      for (const Operand& out : launch->outputs) {
        std::copy_n(next, out.bytes(), out.data);
        if (op.is<ops::ReduceScatter>()) next += out.bytes();
      }
    }
  }

  Dice dice_;
  uint64_t starved_;
  std::vector<LazyStream*> streams_;
  std::map<std::string, std::map<int, const Launch*>> waiting_;
};

struct LazyCommunicator : Communicator {
  LazyCommunicator(Cluster& cluster, ProcessGroupInfo group)
      : cluster(cluster), group(std::move(group)) {}

  void launch(const Launch& launch, Stream& stream) override {
    auto& queue = dynamic_cast<LazyStream&>(stream).queue;
    queue.emplace_back([this, &launch] { return cluster.join(group, launch), true; });
    queue.emplace_back([this] { return !cluster.is_waiting(group); });
  }
  // One thread runs all ranks, so collectives on the host are skipped.
  void send(int /*member*/, std::span<const std::byte> /*bytes*/) override {}
  void receive(int /*member*/, std::span<std::byte> /*bytes*/) override {}
  void abort() override {}

  Cluster& cluster;
  ProcessGroupInfo group;
};

struct LazyDevice : Device {
  explicit LazyDevice(Cluster& cluster) : cluster(cluster) { cluster.add(compute); }

  DeviceMemory allocate(int64_t bytes) override { return cpu->allocate(bytes); }
  void copy(const Launch& launch, Stream& stream) override {
    dynamic_cast<LazyStream&>(stream).queue.emplace_back([&launch] {
      return std::copy_n(launch.inputs[0].data, launch.inputs[0].bytes(), launch.outputs[0].data),
             true;
    });
  }
  void upload(std::span<const std::byte> from, std::byte* to) override {
    compute.queue.emplace_back([copy = std::vector(from.begin(), from.end()), to] {
      return std::ranges::copy(copy, to), true;
    });
  }
  void download(const std::byte* from, std::span<std::byte> to) override {
    synchronize();
    download_idle(from, to);
  }
  void download_idle(const std::byte* from, std::span<std::byte> to) override {
    cpu->download(from, to);
  }
  void synchronize() override { cluster.work_off(); }
  Stream& compute_stream() override { return compute; }
  std::unique_ptr<Stream> make_stream() override {
    auto stream = std::make_unique<LazyStream>();
    cluster.add(*stream);
    return stream;
  }
  std::unique_ptr<Event> make_event() override { return std::make_unique<LazyStream::Point>(); }
  void launch(const Launch& launch) override {
    compute.queue.emplace_back([this, &launch] { return cpu->launch(launch), true; });
  }

  Cluster& cluster;
  std::unique_ptr<Device> cpu = make_cpu_backend(1)->open(0);
  LazyStream compute;
};

struct LazyHardware : Backend, Transport {
  explicit LazyHardware(uint64_t seed) : cluster(std::make_unique<Cluster>(seed)) {}

  DeviceTraits traits() const override { return make_cpu_backend(1)->traits(); }
  int64_t workspace_bytes(const Launch& launch) const override {
    return make_cpu_backend(1)->workspace_bytes(launch);
  }
  std::unique_ptr<Device> open(int /*index*/) const override {
    return std::make_unique<LazyDevice>(*cluster);
  }
  std::string describe() const override { return "a simulation"; }
  void free_device() override {}
  std::unique_ptr<Communicator> connect(const ProcessGroupInfo& group) override {
    return std::make_unique<LazyCommunicator>(*cluster, group);
  }

  std::unique_ptr<Cluster> cluster;
};

// Also gives the awaited output fresh memory, where no earlier all-gather has left the same
// weights.
void remove_wait(Program& program, int index) {
  const Instruction& awaited =
      program.instructions[program.instructions[index].op.as<ops::Wait>().instruction];
  Buffer& buffer = program.buffers[awaited.outputs[0].buffer];
  if (buffer.region.is_arena()) buffer.offset_bytes = round_up(program.region_sizes()[kArena], 256);
  program.instructions[index] = {ops::Zero{}, {}, {program.temporary({}, DType::f32)}};
}

// `skipped` is the index of a wait of rank 0 that becomes a no-op.
Trajectory train_scrambled(const Workload& work, const Layout& layout, uint64_t seed,
                           int skipped = -1) {
  LazyHardware hardware(seed);
  std::deque<Worker> workers;
  for (int rank = 0; rank < layout.workers(); ++rank) {
    RankPlan plan = plan_rank(work, layout, rank);
    Program& program = plan.programs.at(ProgramKind::train);
    if (rank == 0 && skipped >= 0) remove_wait(program, skipped);
    load_random_weights(
        workers.emplace_back(work, layout,
                             WorkerEnvironment{rank, hardware, hardware, hardware, {}, {}}, plan),
        work);
  }
  Trajectory trajectory;
  for (int step = 1; step <= 2; ++step) {
    for (Worker& worker : workers) {
      const std::vector poison(worker.plan().region_sizes()[kArena], std::byte{0xff});
      worker.device().upload(poison, worker.memory(kArena));
      start_step(worker, work, step);
    }
    std::vector<GradientStats> gradients;
    gradients.reserve(workers.size());
    for (Worker& worker : workers) gradients.push_back(await_gradients(worker));
    for (Worker& worker : workers)
      apply_update(worker, *work.optimizer, gradients[worker.rank()], step, kOptimizer.lr);
    trajectory.norms.push_back(gradients[0].is_finite ? gradients[0].norm : -1);
  }
  if (skipped >= 0) return trajectory;
  for (Worker& worker : workers) worker.gather_weights();
  for (Worker& worker : workers) collect_state(worker, work, trajectory);
  return trajectory;
}

TEST(StreamOrder, AnyLegalOrderGivesTheSameBits) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const DrawnRun run = draw_run(seed);
    const Workload& work = run.work;
    const Layout& layout = run.layout;
    const Trajectory expected = train_steps(work, layout, *make_cpu_backend(1), 2);
    for (uint64_t order = 0; order < 3; ++order) {
      const Trajectory actual = train_scrambled(work, layout, order);
      EXPECT_EQ(actual.norms, expected.norms) << layout.describe();
      EXPECT_TRUE(actual.weights == expected.weights) << layout.describe();
    }
  }
}

TEST(StreamOrder, OffloadingGivesTheSameBitsInAnyLegalOrder) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    DrawnRun run = seed % 2 == 0 ? draw_run(seed) : draw_fine_tuning(seed / 2);
    const Trajectory expected = train_steps(run.work, run.layout, *make_cpu_backend(1), 2);
    for (const Offload offload : {Offload::optimizer, Offload::all}) {
      run.layout.offload = offload;
      const Trajectory actual = train_scrambled(run.work, run.layout, seed);
      EXPECT_EQ(actual.norms, expected.norms) << run.layout.describe();
      EXPECT_TRUE(actual.weights == expected.weights) << run.layout.describe();
      EXPECT_TRUE(actual.first_moment == expected.first_moment) << run.layout.describe();
    }
  }
}

TEST(StreamOrder, RemovingAWaitForDataFails) {
  const Workload work{.model = tiny_model(), .seq_len = 4, .batch = 6, .optimizer = adamw()};
  const Layout layout{
      .mesh = {.dp_shard = 2, .pipeline = 2}, .shard = Shard::all, .micro_batch = 2};
  const std::vector<double> expected = train_scrambled(work, layout, 0).norms;
  const std::vector<Instruction> all =
      plan_rank(work, layout, 0).programs.at(ProgramKind::train).instructions;
  int removed = 0;
  for (int i = 0; i + 1 < std::ssize(all); ++i) {
    if (!all[i].op.is<ops::Wait>()) continue;
    // Removes only waits whose data the very next instruction reads. Others only free memory.
    const std::vector<View>& awaited = all[all[i].op.as<ops::Wait>().instruction].outputs;
    if (awaited.empty() ||
        std::ranges::count(all[i + 1].inputs, awaited[0].buffer, &View::buffer) == 0)
      continue;
    uint64_t order = 0;
    while (order < 50 && train_scrambled(work, layout, order, i).norms == expected) ++order;
    EXPECT_LT(order, 50) << "no order missed the wait at " << i;
    ++removed;
  }
  EXPECT_GT(removed, 10);
}

}  // namespace
}  // namespace grappe::test
