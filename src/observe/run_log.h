#pragma once

#include <cmath>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "base/json.h"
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

// metrics.jsonl and events.jsonl. Each line is one write, so threads and processes can share them.
class RunLog {
 public:
  RunLog(const Path& metrics, const Path& events)
      : metrics_(metrics, File::Mode::append), events_(events, File::Mode::append) {}

  // These read from the end, so their time does not grow with the run.
  // Drops torn last lines. Nobody else may be writing.
  void mend();
  void roll_back(int64_t last_step);
  // Whether the last of this kind is a recent one, and of this step or a later.
  bool has_event(std::string_view kind, int64_t step) const;

  // Steps and evaluations that are added from now on also go there.
  void open_tensorboard(const Path& folder, int64_t first_step) {
    tensorboard_.emplace(folder, first_step);
  }

  void add_step(const StepMetrics& metrics);
  void add_evaluation(int64_t step, const Evaluation& evaluation);
  void add_event(std::string_view kind, const Json& details);
  // Never throws: a full disk must not hide how the run ended.
  void add_last_event(std::string_view kind, const Json& details);
  // Before a checkpoint commits: its steps must not be missing after a power cut.
  void sync_metrics() const { metrics_.sync(); }

 private:
  File metrics_;
  File events_;
  std::optional<TensorBoardFile> tensorboard_;
};

// The last whole line of a metrics file; null where there is none.
Json last_metrics(const Path& metrics);
// The last lines, up to `count` and in order.
std::vector<Json> last_steps(const Path& metrics, size_t count);

}  // namespace grappe
