// Each call is a signed HTTP request, whose answer must prove that the server knows the secret.
#include "cluster/snapshots/peer_client.h"

#include <algorithm>

#include <atomic>
#include "base/json.h"
#include "base/text.h"
#include "cluster/snapshots/signature.h"
#include "cluster/snapshots/snapshot_store.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr double kPingSeconds = 1;
// How long a server may hold a request while it waits for the snapshot or key that was asked for.
constexpr double kLongPollSeconds = 1;

class RemoteSnapshot : public Readable {
 public:
  RemoteSnapshot(PeerClient& peers, const SnapshotPartId& name, SnapshotHolders holders)
      : peers_(peers), name_(name), holders_(std::move(holders)) {}

  std::string name() const override { return "the copy " + to_word(name_); }
  int64_t size() const override { return holders_.bytes; }

  // Small tensors are adjacent and are read in order, so one read-ahead request serves many.
  void read_at(int64_t offset, std::span<std::byte> out) const override {
    constexpr int64_t kWindowBytes = 256 << 10;
    if (std::ssize(out) >= kWindowBytes) return fetch(offset, out);
    const std::scoped_lock lock(mutex_);
    const Range wanted{offset, offset + std::ssize(out)};
    if (window_range_.intersect(wanted) != wanted) {
      window_range_ = {};
      window_.resize(std::max(wanted.size(), std::min(kWindowBytes, size() - offset)));
      fetch(offset, window_);
      window_range_ = {offset, offset + std::ssize(window_)};
    }
    std::copy_n(window_.begin() + (offset - window_range_.begin), out.size(), out.begin());
  }

 private:
  void fetch(int64_t offset, std::span<std::byte> out) const {
    const size_t first = is_striped_ ? fetches_++ : fetches_.load();
    for (size_t i = 0;; ++i) {
      try {
        std::byte* next = out.data();
        return peers_.read_snapshot(
            holders_.addresses.at((first + i) % holders_.addresses.size()), name_,
            {offset, offset + std::ssize(out)}, [&](std::string_view bytes) {
              next = std::ranges::copy(std::as_bytes(std::span(bytes)), next).out;
            });
      } catch (const PeerError&) {
        if (i + 1 == holders_.addresses.size()) throw;
        fetches_ = first + i + 1;
        is_striped_ = false;  // each try of a lost holder would take a timeout
      }
    }
  }

  PeerClient& peers_;
  SnapshotPartId name_;
  SnapshotHolders holders_;
  mutable std::atomic<size_t> fetches_ = 0;
  mutable std::atomic<bool> is_striped_ = true;
  mutable std::mutex mutex_;
  mutable Range window_range_;
  mutable std::vector<std::byte> window_;
};

}  // namespace

class PeerClient::RemoteRendezvous : public Rendezvous {
 public:
  RemoteRendezvous(PeerClient& peers, std::string address, const RankAssignment& assignment)
      : peers_(peers), address_(std::move(address)), assignment_(assignment) {}

  void put(const std::string& key, const std::string& value) override {
    peers_.call(address_, {.url = fmt::format("/rendezvous?generation={}&key={}",
                                              assignment_.generation, key),
                           .body = value,
                           .silence_s = peers_.timeout_s_});
  }

  // Waits without a timeout, since it is the agents that detect a peer that never arrives.
  std::string get(const std::string& key, int owner) override {
    while (true) {
      if (auto value = peers_.look_up(address_, assignment_.generation, key,
                                      assignment_.machine_of(owner).address))
        return std::move(*value);
    }
  }

 private:
  PeerClient& peers_;
  std::string address_;
  const RankAssignment& assignment_;
};

std::optional<std::string> PeerClient::look_up(const std::string& address, int64_t generation,
                                               const std::string& key, const std::string& owner) {
  const int hops = address == owner ? 1 : 2;
  HttpResponse answer =
      call(address, {.url = fmt::format("/rendezvous?generation={}&key={}&owner={}", generation,
                                        key, escape_url_path(owner)),
                     .silence_s = timeout_s_ + hops * kLongPollSeconds});
  return answer.status == 200 ? std::optional(std::move(answer.body)) : std::nullopt;
}

int64_t PeerClient::write_shard(const std::string& address, const ShardOrder& order) {
  const HttpResponse answer = call(
      address,
      {.url = fmt::format("/shard?name={}&generation={}", to_word(order.name), order.generation),
       .body = order.id,
       .silence_s = std::chrono::duration<double>(kCollectiveDeadline).count()});
  return parse_integer(answer.body).value();
}

HttpResponse PeerClient::call(const std::string& address, HttpRequest call) {
  call.url = "http://" + address + call.url;
  const std::string nonce = random_hex(16);
  call.headers = {"Authorization: " + authorization_for(secret_, address),
                  fmt::format("{}: {}", kNonceHeader, nonce)};
  call.required_header = fmt::format("{}: {}", kProofHeader, proof_of(secret_, address, nonce));
  try {
    HttpResponse answer = http_.send(call);
    if (answer.status / 100 == 2) return answer;
    throw PeerError(
        fmt::format("the agent at {} answers {} {:.300}", address, answer.status, answer.body));
  } catch (const NetworkError& error) {
    throw PeerError(fmt::format("no answer from the agent at {} through the interface {}: {}",
                                address, interface_.describe(), error.what()));
  }
}

void PeerClient::ping(const std::string& address, const std::string& own_address) {
  call(address, {.url = "/ping",
                 .body = own_address,
                 .silence_s = (own_address.empty() ? 1 : 2) * kPingSeconds});
}

bool PeerClient::answers(const std::string& address) {
  try {
    return http_.send({.url = "http://" + address + "/", .silence_s = kPingSeconds}).status != 0;
  } catch (const NetworkError&) {
    return false;
  }
}

PeerClient::Holdings PeerClient::list_snapshots(const std::string& address) {
  const Json answer =
      Json::parse(call(address, {.url = "/snapshots", .silence_s = 2 * kPingSeconds}).body);
  Holdings holdings{{}, answer.at("is_saving")};
  for (const auto& [word, bytes] : answer.at("snapshots").items())
    holdings.snapshots.push_back({parse_snapshot_part_id(word).value(), bytes});
  return holdings;
}

void PeerClient::read_snapshot(const std::string& address, const SnapshotPartId& name, Range bytes,
                               const std::function<void(std::string_view)>& take,
                               const std::function<bool()>& is_cancelled) {
  int64_t left = bytes.size();
  call(address, {.url = fmt::format("/copy?name={}&offset={}&bytes={}", to_word(name), bytes.begin,
                                    bytes.size()),
                 .silence_s = timeout_s_ + kLongPollSeconds,
                 .on_body =
                     [&](long /*status*/, std::string_view piece) {
                       left -= std::ssize(piece);
                       if (left < 0) throw NetworkError("too long an answer");
                       take(piece);
                     },
                 .is_cancelled = is_cancelled});
  if (left != 0)
    throw PeerError(fmt::format("the agent at {} sent only a part of a copy", address));
}

void PeerClient::send_snapshot(const std::string& address, const HeldSnapshot& snapshot,
                               const std::string& source) {
  call(address,
       {.url = fmt::format("/copy?name={}&bytes={}", to_word(snapshot.name), snapshot.bytes),
        .body = source,
        .silence_s = std::chrono::duration<double>(kCollectiveDeadline).count()});
}

std::shared_ptr<const Readable> PeerClient::open_snapshot(const SnapshotPartId& name,
                                                          SnapshotHolders holders) {
  return std::make_shared<RemoteSnapshot>(*this, name, std::move(holders));
}

std::unique_ptr<Rendezvous> PeerClient::rendezvous(const std::string& address,
                                                   const RankAssignment& assignment) {
  return std::make_unique<RemoteRendezvous>(*this, address, assignment);
}

}  // namespace grappe
