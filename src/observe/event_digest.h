#pragma once

#include <deque>
#include <map>

#include "base/json.h"
#include "io/file.h"

namespace grappe {

// What is worth showing of a run's events, in bounded memory. Each look reads only what is new.
class EventDigest {
 public:
  explicit EventDigest(Path events) : path_(std::move(events)) {}

  void refresh();

  const std::map<std::string, int64_t>& counts() const { return counts_; }
  // The newest of a kind, or null.
  Json last(const std::string& kind) const;
  // The newest 200, oldest first: time, kind, text, is_trouble, and a step where they have one.
  const std::deque<Json>& incidents() const { return incidents_; }
  // By step; thinned to 1,024, and without those that were rolled back.
  const std::map<int64_t, double>& held_out_losses() const { return losses_; }
  int64_t steps_lost() const { return steps_lost_; }

 private:
  void add(const Json& event);

  Path path_;
  int64_t end_ = 0;
  std::map<std::string, int64_t> counts_;
  std::map<std::string, Json> last_;
  std::deque<Json> incidents_;
  std::map<int64_t, double> losses_;
  int64_t steps_lost_ = 0;
};

}  // namespace grappe
