// Writes a run's metrics.jsonl, events.jsonl and TensorBoard events, and reads the latest metrics.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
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
  double watts = NAN;  // known only if all devices measure power
  bool is_skipped = false;
  double mfu = NAN;  // known only if the devices' peak FLOP/s is
  double epoch = 0;
  double reward_margin = NAN;  // these two are only for preference pairs
  double reward_accuracy = NAN;
  double balance_loss = NAN;  // these two are only for models with experts
  double expert_load_max = NAN;
};

// The sums over some held-out samples.
struct Score {
  double loss_sum = 0;  // NaN where the model's output is not finite
  int64_t tokens = 0;   // target tokens only
  // These three are only for preference pairs.
  int64_t pairs = 0;
  int64_t pairs_won = 0;
  double reward_margin_sum = 0;

  double loss() const {
    return loss_sum / static_cast<double>(std::max<int64_t>(pairs > 0 ? pairs : tokens, 1));
  }
  // By their names in JSON: the loss, and then the perplexity or the rewards.
  std::vector<std::pair<std::string, double>> figures() const;
  void add(const Score& other);
};

struct Evaluation : Score {
  int64_t samples = 0;
  std::map<std::string, Score> sets{};  // the evaluation sets that have a name
};

// The result has "sets" only if there are named sets.
Json to_json(const Evaluation& evaluation);

std::string event_line(std::string_view kind, const Json& details);

// Each line is a single write, so threads and processes can share the files. Adding a line never
// fails: see LineFile.
class RunLog {
 public:
  // `check` throws whenever the files must not be written.
  RunLog(
      const Path& metrics, const Path& events, const std::function<void()>& check = [] {})
      : metrics_(std::make_unique<LineFile>(metrics, LineFile::Writers::one, check)),
        events_(std::make_unique<LineFile>(events, LineFile::Writers::several, check)) {}

  // The next three read from the end of a file, so their cost does not grow with the run.
  // repair() drops incomplete last lines. No other process may be writing.
  void repair();
  void roll_back(int64_t last_step);
  // Whether the last 100 events include this kind, and the newest such is of `step` or later.
  bool has_event(std::string_view kind, int64_t step) const;

  // Steps and evaluations that are added after this call also go to TensorBoard.
  void open_tensorboard(const Path& folder, int64_t first_step, const Json& settings) {
    tensorboard_.emplace(folder, first_step).add_hparams(first_step, settings);
  }

  void add_step(const StepMetrics& metrics);
  void add_step_line(std::string_view line) { metrics_->add(line); }
  void add_evaluation(int64_t step, const Evaluation& evaluation);
  void add_event(std::string_view kind, const Json& details);

  // Call before a checkpoint commits, so that the metrics of its steps survive a power cut. Throws
  // on failure.
  void sync_metrics() { metrics_->sync(); }
  // Returns whether all lines are written.
  bool flush();
  int64_t waiting_steps() const { return metrics_->waiting_lines(); }
  // The error that keeps lines from being written, or "".
  std::string problem() const;

 private:
  std::unique_ptr<LineFile> metrics_;
  std::unique_ptr<LineFile> events_;
  std::optional<TensorBoardFile> tensorboard_;
};

// The last complete line of a metrics file, or null if there is none. This and last_steps() skip
// lines whose fields have the wrong types.
Json last_metrics(const Path& metrics);
// The last lines, up to `count` and in order.
std::vector<Json> last_steps(const Path& metrics, size_t count);

}  // namespace grappe
