// Runs each GPU thread as a fiber, and switches fibers at warp and block barriers.
#include "cuda/doubles/emulator.h"

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#include "cuda/doubles/runtime.h"

// The linker's symbols for the bounds of the section that holds shared memory.
extern "C" unsigned char __start_emulated_shared;  // NOLINT(readability-identifier-naming)
extern "C" unsigned char __stop_emulated_shared;   // NOLINT(readability-identifier-naming)

namespace grappe::emulator {
namespace {

constexpr size_t kLanes = 32;
constexpr size_t kMostThreads = 1024;
constexpr size_t kStackBytes = size_t{64} << 10;

enum class State { ready, at_warp_barrier, at_block_barrier, done };

// A fiber is reused across blocks: creating one costs more than running most kernels' threads.
struct Thread {
  boost::context::fiber fiber;
  boost::context::fiber scheduler;
  State state = State::done;
  std::vector<std::pair<void*, const void*>> copies;
};

// Kernels do not get their indices as arguments, so the emulated GPU has to be a global.
struct Machine {
  Order order = Order::forward;
  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed,cert-msc*): runs must repeat
  Indices indices{};
  const std::function<void()>* body = nullptr;
  std::array<Thread, kMostThreads> threads;
  std::array<LaneWords, kMostThreads> brought{};
  std::array<LaneWords, kMostThreads> exchanged{};
  std::vector<uint4> dynamic_shared;
  bool is_shutting_down = false;

  ~Machine() {
    is_shutting_down = true;
    for (Thread& thread : threads) {
      if (thread.fiber) thread.fiber = std::move(thread.fiber).resume();
    }
  }
};

Machine& machine() {
  static Machine the_machine;
  return the_machine;
}

void pause(State state) {
  Thread& self = machine().threads[machine().indices.thread.x];
  if (state == State::done && !self.copies.empty()) break_rule("a thread ends before its copies");
  self.state = state;
  self.scheduler = std::move(self.scheduler).resume();
}

void resume(unsigned index) {
  Machine& m = machine();
  Thread& thread = m.threads[index];
  if (!thread.fiber) {
    thread.fiber = {std::allocator_arg, boost::context::fixedsize_stack(kStackBytes),
                    [&m, &thread](boost::context::fiber&& scheduler) {
                      thread.scheduler = std::move(scheduler);
                      for (; !m.is_shutting_down; pause(State::done)) (*m.body)();
                      return std::move(thread.scheduler);
                    }};
  }
  m.indices.thread.x = index;
  thread.fiber = std::move(thread.fiber).resume();
}

std::vector<unsigned> turns(size_t count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (machine().order == Order::backward) std::ranges::reverse(order);
  if (machine().order == Order::shuffled) std::ranges::shuffle(order, machine().random);
  return order;
}

// Stricter than a GPU, whose barriers do not wait for threads that have exited.
State common_state(size_t first, size_t count) {
  const Thread* begin = machine().threads.data() + first;
  if (std::all_of(begin, begin + count,
                  [&](const Thread& thread) { return thread.state == begin->state; }))
    return begin->state;
  (void)std::fprintf(stderr, "divergent barrier in block %u\n", machine().indices.block.x);
  std::abort();
}

void run_warp(size_t first, const std::vector<unsigned>& lanes) {
  while (true) {
    for (const unsigned lane : lanes) resume(first + lane);
    if (common_state(first, kLanes) != State::at_warp_barrier) return;
    std::copy_n(&machine().brought[first], kLanes, &machine().exchanged[first]);
  }
}

// Also overwrites the sanitizer's red zones between the variables.
__attribute__((no_sanitize("address", "undefined"))) void poison_shared_memory() {
  for (volatile unsigned char* byte = &__start_emulated_shared; byte != &__stop_emulated_shared;
       ++byte)
    *byte = 0xff;
}

}  // namespace

void set_order(Order order) { machine().order = order; }

const Indices& indices() noexcept { return machine().indices; }

void synchronize_block() { pause(State::at_block_barrier); }

const LaneWords* exchange_in_warp(const LaneWords& own) {
  const size_t index = indices().thread.x;
  machine().brought[index] = own;
  pause(State::at_warp_barrier);
  return &machine().exchanged[index - index % kLanes];
}

std::byte* dynamic_shared_memory() {
  return reinterpret_cast<std::byte*>(machine().dynamic_shared.data());
}

void start_copy(void* to, const void* from) {
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % sizeof(uint4) != 0)
    break_rule("an asynchronous copy is not on 16 bytes");
  std::memset(to, 0xff, sizeof(uint4));
  machine().threads[indices().thread.x].copies.emplace_back(to, from);
}

void finish_copies() {
  auto& copies = machine().threads[indices().thread.x].copies;
  for (const auto& [to, from] : copies)
    *static_cast<uint4*>(to) = from != nullptr ? *static_cast<const uint4*>(from) : uint4{};
  copies.clear();
}

void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  Machine& m = machine();
  m.indices.block_size = block;
  m.dynamic_shared = std::vector<uint4>((config.dynamicSmemBytes + 15) / sizeof(uint4));
  m.body = &thread;
  const std::vector<unsigned> warps = turns(block.x / kLanes);
  const std::vector<unsigned> lanes = turns(kLanes);
  for (const unsigned index : turns(grid.x)) {
    m.indices.block.x = index;
    poison_shared_memory();
    std::ranges::fill(m.dynamic_shared, uint4{~0U, ~0U, ~0U, ~0U});
    do {
      for (const unsigned warp : warps) run_warp(warp * kLanes, lanes);
    } while (common_state(0, block.x) != State::done);
  }
}

}  // namespace grappe::emulator
