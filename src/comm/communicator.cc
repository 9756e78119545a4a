// Builds the host collectives on all-reduce, and the exit barrier on the rendezvous store.
#include "comm/communicator.h"

#include <fmt/format.h>

#include <numeric>

#include "backend/host_stream.h"

namespace grappe {

HostGroup::HostGroup(Transport& transport, const std::string& name, int rank, int workers)
    : rank_(rank), workers_(workers) {
  if (workers == 1) return;
  ProcessGroupInfo everyone{.key = name, .ranks = std::vector<int>(workers), .index = rank};
  std::iota(everyone.ranks.begin(), everyone.ranks.end(), 0);
  communicator_ = transport.connect(everyone);
}

void HostGroup::all_reduce(const Operand& values) {
  if (!communicator_) return;
  InlineStream stream;
  communicator_->launch({.op = ops::AllReduce{}, .outputs = {values}}, stream);
}

void HostGroup::sum(std::span<int64_t> values) {
  all_reduce({.data = std::as_writable_bytes(values).data(),
              .type = DType::i64,
              .rows = 1,
              .columns = std::ssize(values)});
}

void HostGroup::sum(std::span<float> values) {
  all_reduce({.data = std::as_writable_bytes(values).data(),
              .type = DType::f32,
              .rows = 1,
              .columns = std::ssize(values)});
}

// Each rank fills its own slice and leaves the rest zero, so an all-reduce acts as an all-gather.
std::vector<std::string> HostGroup::gather(const std::string& own) {
  std::vector<int64_t> sizes(workers_);
  sizes[rank_] = std::ssize(own);
  sum(sizes);
  const int64_t total = std::reduce(sizes.begin(), sizes.end());
  std::vector<int64_t> words(ceil_div(total, sizeof(int64_t)));
  char* text = reinterpret_cast<char*>(words.data());
  std::ranges::copy(own, text + std::reduce(sizes.begin(), sizes.begin() + rank_));
  if (total > 0) sum(words);
  std::vector<std::string> all;
  for (const int64_t size : sizes) {
    all.emplace_back(text, text + size);
    text += size;
  }
  return all;
}

void HostGroup::abort() {
  if (communicator_) communicator_->abort();
}

void Rendezvous::exit_barrier(int rank, int ranks) {
  if (rank > 0) {
    put(fmt::format("leaving-{}", rank), "");
  } else {
    for (int other = 1; other < ranks; ++other) get(fmt::format("leaving-{}", other));
    put("left", "");
  }
  get("left");
}

}  // namespace grappe
