// Downsamples a run's metrics.jsonl into at most 1,024 spans of consecutive steps.
#pragma once

#include <cmath>
#include <vector>

#include "base/json.h"

namespace grappe {

// Each refresh() reads only the lines that are new, or were rewritten after a rollback.
class History {
 public:
  struct Span {
    int64_t first_step = 0;
    int64_t last_step = 0;
    int64_t steps = 0;
    int64_t losses = 0;  // the number of finite losses
    double loss_sum = 0;
    double least_loss = NAN;
    double most_loss = NAN;
    double expert_load_max = NAN;
    double lr = NAN;  // of its last step
    double most_grad_norm = NAN;
    double trained_tokens = NAN;  // since the run began
    double seconds = 0;
    double tokens = 0;
    double time = 0;  // Unix seconds, at the end of its last step
    int64_t end = 0;  // the file offset after its last line
    std::string last_line{};

    void append(const Span& later);
    double loss() const { return losses > 0 ? loss_sum / static_cast<double>(losses) : NAN; }
  };

  explicit History(Path metrics) : path_(std::move(metrics)) {}

  void refresh();

  const std::vector<Span>& spans() const { return spans_; }
  // The sum of step_s over the steps after `step`.
  double seconds_after(int64_t step) const;
  // The last step of the first span that ends after that time, or of the last span.
  int64_t step_near(double time) const;
  // Returns one array for each figure. `tokens` and `seconds` count from the start of the run.
  Json columns() const;

 private:
  void add(std::string_view line, int64_t end);

  Path path_;
  std::vector<Span> spans_;
  int64_t width_ = 1;  // steps per span
};

}  // namespace grappe
