// Small blocking collectives over host memory among all workers: votes, telemetry and the like.
#pragma once

#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "comm/communicator.h"
#include "comm/tree.h"

namespace grappe {

template <class Record>
std::string pack(std::span<const Record> records) {
  static_assert(std::is_trivially_copyable_v<Record>);
  return {reinterpret_cast<const char*>(records.data()), records.size_bytes()};
}

template <class Record>
std::vector<Record> unpack(std::string_view bytes) {
  std::vector<Record> records(bytes.size() / sizeof(Record));
  std::ranges::copy(bytes, reinterpret_cast<char*>(records.data()));
  return records;
}

// They run on a tree, so they are gathered on each machine before they cross machines, and a worker
// has two connections on average.
class HostGroup {
 public:
  // `transport` must work on host memory. Each thread that communicates needs its own `name`. For
  // `first_ranks`, see tree_node().
  HostGroup(Transport& transport, const std::string& name, int rank, int workers,
            std::span<const int> first_ranks = {});

  int rank() const { return rank_; }
  int workers() const { return workers_; }

  void sum(std::span<int64_t> values);
  void sum(std::span<float> values);
  void max(std::span<int64_t> values);
  bool anyone(bool own);

  // Rank 0 gets every rank's text, in order. The others get none.
  std::vector<std::string> gather(const std::string& own);
  // Only rank 0's arguments count in these two.
  std::string broadcast(std::string text);
  std::string scatter(std::vector<std::string> texts);

  // Gathers one record from each rank, bit for bit.
  template <class Record>
  std::vector<Record> gather_records(const Record& own) {
    std::string all;
    for (const std::string& each : gather(pack(std::span(&own, 1)))) all += each;
    return unpack<Record>(all);
  }

  void abort();

 private:
  template <class Value, class Combine>
  void all_reduce(std::span<Value> values, const Combine& combine);
  void send_texts(int64_t peer, std::span<const std::string> texts);
  void receive_texts(int64_t peer, int64_t count, std::vector<std::string>& texts);

  int rank_;
  int workers_;
  TreeNode node_;
  std::unique_ptr<Communicator> communicator_;  // null if there is only one worker
};

}  // namespace grappe
