// A worker runs until it waits for bytes or for a key. Whoever brings those makes it runnable
// again.
#include "scale/simulated_workers.h"

#include <ucontext.h>

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "base/error.h"
#include "comm/host/host_communicator.h"
#include "comm/host/topology.h"

namespace grappe::test {
namespace {

class Fibers {
 public:
  // Returns once all have ended.
  void run(int count, const std::function<void(int)>& body) {
    constexpr size_t kStackBytes = 128 << 10;
    body_ = body;
    fibers_ = std::vector<Fiber>(count);
    for (int index = 0; index < count; ++index) {
      Fiber& fiber = fibers_[index];
      fiber.stack = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);  // NOLINT(*-c-arrays)
      ::getcontext(&fiber.context);
      fiber.context.uc_stack = {fiber.stack.get(), 0, kStackBytes};
      fiber.context.uc_link = &scheduler_;
      ::makecontext(&fiber.context, reinterpret_cast<void (*)()>(&Fibers::enter), 1, this);
      wake(index);
    }
    for (; !runnable_.empty() && !failure_; runnable_.pop_front()) {
      current_ = runnable_.front();
      fibers_[current_].is_waiting = false;
      ::swapcontext(&scheduler_, &fibers_[current_].context);
    }
    if (failure_) std::rethrow_exception(failure_);
    if (ended_ < count) fail("{} workers wait for ever", count - ended_);
  }

  void wait() {
    fibers_[current_].is_waiting = true;
    ::swapcontext(&fibers_[current_].context, &scheduler_);
  }

  void wake(int index) {
    if (std::exchange(fibers_[index].is_waiting, false)) runnable_.push_back(index);
  }

 private:
  struct Fiber {
    std::unique_ptr<std::byte[]> stack;  // NOLINT(*-c-arrays)
    ucontext_t context{};
    bool is_waiting = true;
  };

  static void enter(Fibers* fibers) {
    try {
      fibers->body_(fibers->current_);
    } catch (...) {
      fibers->failure_ = std::current_exception();
    }
    ++fibers->ended_;
  }

  std::function<void(int)> body_;
  std::vector<Fiber> fibers_;
  std::deque<int> runnable_;
  ucontext_t scheduler_{};
  int current_ = 0;
  int ended_ = 0;
  std::exception_ptr failure_;
};

struct World {
  Fibers fibers;
  std::unordered_map<std::string, std::string> in_flight;  // by group, sender and receiver
  std::unordered_map<std::string, std::string> keys;
  std::unordered_multimap<std::string, int> waiting;  // for those keys
};

class CountedConnection : public Connection {
 public:
  CountedConnection(World& world, Costs& costs, const std::string& group, int own, int peer)
      : world_(world),
        costs_(costs),
        peer_(peer),
        out_(world.in_flight[fmt::format("{} {} {}", group, own, peer)]),
        in_(world.in_flight[fmt::format("{} {} {}", group, peer, own)]) {
    ++costs.connections;
  }

  size_t transfer(Direction direction, std::span<std::byte> bytes) override {
    char* data = reinterpret_cast<char*>(bytes.data());
    if (direction == Direction::receive) {
      const size_t count = in_.copy(data, bytes.size());
      in_ = in_.substr(count);
      return count;
    }
    ++costs_.messages;
    out_.append(data, bytes.size());
    world_.fibers.wake(peer_);
    return bytes.size();
  }

  std::optional<pollfd> begin_wait(Direction /*direction*/) override {
    world_.fibers.wait();
    return std::nullopt;
  }

 private:
  World& world_;
  Costs& costs_;
  int peer_;
  std::string& out_;
  std::string& in_;
};

class CountedNetwork : public Transport, public Rendezvous {  // NOLINT(misc-multiple-inheritance)
 public:
  CountedNetwork(World& world, Costs& costs, int rank)
      : world_(world), costs_(costs), rank_(rank) {}

  std::unique_ptr<Communicator> connect(const ProcessGroupInfo& group) override {
    Connections connections;
    for (const int peer : peers_of(group))
      connections[peer] =
          std::make_unique<CountedConnection>(world_, costs_, group.key, rank_, group.ranks[peer]);
    return std::make_unique<HostCommunicator>(group, std::move(connections), kCollectiveDeadline);
  }
  std::string describe() const override { return "a simulation"; }
  void free_device() override {}

  void put(const std::string& key, const std::string& value) override {
    ++costs_.rendezvous_requests;
    world_.keys[key] = value;
    for (auto [each, end] = world_.waiting.equal_range(key); each != end; ++each)
      world_.fibers.wake(each->second);
  }

  std::string get(const std::string& key, int /*owner*/) override {
    ++costs_.rendezvous_requests;
    world_.waiting.emplace(key, rank_);
    while (!world_.keys.contains(key)) world_.fibers.wait();
    return world_.keys[key];
  }

 private:
  World& world_;
  Costs& costs_;
  int rank_;
};

void count_request(Costs& costs, const std::string& key, int64_t bytes) {
  ++costs.storage_requests;
  if (key.ends_with(".safetensors")) costs.shard_bytes += bytes;
}

class CountedObject : public Readable {
 public:
  CountedObject(Costs& costs, std::string key, std::shared_ptr<const std::string> bytes)
      : costs_(costs), key_(std::move(key)), bytes_(std::move(bytes)) {}

  std::string name() const override { return key_; }
  int64_t size() const override { return std::ssize(*bytes_); }
  void read_at(int64_t offset, std::span<std::byte> out) const override {
    count_request(costs_, key_, std::ssize(out));
    bytes_->copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
  }

 private:
  Costs& costs_;
  std::string key_;
  std::shared_ptr<const std::string> bytes_;
};

class CountedStorage : public Storage {
 public:
  CountedStorage(Objects& objects, Costs& costs) : objects_(objects), costs_(costs) {}

  std::string location(const std::string& key) const override { return key; }
  std::shared_ptr<const Readable> open(const std::string& key) const override {
    count_request(costs_, key, 0);
    return std::make_shared<CountedObject>(costs_, key, objects_.at(key));
  }
  void upload(const std::string& key, const WriteContents& write) override {
    std::string contents;
    write([&](std::span<const std::byte> bytes) {
      contents.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    });
    put(key, contents);
  }
  bool put_if_absent(const std::string& key, std::string_view contents) override {
    put(key, contents);
    return true;
  }
  void put(const std::string& key, std::string_view contents) override {
    count_request(costs_, key, std::ssize(contents));
    objects_[key] = std::make_shared<const std::string>(contents);
  }
  std::vector<std::string> list() const override { fail("a worker lists the checkpoints"); }
  void cancel_upload(const std::string& key) override { fail("{} is cancelled", key); }
  void remove(const std::string& folder) override { fail("{} is removed", folder); }
  void set_aside(const std::string& folder, const std::string& /*suffix*/) override {
    remove(folder);
  }

 private:
  Objects& objects_;
  Costs& costs_;
};

}  // namespace

std::vector<Costs> simulate_workers(int workers, Objects& objects,
                                    const std::function<void(const SimulatedWorker&)>& body) {
  World world;
  std::vector<Costs> costs(workers);
  world.fibers.run(workers, [&](int rank) {
    CountedNetwork network(world, costs[rank], rank);
    body({rank, network, network, std::make_shared<CountedStorage>(objects, costs[rank])});
  });
  return costs;
}

}  // namespace grappe::test
