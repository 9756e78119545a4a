// Summarises a run's events.jsonl for display, in bounded memory.
#pragma once

#include <deque>
#include <map>

#include "base/json.h"
#include "io/file.h"

namespace grappe {

// Each refresh() reads only the lines that are new.
class EventDigest {
 public:
  explicit EventDigest(Path events, size_t max_evaluations = 1024)
      : path_(std::move(events)), max_evaluations_(max_evaluations) {}

  void refresh();

  const std::map<std::string, int64_t>& counts() const { return counts_; }
  // The newest event of a kind, or null.
  Json last(const std::string& kind) const;
  // The newest 200, oldest first. Each has time, kind, text, is_trouble, and a step if it is known.
  const std::deque<Json>& incidents() const { return incidents_; }
  // Their events by step, downsampled to the limit. Those that were rolled back are dropped.
  const std::map<int64_t, Json>& evaluations() const { return evaluations_; }
  Json last_evaluation() const {
    return evaluations_.empty() ? Json() : evaluations_.rbegin()->second;
  }
  int64_t steps_lost() const { return steps_lost_; }

 private:
  void add(const Json& event);

  Path path_;
  size_t max_evaluations_;
  int64_t read_offset_ = 0;
  std::map<std::string, int64_t> counts_;
  std::map<std::string, Json> last_;
  std::deque<Json> incidents_;
  std::map<int64_t, Json> evaluations_;
  int64_t steps_lost_ = 0;
};

}  // namespace grappe
