// Drives all transfers of a collective from one thread, with non-blocking connections and poll().
#include "comm/host/host_communicator.h"

#include <sys/eventfd.h>

#include <array>
#include <cstring>
#include <system_error>

#include "backend/host_stream.h"
#include "base/error.h"
#include "comm/all_to_all.h"
#include "comm/host/topology.h"

namespace grappe {
namespace {

constexpr int64_t kReceiveBufferBytes = int64_t{1} << 20;  // for all members; it fits the cache

// The terms of a sum, one for each member. Those received are `stride` bytes apart, and this
// member's own is at `own`.
struct Terms {
  const std::byte* received;
  int64_t stride;
  const std::byte* own;
  int own_index;
  int count;
};

// Sums through a small buffer, since `out` may alias this member's own term.
template <class Stored, class Sum, class Widen, class Cast>
void add_terms(const Terms& terms, int64_t bytes, std::byte* out, Widen widen, Cast cast) {
  std::array<Sum, 512> sums{};
  const int64_t size = bytes / static_cast<int64_t>(sizeof(Stored));
  for (int64_t first = 0; first < size; first += std::ssize(sums)) {
    const int64_t count = std::min(size - first, std::ssize(sums));
    sums.fill(0);
    for (int member = 0; member < terms.count; ++member) {
      const std::byte* term =
          member == terms.own_index ? terms.own : terms.received + member * terms.stride;
      const Stored* values = reinterpret_cast<const Stored*>(term) + first;
      for (int64_t i = 0; i < count; ++i) sums[i] += widen(values[i]);
    }
    std::transform(sums.begin(), sums.begin() + count, reinterpret_cast<Stored*>(out) + first,
                   cast);
  }
}

void add_terms(DType type, const Terms& terms, int64_t bytes, std::byte* out) {
  const std::identity same;
  switch (type) {
    case DType::f32: return add_terms<float, float>(terms, bytes, out, same, same);
    case DType::i64: return add_terms<uint64_t, uint64_t>(terms, bytes, out, same, same);
    case DType::bf16:
      return add_terms<uint16_t, float>(
          terms, bytes, out, [](uint16_t bits) { return bf16_to_float(bits); },
          [](float sum) { return float_to_bf16(sum); });
    default: fail("cannot sum {} across ranks", name_of(type));
  }
}

std::span<float> floats_at(std::byte* data, int64_t bytes) {
  return {reinterpret_cast<float*>(data), bytes / sizeof(float)};
}

}  // namespace

HostCommunicator::HostCommunicator(const ProcessGroupInfo& group, Connections connections,
                                   std::chrono::milliseconds deadline)
    : name_(group.key),
      index_(group.index),
      size_(static_cast<int>(group.ranks.size())),
      is_full_mesh_(is_full_mesh(group)),
      connections_(std::move(connections)),
      deadline_(deadline) {}

void HostCommunicator::launch(const Launch& launch, Stream& stream) {
  dynamic_cast<HostStream&>(stream).submit([this, &launch] { run(launch); });
}

void HostCommunicator::send(int member, std::span<const std::byte> bytes) {
  start(Direction::send, member, const_cast<std::byte*>(bytes.data()), std::ssize(bytes));
  finish_transfers();
}

void HostCommunicator::receive(int member, std::span<std::byte> bytes) {
  start(Direction::receive, member, bytes.data(), std::ssize(bytes));
  finish_transfers();
}

void HostCommunicator::abort() {
  const std::scoped_lock lock(abort_mutex_);
  is_aborted_ = true;
  if (abort_signal_) ::eventfd_write(abort_signal_->descriptor(), 1);
}

int HostCommunicator::abort_descriptor() {
  const std::scoped_lock lock(abort_mutex_);
  if (!abort_signal_) abort_signal_.emplace("eventfd", ::eventfd(is_aborted_ ? 1 : 0, EFD_CLOEXEC));
  if (abort_signal_->descriptor() < 0) fail("cannot make an event descriptor. Raise `ulimit -n`");
  return abort_signal_->descriptor();
}

void HostCommunicator::run(const Launch& launch) {
  const auto by_rows = [](const Operand& x) {
    return Partitioned{.data = x.data, .type = x.type, .units = x.rows, .unit = x.columns};
  };
  const Op& op = launch.op;
  if (op.is<ops::AllGather>()) {
    all_gather(launch.inputs[0].data, by_rows(launch.outputs[0]));
  } else if (op.is<ops::ReduceScatter>()) {
    reduce_scatter(by_rows(launch.inputs[0]), launch.outputs[0].data);
  } else if (op.is<ops::AllReduce>()) {
    const Operand& x = launch.outputs[0];
    const Partitioned whole{.data = x.data, .type = x.type, .units = x.size(), .unit = 1};
    std::byte* own = x.data + bytes_of(whole, index_).begin;
    reduce_scatter(whole, own);
    all_gather(own, whole);
  } else if (op.is<ops::AllToAll, ops::ExpertAllToAll>()) {
    all_to_all(launch);
  } else if (op.is<ops::Send>()) {
    start(Direction::send, 1, launch.inputs[0].data, launch.inputs[0].bytes());
  } else if (op.is<ops::Receive>()) {
    start(Direction::receive, 0, launch.outputs[0].data, launch.outputs[0].bytes());
  } else {
    fail("{} is not a collective", op.name());
  }
  finish_transfers();
}

// A connection carries one message each way at a time, so they go in rounds of one for each peer.
void HostCommunicator::all_to_all(const Launch& launch) {
  std::span<const int32_t> offsets;
  if (launch.inputs.size() > 1)
    offsets = {launch.inputs[1].as<int32_t>(), static_cast<size_t>(launch.inputs[1].size())};
  for (const auto& [peer, sent, received] : exchanges_of(launch, index_, size_, offsets)) {
    std::byte* from = launch.inputs[0].data + sent.begin;
    std::byte* to = launch.outputs[0].data + received.begin;
    if (peer == index_) {
      std::copy_n(from, sent.size(), to);
    } else {
      start(Direction::receive, peer, to, received.size());
      start(Direction::send, peer, from, sent.size());
    }
    if (peer + 1 == size_) finish_transfers();
  }
}

Range HostCommunicator::bytes_of(const Partitioned& whole, int member) const {
  return split_evenly(whole.units, size_, member).scaled(whole.unit * size_of(whole.type));
}

void HostCommunicator::reduce_scatter(const Partitioned& whole, std::byte* own_sum) {
  if (!is_full_mesh_) return reduce_scatter_in_rounds(whole, own_sum);
  receive_buffer_.resize(kReceiveBufferBytes);
  const int64_t chunk = kReceiveBufferBytes / size_ / 64 * 64;
  for (int64_t done = 0; done < bytes_of(whole, 0).size(); done += chunk) {
    const auto chunk_of = [&](int member) {
      const Range part = bytes_of(whole, member);
      return part.intersect({part.begin + done, part.begin + done + chunk});
    };
    const Range own = chunk_of(index_);
    for (int step = 1; step < size_; ++step) {
      const int peer = (index_ + step) % size_;
      start(Direction::receive, peer, receive_buffer_.data() + peer * chunk, own.size());
      const Range theirs = chunk_of(peer);
      if (!theirs.empty()) start(Direction::send, peer, whole.data + theirs.begin, theirs.size());
    }
    finish_transfers();
    if (own.empty()) continue;
    const Terms terms{.received = receive_buffer_.data(),
                      .stride = chunk,
                      .own = whole.data + own.begin,
                      .own_index = index_,
                      .count = size_};
    add_terms(whole.type, terms, own.size(), own_sum + done);
  }
}

void HostCommunicator::all_gather(const std::byte* own, const Partitioned& whole) {
  const Range own_range = bytes_of(whole, index_);
  std::byte* own_slice = whole.data + own_range.begin;
  if (own != own_slice) std::copy_n(own, own_range.size(), own_slice);
  if (!is_full_mesh_) return all_gather_in_rounds(whole);
  for (int step = 1; step < size_; ++step) {
    const int peer = (index_ + step) % size_;
    start(Direction::receive, peer, whole.data + bytes_of(whole, peer).begin,
          bytes_of(whole, peer).size());
    start(Direction::send, peer, own_slice, own_range.size());
  }
  finish_transfers();
}

// Block i of the partial sums is for the member that is i places further on. In each round the
// upper half of the blocks moves on to where it is the lower half.
void HostCommunicator::reduce_scatter_in_rounds(const Partitioned& whole, std::byte* own_sum) {
  const DType sum_type = whole.type == DType::bf16 ? DType::f32 : whole.type;
  const int64_t widening = size_of(sum_type) / size_of(whole.type);
  const int64_t chunk = round_up(4 * kReceiveBufferBytes / size_, 64);
  const std::vector<int> distances = circulant_distances(size_);
  for (int64_t done = 0; done < bytes_of(whole, 0).size(); done += chunk) {
    // Only the first members have a part if there are few units, so this counts by formula.
    const auto left_of = [&](int member) {
      return std::clamp<int64_t>(bytes_of(whole, member).size() - done, 0, chunk);
    };
    const int64_t longer_parts = whole.units % size_;
    const auto before = [&](int64_t member) {
      const int64_t longer = std::min(member, longer_parts);
      return longer * left_of(0) + (member - longer) * left_of(size_ - 1);
    };
    const auto offset_of = [&](int block) {
      const int member = index_ + block;
      return widening * (member / size_ * before(size_) + before(member % size_) - before(index_));
    };

    partial_sums_.resize(offset_of(size_));
    for (int member = 0; member < size_ && left_of(member) > 0; ++member) {
      const std::byte* from = whole.data + bytes_of(whole, member).begin + done;
      std::byte* to = partial_sums_.data() + offset_of((member + size_ - index_) % size_);
      if (widening == 1) {
        std::copy_n(from, left_of(member), to);
      } else {
        cast_to_f32(whole.type, from, floats_at(to, left_of(member) * widening));
      }
    }

    for (size_t round = 1; round < distances.size(); ++round) {
      const int kept = distances[round];
      const Range sent{offset_of(kept), offset_of(distances[round - 1])};
      receive_buffer_.resize(offset_of(distances[round - 1] - kept));
      start(Direction::send, (index_ + kept) % size_, partial_sums_.data() + sent.begin,
            sent.size());
      start(Direction::receive, (index_ + size_ - kept) % size_, receive_buffer_.data(),
            std::ssize(receive_buffer_));
      finish_transfers();
      const Terms terms{.received = receive_buffer_.data(),
                        .stride = 0,
                        .own = partial_sums_.data(),
                        .own_index = 0,
                        .count = 2};
      add_terms(sum_type, terms, std::ssize(receive_buffer_), partial_sums_.data());
    }

    if (widening == 1) {
      std::copy_n(partial_sums_.data(), offset_of(1), own_sum + done);
    } else {
      cast_from_f32(whole.type, floats_at(partial_sums_.data(), offset_of(1)), own_sum + done);
    }
  }
}

// The same rounds backwards, in place. A run of members may wrap around the array's end.
void HostCommunicator::all_gather_in_rounds(const Partitioned& whole) {
  const std::vector<int> distances = circulant_distances(size_);
  for (size_t round = distances.size() - 1; round > 0; --round) {
    const int held = distances[round];
    const Range sent = Range{0, distances[round - 1] - held}.shifted(index_);
    const int from = (index_ + held) % size_;
    for (const int wrap : {0, size_}) {
      const auto transfer = [&](Direction direction, int peer, Range members) {
        members = members.shifted(-wrap).intersect({0, size_});
        if (members.empty()) return;
        const int64_t begin = bytes_of(whole, static_cast<int>(members.begin)).begin;
        const int64_t end = bytes_of(whole, static_cast<int>(members.end) - 1).end;
        start(direction, peer, whole.data + begin, end - begin);
      };
      transfer(Direction::send, (index_ + size_ - held) % size_, sent);
      transfer(Direction::receive, from, sent.shifted(from - index_));
      finish_transfers();
    }
  }
}

void HostCommunicator::start(Direction direction, int peer, std::byte* data, int64_t bytes) {
  if (bytes > 0) {
    transfers_.push_back(
        {.peer = peer, .remaining = {data, static_cast<size_t>(bytes)}, .direction = direction});
  }
}

void HostCommunicator::finish_transfers() {
  while (true) {
    if (is_aborted_) throw_peer_error("was aborted");
    for (Transfer& transfer : transfers_) advance(transfer);
    std::erase_if(transfers_, [](const Transfer& transfer) { return transfer.remaining.empty(); });
    if (transfers_.empty()) return;
    await_any();
  }
}

void HostCommunicator::advance(Transfer& transfer) {
  Connection& connection = *connections_.at(transfer.peer);
  try {
    transfer.remaining =
        transfer.remaining.subspan(connection.transfer(transfer.direction, transfer.remaining));
  } catch (const std::system_error& error) {
    throw_peer_error(fmt::format("lost its member {}: {}", transfer.peer, error.code().message()));
  }
}

void HostCommunicator::await_any() {
  watched_.clear();
  for (const Transfer& transfer : transfers_) {
    const std::optional<pollfd> wait =
        connections_.at(transfer.peer)->begin_wait(transfer.direction);
    if (!wait) return;
    watched_.push_back(*wait);
  }
  watched_.push_back({abort_descriptor(), POLLIN, 0});
  if (::poll(watched_.data(), watched_.size(), static_cast<int>(deadline_.count())) == 0)
    throw_peer_error(fmt::format("has waited too long for its member {}", transfers_.front().peer));
  for (size_t i = 0; i < transfers_.size(); ++i) {
    if (watched_[i].revents != 0) connections_.at(transfers_[i].peer)->end_wait();
  }
}

// The streams of bytes are out of step now, so all later collectives must fail too.
void HostCommunicator::throw_peer_error(const std::string& why) {
  abort();
  throw PeerError(fmt::format("the group {} {}", name_, why));
}

}  // namespace grappe
