// Runs each GPU thread as a fiber, and switches fibers at warp and block barriers.
#include "cuda/doubles/emulator.h"

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

// The linker's symbols for the bounds of the section that holds shared memory.
extern "C" unsigned char __start_emulated_shared;  // NOLINT(readability-identifier-naming)
extern "C" unsigned char __stop_emulated_shared;   // NOLINT(readability-identifier-naming)

namespace grappe::emulator {
namespace {

constexpr size_t kLanes = 32;
constexpr size_t kMostThreads = 256;
constexpr size_t kStackBytes = size_t{64} << 10;

enum class State { ready, at_warp_barrier, at_block_barrier, done };

// A fiber is reused across blocks: creating one costs more than running most kernels' threads.
struct Thread {
  boost::context::fiber fiber;
  boost::context::fiber scheduler;
  State state = State::done;
};

// Kernels do not get their indices as arguments, so the emulated GPU has to be a global.
struct Machine {
  Order order = Order::forward;
  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed,cert-msc*): runs must repeat
  Indices indices{};
  const std::function<void()>* body = nullptr;
  std::array<Thread, kMostThreads> threads;
  std::array<uint64_t, kMostThreads> brought{};
  std::array<uint64_t, kMostThreads> exchanged{};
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

const Indices& indices() { return machine().indices; }

void synchronize_block() { pause(State::at_block_barrier); }

const uint64_t* exchange_in_warp(uint64_t own) {
  const size_t index = indices().thread.x;
  machine().brought[index] = own;
  pause(State::at_warp_barrier);
  return &machine().exchanged[index - index % kLanes];
}

void run_grid(dim3 grid, dim3 block, const std::function<void()>& thread) {
  Machine& m = machine();
  m.body = &thread;
  const std::vector<unsigned> warps = turns(block.x / kLanes);
  const std::vector<unsigned> lanes = turns(kLanes);
  for (const unsigned index : turns(grid.x)) {
    m.indices.block.x = index;
    poison_shared_memory();
    do {
      for (const unsigned warp : warps) run_warp(warp * kLanes, lanes);
    } while (common_state(0, block.x) != State::done);
  }
}

}  // namespace grappe::emulator
