#pragma once

#include <cmath>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "io/file.h"
#include "observe/line_file.h"
#include "observe/tensorboard.h"

namespace grappe {

struct StepMetrics {
  int64_t step = 0;
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  int64_t tokens = 0;  // since the run began
  double step_s = 0;
  double tokens_per_s = 0;
  int workers = 1;
  double time = 0;     // Unix seconds, at its end
  double watts = NAN;  // where all devices measure it
  bool is_skipped = false;
  double mfu = NAN;  // where the peak is known
  double epoch = 0;
};

struct Evaluation {
  struct Set {
    std::string name;
    double loss = 0;
    int64_t tokens = 0;
  };

  double loss = 0;  // NaN where the model's output is not finite
  int64_t samples = 0;
  int64_t tokens = 0;       // that are targets
  std::vector<Set> sets{};  // those that have a name
};

// With "sets" where there are any.
Json to_json(const Evaluation& evaluation);

std::string event_line(std::string_view kind, const Json& details);

// metrics.jsonl and events.jsonl. Each line is one write, so threads and processes can share them.
// Adding never fails: see LineFile.
class RunLog {
 public:
  // `check` throws where they may not be written now.
  RunLog(
      const Path& metrics, const Path& events, const std::function<void()>& check = [] {})
      : metrics_(std::make_unique<LineFile>(metrics, LineFile::Writers::one, check)),
        events_(std::make_unique<LineFile>(events, LineFile::Writers::several, check)) {}

  // These read from the end, so their time does not grow with the run.
  // Drops torn last lines. Nobody else may be writing.
  void repair();
  void roll_back(int64_t last_step);
  // Whether the last of this kind is a recent one, and of this step or a later.
  bool has_event(std::string_view kind, int64_t step) const;

  // Steps and evaluations that are added from now on also go there.
  void open_tensorboard(const Path& folder, int64_t first_step) {
    tensorboard_.emplace(folder, first_step);
  }

  void add_step(const StepMetrics& metrics);
  void add_step_line(std::string_view line) { metrics_->add(line); }
  void add_evaluation(int64_t step, const Evaluation& evaluation);
  void add_event(std::string_view kind, const Json& details);

  // Before a checkpoint commits: its steps must not be missing after a power cut. Throws.
  void sync_metrics() { metrics_->sync(); }
  // Returns whether no line waits.
  bool flush();
  int64_t waiting_steps() const { return metrics_->waiting_lines(); }
  // Why lines wait; empty if none does.
  std::string problem() const;

 private:
  std::unique_ptr<LineFile> metrics_;
  std::unique_ptr<LineFile> events_;
  std::optional<TensorBoardFile> tensorboard_;
};

// The last whole line of a metrics file; null where there is none. Both pass over lines whose
// fields have the wrong types.
Json last_metrics(const Path& metrics);
// The last lines, up to `count` and in order.
std::vector<Json> last_steps(const Path& metrics, size_t count);

}  // namespace grappe
