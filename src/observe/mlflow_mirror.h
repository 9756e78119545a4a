// Keeps an MLflow run equal to a run's metrics file. MLflow cannot forget a value, so a run that
// has steps which were rolled back is replaced by a new one.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "observe/event_digest.h"
#include "observe/mlflow_client.h"

namespace grappe {

struct TrackedRun {
  std::string id;  // of the run directory
  std::string name;
  Path metrics;
  Path events;
  Json settings;  // flat
};

// All that it knows is also in the MLflow run's tags, so after any error a new one goes on.
class MlflowMirror {
 public:
  // Finds the MLflow run, or makes it.
  MlflowMirror(const std::string& url, TrackedRun run);

  // Sends some of the steps that ended before that time. Returns false if there were none.
  bool send(double before_time);
  void set_status(const std::string& status);
  std::string page() const;

 private:
  // The last lines that were sent, or that may have been.
  struct Cursor {
    int64_t begin = 0;  // offsets in the metrics file
    int64_t end = 0;
    int64_t last_begin = 0;
    std::string last_hash{};
  };

  void adopt(const Json& run);
  void create();
  void replace();
  void send_settings(const Json& known, const Json& known_tags);
  bool is_cursor_valid() const;
  void add_evaluations(Json& metrics);
  void log(const char* kind, const Json& items, size_t most);

  std::string url_;
  MlflowClient client_;
  TrackedRun run_;
  EventDigest events_;
  std::string experiment_;
  std::string mlflow_id_;
  Cursor cursor_;
  int64_t next_offset_ = 0;
  int64_t sent_step_ = 0;
  std::set<int64_t> sent_evaluations_;
};

}  // namespace grappe
