// Stop strings are found on the engine's thread, so that a sequence ends with the token that
// completes one.
#include "infer/answers.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace grappe {

struct Answers::Shared {
  const Tokenizer* tokenizer = nullptr;
  std::vector<std::string> stops;
  bool streams = false;
  std::atomic<bool> is_cancelled = false;

  std::mutex mutex;  // guards the rest
  std::condition_variable changed;
  std::vector<AnswerPart> parts;
  size_t finished = 0;
  bool is_readable = false;
};

class Answers::Sink : public TokenSink {
 public:
  Sink(std::shared_ptr<Shared> shared, size_t index) : shared_(std::move(shared)), index_(index) {}

  void add_prompt_score(const ScoredToken& token) override {
    const std::scoped_lock lock(shared_->mutex);
    shared_->parts[index_].prompt_scores.push_back(token);
  }

  bool add(const ScoredToken& token, bool is_end_token) override {
    if (shared_->tokenizer != nullptr && !is_end_token)
      unfinished_ += shared_->tokenizer->bytes_of(token.id);
    held_ += take_characters(unfinished_, false);
    const bool has_stopped = cut_at_stop();
    const size_t certain = held_.size() - (has_stopped ? 0 : begun_stop_size());
    change([&](AnswerPart& part) {
      part.tokens.push_back(token);
      part.text.append(held_, 0, certain);
    });
    held_.erase(0, certain);
    return !has_stopped;
  }

  void finish(Finish reason, const std::string& error) override {
    change([&](AnswerPart& part) {
      part.text += held_ + take_characters(unfinished_, true);
      part.finish = reason;
      part.error = error;
      ++shared_->finished;
    });
  }

  bool is_cancelled() const override { return shared_->is_cancelled; }

 private:
  template <class Change>
  void change(const Change& of_part) {
    std::unique_lock lock(shared_->mutex);
    of_part(shared_->parts[index_]);
    shared_->is_readable = shared_->streams || shared_->finished == shared_->parts.size();
    const bool wakes = shared_->is_readable;
    lock.unlock();
    if (wakes) shared_->changed.notify_one();
  }

  bool cut_at_stop() {
    size_t first = std::string::npos;
    for (const std::string& stop : shared_->stops) first = std::min(first, held_.find(stop));
    if (first == std::string::npos) return false;
    held_.resize(first);
    unfinished_.clear();
    return true;
  }

  // The length of the longest end of the text with which a stop string begins.
  size_t begun_stop_size() const {
    for (std::string_view end = held_; !end.empty(); end.remove_prefix(1)) {
      const auto begins_so = [&](const std::string& stop) { return stop.starts_with(end); };
      if (std::ranges::any_of(shared_->stops, begins_so)) return end.size();
    }
    return 0;
  }

  std::shared_ptr<Shared> shared_;
  size_t index_;
  std::string unfinished_;  // the bytes of an incomplete character
  std::string held_;        // text that is not yet passed on
};

Answers::Answers(const Tokenizer* tokenizer, std::vector<std::string> stops, bool streams)
    : shared_(std::make_shared<Shared>()) {
  shared_->tokenizer = tokenizer;
  shared_->stops = std::move(stops);
  shared_->streams = streams;
}

Answers::~Answers() { shared_->is_cancelled = true; }

DecodedSequence Answers::add(GenerateRequest request) {
  std::unique_lock lock(shared_->mutex);
  const auto sink = std::make_shared<Sink>(shared_, shared_->parts.size());
  shared_->parts.emplace_back();
  shared_->is_readable = shared_->streams && shared_->is_readable;
  lock.unlock();
  return {std::move(request), sink};
}

std::vector<AnswerPart> Answers::read(std::chrono::milliseconds timeout) {
  std::unique_lock lock(shared_->mutex);
  if (!shared_->changed.wait_for(lock, timeout, [&] { return shared_->is_readable; })) return {};
  shared_->is_readable = false;
  is_read_to_end_ = shared_->finished == shared_->parts.size();
  return std::exchange(shared_->parts, std::vector<AnswerPart>(shared_->parts.size()));
}

std::optional<Finish> stream_answer(Engine& engine, const Tokenizer* tokenizer,
                                    GenerateRequest request,
                                    const std::function<void(const AnswerPart&)>& show,
                                    const std::function<bool()>& is_interrupted) {
  Answers answers(tokenizer, {}, true);
  if (!engine.submit({answers.add(std::move(request))}))
    fail("the engine has no room for a sequence");
  while (!is_interrupted()) {
    for (const AnswerPart& part : answers.read(std::chrono::milliseconds(100))) {
      if (part.finish == Finish::failed) throw InputError(part.error);
      show(part);
      if (part.finish) return part.finish;
    }
  }
  return std::nullopt;
}

}  // namespace grappe
