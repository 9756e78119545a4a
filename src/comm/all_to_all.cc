// Rows for experts travel as one message for each expert, so that they arrive sorted.
#include "comm/all_to_all.h"

#include <utility>

#include "base/error.h"

namespace grappe {
namespace {

// These two count rows, and are for the direction that gathers, or that goes to the experts.
std::vector<Exchange> block_exchanges(int64_t all_rows, int member, int members) {
  const int64_t own_rows = split_evenly(all_rows, members, member).size();
  std::vector<Exchange> all;
  all.reserve(members);
  for (int peer = 0; peer < members; ++peer) {
    all.push_back({.peer = peer,
                   .sent = Range{peer, peer + 1}.scaled(own_rows),
                   .received = split_evenly(all_rows, members, peer)});
  }
  return all;
}

std::vector<Exchange> expert_exchanges(const ops::ExpertAllToAll& op, int member, int members,
                                       std::span<const int32_t> offsets) {
  const int64_t stride = std::ssize(offsets) / members;
  const int64_t experts = (stride - 1) / members;
  const auto rows_of = [&](int source, int owner, int64_t expert) {
    const int64_t at = source * stride + owner * experts + expert;
    return Range{offsets[at], offsets[at + 1]};
  };
  std::vector<Exchange> all;
  Range received;
  for (int64_t expert = 0; expert < experts; ++expert) {
    for (int peer = 0; peer < members; ++peer) {
      const Range sent = rows_of(member, peer, expert);
      received = Range{0, rows_of(peer, member, expert).size()}.shifted(received.end);
      // After a peer's failure, a collective may have left anything in them.
      if (sent != sent.intersect({0, op.source_rows}) ||
          received != received.intersect({0, op.expert_rows}))
        throw PeerError("the expert group has counts of tokens that cannot be right");
      all.push_back({.peer = peer, .sent = sent, .received = received});
    }
  }
  return all;
}

}  // namespace

std::vector<Exchange> exchanges_of(const Launch& launch, int member, int members,
                                   std::span<const int32_t> offsets) {
  const Operand& in = launch.inputs[0];
  const Op& op = launch.op;
  const bool has_blocks = op.is<ops::AllToAll>();
  const bool is_reversed =
      has_blocks ? !op.as<ops::AllToAll>().gathers : !op.as<ops::ExpertAllToAll>().to_experts;
  std::vector<Exchange> all =
      has_blocks ? block_exchanges(is_reversed ? in.rows : launch.outputs[0].rows, member, members)
                 : expert_exchanges(op.as<ops::ExpertAllToAll>(), member, members, offsets);
  for (Exchange& exchange : all) {
    if (is_reversed) std::swap(exchange.sent, exchange.received);
    exchange.sent = exchange.sent.scaled(in.columns * size_of(in.type));
    exchange.received = exchange.received.scaled(in.columns * size_of(in.type));
  }
  return all;
}

}  // namespace grappe
