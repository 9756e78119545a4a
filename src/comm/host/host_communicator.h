// The collectives of one process group, over the connections of topology.h.
#pragma once

#include <poll.h>

#include <atomic>
#include <vector>

#include <mutex>
#include "comm/communicator.h"
#include "comm/host/connection.h"
#include "io/file.h"

namespace grappe {

// In a full mesh each member exchanges data directly with every other, and sums in rank order. In a
// circulant graph the partial sums halve in each round (Träff, 2024). Both move as many bytes as a
// ring does. Members launch collectives in the same order, so messages need no headers.
class HostCommunicator : public Communicator {
 public:
  // Takes a connection for each of peers_of(). A collective fails if no byte moves within
  // `deadline`.
  HostCommunicator(const ProcessGroupInfo& group, Connections connections,
                   std::chrono::milliseconds deadline);

  void launch(const Launch& launch, Stream& stream) override;
  void send(int member, std::span<const std::byte> bytes) override;
  void receive(int member, std::span<std::byte> bytes) override;
  void abort() override;

 private:
  // A flat array that is split among the members in whole units of `unit` elements.
  struct Partitioned {
    std::byte* data;
    DType type;
    int64_t units;
    int64_t unit;
  };
  struct Transfer {
    int peer;
    std::span<std::byte> remaining;
    Direction direction;
  };

  void run(const Launch& launch);
  void reduce_scatter(const Partitioned& whole, std::byte* own_sum);
  void all_gather(const std::byte* own, const Partitioned& whole);
  void reduce_scatter_in_rounds(const Partitioned& whole, std::byte* own_sum);
  void all_gather_in_rounds(const Partitioned& whole);
  void all_to_all(const Launch& launch);
  Range bytes_of(const Partitioned& whole, int member) const;
  void start(Direction direction, int peer, std::byte* data, int64_t bytes);
  void finish_transfers();
  void advance(Transfer& transfer);
  void await_any();
  int abort_descriptor();
  [[noreturn]] void throw_peer_error(const std::string& why);

  std::string name_;
  int index_;
  int size_;
  bool is_full_mesh_;
  Connections connections_;
  std::chrono::milliseconds deadline_;
  std::vector<std::byte> receive_buffer_;  // one chunk from each member
  std::vector<std::byte> partial_sums_;    // likewise, in a circulant graph
  std::vector<Transfer> transfers_;        // at most one each way with each peer
  std::vector<pollfd> watched_;
  std::atomic<bool> is_aborted_ = false;
  std::mutex abort_mutex_;
  std::optional<File> abort_signal_;  // made at the first wait
};

}  // namespace grappe
