#include "comm/communicator.h"

#include <numeric>

#include "backend/host_stream.h"

namespace grappe {

HostGroup::HostGroup(Transport& transport, const std::string& name, int rank, int workers) {
  if (workers == 1) return;
  Membership everyone{name, std::vector<int>(workers), rank};
  std::iota(everyone.ranks.begin(), everyone.ranks.end(), 0);
  communicator_ = transport.connect(everyone);
}

void HostGroup::all_reduce(const Operand& values) {
  if (!communicator_) return;
  InlineStream now;
  communicator_->launch({OpKind::all_reduce, {}, {values}}, now);
}

void HostGroup::sum(std::span<int64_t> values) {
  all_reduce({std::as_writable_bytes(values).data(), DType::i64, 1, std::ssize(values)});
}

void HostGroup::sum(std::span<float> values) {
  all_reduce({std::as_writable_bytes(values).data(), DType::f32, 1, std::ssize(values)});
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
