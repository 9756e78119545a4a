// When all spans are full, it merges neighbouring pairs and doubles the width of a span.
#include "observe/history.h"

#include <algorithm>
#include <charconv>

#include "observe/lines.h"

namespace grappe {
namespace {

constexpr size_t kMaxSpans = 1024;

// Much faster than parsing the line as JSON, which matters with a million lines.
double number_after(std::string_view line, std::string_view key, double fallback) {
  const size_t at = line.find(key);
  if (at != std::string_view::npos)
    std::from_chars(line.data() + at + key.size(), line.data() + line.size(), fallback);
  return fallback;
}

History::Span span_of(std::string_view line, int64_t end) {
  const double number = number_after(line, R"("step":)", 0);
  const int64_t step = number > 0 && number < 1e15 ? static_cast<int64_t>(number) : 0;
  const double loss = number_after(line, R"("loss":)", NAN);
  const double seconds = number_after(line, R"("step_s":)", 0);
  const bool has_loss = std::isfinite(loss);
  return {.first_step = step,
          .last_step = step,
          .steps = 1,
          .losses = has_loss ? 1 : 0,
          .loss_sum = has_loss ? loss : 0,
          .least_loss = loss,
          .most_loss = loss,
          .expert_load_max = number_after(line, R"("expert_load_max":)", NAN),
          .lr = number_after(line, R"("lr":)", NAN),
          .most_grad_norm = number_after(line, R"("grad_norm":)", NAN),
          .trained_tokens = number_after(line, R"("tokens":)", NAN),
          .seconds = seconds,
          .tokens = seconds * number_after(line, R"("tokens_per_s":)", 0),
          .time = number_after(line, R"("time":)", 0),
          .end = end};
}

// A line includes its timestamp, so a step that was redone after a rollback has a different line.
bool is_last_line_unchanged(const File& file, const History::Span& span) {
  std::string found;
  read_lines(file, span.end - std::ssize(span.last_line) - 1, span.end,
             [&](std::string_view line, int64_t /*end*/) { found = line; });
  return found == span.last_line;
}

}  // namespace

void History::Span::append(const Span& later) {
  last_step = later.last_step;
  steps += later.steps;
  losses += later.losses;
  loss_sum += later.loss_sum;
  least_loss = std::fmin(least_loss, later.least_loss);
  most_loss = std::fmax(most_loss, later.most_loss);
  expert_load_max = std::fmax(expert_load_max, later.expert_load_max);
  lr = later.lr;
  most_grad_norm = std::fmax(most_grad_norm, later.most_grad_norm);
  trained_tokens = later.trained_tokens;
  seconds += later.seconds;
  tokens += later.tokens;
  time = later.time;
  end = later.end;
  last_line = later.last_line;
}

void History::add(std::string_view line, int64_t end) {
  const Span step = span_of(line, end);
  if (step.last_step == 0) return;
  if (spans_.size() == kMaxSpans && spans_.back().steps >= width_) {
    for (size_t i = 0; i < kMaxSpans / 2; ++i) {
      spans_[2 * i].append(spans_[2 * i + 1]);
      std::swap(spans_[i], spans_[2 * i]);
    }
    spans_.resize(kMaxSpans / 2);
    width_ *= 2;
  }
  if (spans_.empty() || spans_.back().steps >= width_) {
    spans_.push_back(step);
  } else {
    spans_.back().append(step);
  }
  spans_.back().last_line = line;
}

void History::refresh() {
  if (!std::filesystem::exists(path_)) return spans_.clear();
  const File file(path_, File::Mode::read);
  while (!spans_.empty() && !is_last_line_unchanged(file, spans_.back())) spans_.pop_back();
  if (spans_.empty()) width_ = 1;
  read_lines(file, spans_.empty() ? 0 : spans_.back().end, file.size(),
             [this](std::string_view line, int64_t end) { add(line, end); });
}

double History::seconds_after(int64_t step) const {
  double seconds = 0;
  int64_t begin = 0;
  for (const Span& span : spans_) {
    if (span.first_step > step) seconds += span.seconds;
    if (span.first_step <= step && span.last_step > step) {
      read_lines(File(path_, File::Mode::read), begin, span.end,
                 [&](std::string_view line, int64_t end) {
                   if (const Span own = span_of(line, end); own.last_step > step)
                     seconds += own.seconds;
                 });
    }
    begin = span.end;
  }
  return seconds;
}

int64_t History::step_near(double time) const {
  const auto found =
      std::ranges::find_if(spans_, [&](const Span& span) { return span.time > time; });
  if (found != spans_.end()) return found->last_step;
  return spans_.empty() ? 0 : spans_.back().last_step;
}

Json History::columns() const {
  const auto column = [&](const auto& value_of) {
    Json values = Json::array();
    for (const Span& span : spans_) values.push_back(std::invoke(value_of, span));
    return values;
  };
  double seconds = 0;
  return {{"step", column(&Span::last_step)},
          {"tokens", column(&Span::trained_tokens)},
          {"seconds", column([&](const Span& span) { return seconds += span.seconds; })},
          {"lr", column(&Span::lr)},
          {"grad_norm", column(&Span::most_grad_norm)},
          {"loss", column(&Span::loss)},
          {"least_loss", column(&Span::least_loss)},
          {"most_loss", column(&Span::most_loss)},
          {"expert_load_max", column(&Span::expert_load_max)},
          {"tokens_per_s", column([](const Span& span) { return span.tokens / span.seconds; })}};
}

}  // namespace grappe
