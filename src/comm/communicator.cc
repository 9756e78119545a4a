#include "comm/communicator.h"

#include <numeric>

#include "backend/host_stream.h"

namespace grappe {

HostGroup::HostGroup(Transport& transport, const std::string& name, int rank, int workers)
    : rank_(rank), workers_(workers) {
  if (workers == 1) return;
  Membership everyone{name, std::vector<int>(workers), rank};
  std::iota(everyone.ranks.begin(), everyone.ranks.end(), 0);
  communicator_ = transport.connect(everyone);
}

void HostGroup::all_reduce(const Operand& values) {
  if (!communicator_) return;
  InlineStream now;
  communicator_->launch({ops::AllReduce{}, {}, {values}}, now);
}

void HostGroup::sum(std::span<int64_t> values) {
  all_reduce({std::as_writable_bytes(values).data(), DType::i64, 1, std::ssize(values)});
}

void HostGroup::sum(std::span<float> values) {
  all_reduce({std::as_writable_bytes(values).data(), DType::f32, 1, std::ssize(values)});
}

// Each rank's place holds zeros on all others, so a sum is a gather.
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

void Rendezvous::leave_together(int rank, int ranks) {
  if (rank > 0) {
    put(fmt::format("leaving-{}", rank), "");
  } else {
    for (int other = 1; other < ranks; ++other) get(fmt::format("leaving-{}", other));
    put("left", "");
  }
  get("left");
}

}  // namespace grappe
