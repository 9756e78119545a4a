// Each rank posts a call as a file, and checks that its peers have posted matching calls.
#include "cuda/doubles/nccl_world.h"

#include <csignal>
#include <cstring>
#include <fstream>

#include "base/dtype.h"
#include "base/json.h"
#include "cuda/doubles/runtime.h"

namespace grappe::emulator {
namespace {

using Kind = NcclCall::Kind;

template <class T, class Add>
void add_elements(std::string& sum, const std::string& part, const Add& add) {
  for (size_t at = 0; at < sum.size(); at += sizeof(T)) {
    T a;
    T b;
    std::memcpy(&a, &sum[at], sizeof a);
    std::memcpy(&b, &part[at], sizeof b);
    a = add(a, b);
    std::memcpy(&sum[at], &a, sizeof a);
  }
}

std::string sum_of(const std::vector<std::string>& parts, ncclDataType_t type) {
  std::string sum = parts[0];
  for (const std::string& part : std::span(parts).subspan(1)) {
    if (type == ncclInt64) add_elements<uint64_t>(sum, part, std::plus());
    if (type == ncclFloat32) add_elements<float>(sum, part, std::plus());
    if (type != ncclBfloat16) continue;
    add_elements<uint16_t>(sum, part, [](uint16_t a, uint16_t b) {
      return float_to_bf16(bf16_to_float(a) + bf16_to_float(b));
    });
  }
  return sum;
}

// The parts of a call that all ranks must agree on.
Json signature_of(const NcclCall& call) {
  return {call.is_transfer() ? Kind::send : call.kind, call.count, call.type,
          call.is_transfer() ? 0 : call.root};
}

}  // namespace

NcclWorld::NcclWorld(Path folder, int rank, int size)
    : folder_(std::move(folder)),
      rank_(rank),
      size_(size),
      life_(folder_ / fmt::format("life{}", rank), File::Mode::replace) {
  life_.lock();
  std::ofstream(folder_ / fmt::format("joined{}", rank)).flush();
}

bool NcclWorld::have_all_joined() const {
  for (int rank = 0; rank < size_; ++rank) {
    if (!std::filesystem::exists(folder_ / fmt::format("joined{}", rank))) return false;
  }
  return true;
}

Path NcclWorld::own_file(const NcclCall& call) const {
  if (!call.is_transfer()) return folder_ / fmt::format("all-{}-{}", call.number, rank_);
  return transfer_file(call, call.kind);
}

Path NcclWorld::peer_file(const NcclCall& call, int rank) const {
  if (!call.is_transfer()) return folder_ / fmt::format("all-{}-{}", call.number, rank);
  return transfer_file(call, call.kind == Kind::send ? Kind::receive : Kind::send);
}

Path NcclWorld::transfer_file(const NcclCall& call, Kind side) const {
  const auto [sender, receiver] =
      call.kind == Kind::send ? std::pair(rank_, call.root) : std::pair(call.root, rank_);
  return folder_ / fmt::format("{}to{}-{}-{}", sender, receiver, call.number,
                               side == Kind::send ? "send" : "receive");
}

void NcclWorld::post(NcclCall& call) {
  const Path trigger =
      Path(runtime().settings.folder) / fmt::format("die{}", runtime().current_gpu);
  if (!call.is_transfer() && std::filesystem::remove(trigger)) (void)std::raise(SIGKILL);

  const bool sends =
      call.kind != Kind::receive && (call.kind != Kind::broadcast || call.root == rank_);
  std::string payload(!sends ? 0 : call.bytes() * (call.kind == Kind::reduce_scatter ? size_ : 1),
                      0);
  // An aborted rank sends zeros, which are the garbage that is hardest to notice.
  if (!is_aborted_ && sends) std::memcpy(payload.data(), call.from, payload.size());
  const Path draft = folder_ / fmt::format("draft{}", rank_);
  std::ofstream(draft, std::ios::binary)
      << to_text({signature_of(call), call.launched_before}) << '\n'
      << payload;
  std::filesystem::rename(draft, own_file(call));
  call.has_posted = true;
  if (call.is_transfer()) return;  // its one reader deletes it
  posted_.push_back(own_file(call));
  // Deletes the oldest file. All ranks have begun the call after it, so none still reads it.
  if (is_aborted_ || posted_.size() < 3) return;
  std::filesystem::remove(posted_.front());
  posted_.pop_front();
}

bool NcclWorld::has_arrived(const NcclCall& call, int rank) {
  if (std::filesystem::exists(peer_file(call, rank))) return true;
  if (runtime().settings.reports_lost_peers &&
      !File(folder_ / fmt::format("life{}", rank), File::Mode::read).is_locked_elsewhere() &&
      !std::filesystem::exists(peer_file(call, rank))) {
    error_ = ncclSystemError;
    error_text_ = "socketProgress: Connection reset by peer";
  }
  return false;
}

std::optional<std::string> NcclWorld::take(const NcclCall& call, int rank) {
  const std::string text = read_file(peer_file(call, rank), INT32_MAX);
  const size_t end = text.find('\n');
  const Json header = Json::parse(text.substr(0, end));
  std::string broken = header[0] == signature_of(call) ? "" : "the ranks' calls do not match";
  for (const auto& [name, count] : call.launched_before) {
    if (header[1].value(name, count) != count)
      broken = "the ranks launch on two communicators in different orders";
  }
  if (broken.empty()) return text.substr(end + 1);
  error_ = ncclInvalidUsage;
  error_text_ = broken;
  return std::nullopt;
}

void NcclWorld::deliver(const NcclCall& call, const std::vector<std::string>& sent) const {
  std::string result;
  switch (call.kind) {
    case Kind::send: return;
    case Kind::receive: result = sent[0]; break;
    case Kind::broadcast: result = sent[call.root]; break;
    case Kind::all_gather:
      for (const std::string& part : sent) result += part;
      break;
    case Kind::reduce:
      if (call.root != rank_) return;
      [[fallthrough]];
    case Kind::all_reduce: result = sum_of(sent, call.type); break;
    case Kind::reduce_scatter:
      result = sum_of(sent, call.type).substr(rank_ * call.bytes(), call.bytes());
  }
  std::memcpy(call.to, result.data(), result.size());
}

// After an error a kernel spins until its communicator is aborted. A send waits for its receive.
bool NcclWorld::progress(NcclCall& call) {
  if (!call.has_posted) post(call);
  if (is_aborted_) return true;
  std::vector<int> peers = {call.root};
  if (!call.is_transfer()) {
    peers.resize(size_);
    for (int rank = 0; rank < size_; ++rank) peers[rank] = rank;
  }
  if (error_ != ncclSuccess ||
      !std::ranges::all_of(peers, [&](int rank) { return has_arrived(call, rank); }))
    return false;
  std::vector<std::string> sent;
  for (const int rank : peers) {
    std::optional<std::string> part = take(call, rank);
    if (!part) return false;
    sent.push_back(std::move(*part));
  }
  deliver(call, sent);
  if (call.is_transfer()) std::filesystem::remove(peer_file(call, call.root));
  return true;
}

}  // namespace grappe::emulator
