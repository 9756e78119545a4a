// Moves the data for the NCCL double's kernels. Ranks may be threads or processes: they exchange
// files in a folder, and each holds a lock there for as long as it lives.
#pragma once

#include <nccl.h>

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "io/file.h"

namespace grappe::emulator {

struct NcclCall {
  enum class Kind { all_reduce, all_gather, reduce_scatter, broadcast, reduce, send, receive };
  Kind kind;
  const std::byte* from;
  std::byte* to;
  size_t count;
  ncclDataType_t type;
  int root = 0;  // or the peer, for a send or receive

  int64_t number = 0;  // among its communicator's collectives, or its transfers with that peer
  // How many collectives its host had launched before, on each of its other communicators.
  std::map<std::string, int64_t> launched_before{};
  bool has_posted = false;

  bool is_transfer() const { return kind == Kind::send || kind == Kind::receive; }
  size_t bytes() const { return count * (type == ncclInt64 ? 8 : type == ncclBfloat16 ? 2 : 4); }
};

// One rank's view of one communicator.
class NcclWorld {
 public:
  NcclWorld(Path folder, int rank, int size);

  std::string name() const { return folder_.filename(); }
  int rank() const { return rank_; }
  int size() const { return size_; }
  bool have_all_joined() const;
  ncclResult_t error() const { return error_; }
  const std::string& error_text() const { return error_text_; }

  // Returns whether the call's kernel has ended.
  bool progress(NcclCall& call);
  // Makes the kernels end at once, and send garbage to their peers as they do.
  void abort() { is_aborted_ = true; }

 private:
  Path own_file(const NcclCall& call) const;
  Path peer_file(const NcclCall& call, int rank) const;
  Path transfer_file(const NcclCall& call, NcclCall::Kind side) const;
  void post(NcclCall& call);
  bool has_arrived(const NcclCall& call, int rank);
  // Returns what that rank has sent, if its call matches this one.
  std::optional<std::string> take(const NcclCall& call, int rank);
  void deliver(const NcclCall& call, const std::vector<std::string>& sent) const;

  Path folder_;
  int rank_;
  int size_;
  File life_;
  std::deque<Path> posted_;
  bool is_aborted_ = false;
  ncclResult_t error_ = ncclSuccess;
  std::string error_text_;
};

}  // namespace grappe::emulator
