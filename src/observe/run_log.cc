// Searches the logs backwards from their end, and rolls them back by truncation.
#include "observe/run_log.h"

#include <array>
#include <functional>

#include "io/system.h"

namespace grappe {
namespace {

// Calls `visit` for each complete line, last to first, with the offset of its end. Stops when
// `visit` returns false.
void read_backwards(const File& file, const std::function<bool(std::string_view, int64_t)>& visit) {
  std::string text;  // the file from `begin` on, without the lines already visited
  int64_t block = 1024;
  for (int64_t begin = file.size(); begin > 0; block = std::min<int64_t>(2 * block, 1 << 20)) {
    const int64_t size = std::min(begin, block);
    begin -= size;
    text.insert(0, file.read_text_at(begin, size));
    while (!text.empty()) {
      const size_t newline =
          text.size() > 1 ? text.rfind('\n', text.size() - 2) : std::string::npos;
      if (newline == std::string::npos && begin > 0) break;
      const std::string_view line = std::string_view(text).substr(newline + 1);
      if (line.ends_with('\n') && !visit(line, begin + std::ssize(text))) return;
      text.resize(newline + 1);
    }
  }
}

struct Line {
  Json record;
  int64_t end = 0;
};

Line find_last(const File& file, const std::function<bool(const Json&)>& matches) {
  Line found;
  read_backwards(file, [&](std::string_view line, int64_t end) {
    Json record = Json::parse(line, nullptr, false);
    if (record.is_object() && matches(record)) found = {std::move(record), end};
    return found.end == 0;
  });
  return found;
}

bool any_record(const Json& /*record*/) { return true; }

bool is_step(const Json& record) {
  constexpr std::array kNumbers = {"loss", "grad_norm", "lr",    "step_s",          "tokens_per_s",
                                   "time", "mfu",       "watts", "joules_per_token"};
  return member(record, "step").is_number_unsigned() &&
         std::ranges::all_of(kNumbers, [&](const char* key) {
           return member(record, key).is_number() || member(record, key).is_null();
         });
}

void trim_to_last(File& file, const std::function<bool(const Json&)>& keeps) {
  const int64_t size = file.size();  // read first, since a worker may add a line meanwhile
  const int64_t end = find_last(file, keeps).end;
  if (end < size) file.truncate(end);
}

}  // namespace

void RunLog::repair() {
  trim_to_last(metrics_->file(), is_step);
  trim_to_last(events_->file(), any_record);
}

void RunLog::roll_back(int64_t last_step) {
  trim_to_last(metrics_->file(),
               [&](const Json& record) { return is_step(record) && record["step"] <= last_step; });
}

bool RunLog::has_event(std::string_view kind, int64_t step) const {
  int events_left = 100;
  const Line last = find_last(events_->file(), [&](const Json& event) {
    --events_left;
    return events_left == 0 || member(event, "kind") == kind;
  });
  return member(last.record, "kind") == kind && member(last.record, "step") >= step;
}

Json last_metrics(const Path& metrics) {
  if (!std::filesystem::exists(metrics)) return {};
  return find_last(File(metrics, File::Mode::read), is_step).record;
}

std::vector<Json> last_steps(const Path& metrics, size_t count) {
  std::vector<Json> lines;
  find_last(File(metrics, File::Mode::read), [&](const Json& line) {
    if (is_step(line)) lines.insert(lines.begin(), line);
    return lines.size() == count;
  });
  return lines;
}

void RunLog::add_step(const StepMetrics& m) {
  // TensorBoard is written first. After a crash in between, the next start drops a step that only
  // TensorBoard has, but would never add one that it lacks.
  if (tensorboard_) {
    tensorboard_->add(m.step, m.time,
                      std::to_array<Scalar>({{"train/loss", m.loss},
                                             {"train/grad_norm", m.grad_norm},
                                             {"train/lr", m.lr},
                                             {"train/reward_margin", m.reward_margin},
                                             {"train/reward_accuracy", m.reward_accuracy},
                                             {"train/balance_loss", m.balance_loss},
                                             {"train/expert_load_max", m.expert_load_max},
                                             {"speed/step_s", m.step_s},
                                             {"speed/tokens_per_s", m.tokens_per_s},
                                             {"speed/mfu", m.mfu},
                                             {"cluster/workers", static_cast<double>(m.workers)},
                                             {"cluster/watts", m.watts}}));
  }
  const auto or_null = [](double x) { return std::isfinite(x) ? fmt::format("{}", x) : "null"; };
  std::string optional_fields = m.is_skipped ? R"(,"skipped":true)" : "";
  if (!std::isnan(m.balance_loss))
    optional_fields += fmt::format(R"(,"balance_loss":{},"expert_load_max":{})", m.balance_loss,
                                   m.expert_load_max);
  if (!std::isnan(m.reward_margin)) {
    optional_fields += fmt::format(R"(,"reward_margin":{},"reward_accuracy":{})", m.reward_margin,
                                   m.reward_accuracy);
  }
  if (!std::isnan(m.mfu)) optional_fields += fmt::format(R"(,"mfu":{:.4g})", m.mfu);
  if (!std::isnan(m.watts)) {
    optional_fields += fmt::format(R"(,"watts":{:.1f},"joules_per_token":{:.5g})", m.watts,
                                   m.watts / m.tokens_per_s);
  }
  metrics_->add(fmt::format(
      R"({{"step":{},"loss":{},"grad_norm":{},"lr":{},"tokens":{},"step_s":{:.6f},"tokens_per_s":{:.2f},)"
      R"("epoch":{:.6f},"workers":{},"time":{:.6f}{}}})"
      "\n",
      m.step, or_null(m.loss), or_null(m.grad_norm), m.lr, m.tokens, m.step_s, m.tokens_per_s,
      m.epoch, m.workers, m.time, optional_fields));
  events_->add("");  // retries any buffered events
}

void Score::add(const Score& other) {
  loss_sum += other.loss_sum;
  tokens += other.tokens;
  pairs += other.pairs;
  pairs_won += other.pairs_won;
  reward_margin_sum += other.reward_margin_sum;
}

std::vector<std::pair<std::string, double>> Score::figures() const {
  if (pairs == 0) return {{"loss", loss()}, {"perplexity", std::exp(loss())}};
  const auto count = static_cast<double>(pairs);
  return {{"loss", loss()},
          {"reward_margin", reward_margin_sum / count},
          {"reward_accuracy", static_cast<double>(pairs_won) / count}};
}

Json to_json(const Evaluation& evaluation) {
  const auto json_of = [](const Score& score) {
    Json json = {{"tokens", score.tokens}};
    for (const auto& [name, value] : score.figures()) json[name] = value;
    return json;
  };
  Json json = json_of(evaluation);
  for (const auto& [name, score] : evaluation.sets) json["sets"][name] = json_of(score);
  return json;
}

void RunLog::add_evaluation(int64_t step, const Evaluation& evaluation) {
  const auto add_scalars = [&](const std::string& prefix, const Score& score) {
    std::vector<std::pair<std::string, double>> figures = score.figures();
    std::vector<Scalar> scalars;
    scalars.reserve(figures.size());
    for (auto& [name, value] : figures) scalars.push_back({name.insert(0, prefix).c_str(), value});
    tensorboard_->add(step, unix_seconds(), scalars);
  };
  if (tensorboard_) {
    add_scalars("eval/", evaluation);
    for (const auto& [name, score] : evaluation.sets) add_scalars("eval/" + name + "/", score);
  }
  Json event = to_json(evaluation);
  event["step"] = step;
  add_event("eval", event);
}

std::string event_line(std::string_view kind, const Json& details) {
  const std::string rest = details.empty() ? "}" : "," + to_text(details).substr(1);
  return fmt::format("{{\"time\":{:.6f},\"kind\":\"{}\"{}\n", unix_seconds(), kind, rest);
}

void RunLog::add_event(std::string_view kind, const Json& details) {
  events_->add(event_line(kind, details));
}

bool RunLog::flush() {
  const bool are_metrics_written = metrics_->flush();
  return events_->flush() && are_metrics_written;
}

std::string RunLog::problem() const {
  const std::string problem = metrics_->problem();
  return problem.empty() ? events_->problem() : problem;
}

}  // namespace grappe
