// The logits of one position score the next token of the prompt, or else pick a new one.
#include "infer/sequence.h"

#include <algorithm>

#include "base/error.h"

namespace grappe {

DecodedSequence::DecodedSequence(GenerateRequest request, std::shared_ptr<TokenSink> sink)
    : request_(std::move(request)),
      sink_(std::move(sink)),
      tokens_(request_.prompt),
      next_scored_(request_.scores_prompt ? 0 : std::ssize(tokens_) - 1) {
  finish_if_full();
}

std::span<const int32_t> DecodedSequence::inputs() const {
  return std::span(tokens_).first(tokens_.size() - (request_.max_tokens == 0 ? 1 : 0));
}

void DecodedSequence::take_logits(std::span<float> logits) {
  if (is_finished_) return;
  try {
    score_or_extend(logits);
  } catch (const InputError& error) {
    finish(Finish::failed, error.what());
  }
  finish_if_full();
}

void DecodedSequence::score_or_extend(std::span<float> logits) {
  const int64_t position = next_scored_++;
  const bool is_in_prompt = next_scored_ < std::ssize(request_.prompt);
  std::optional<LogProbabilities> scores;
  if (request_.top_logprobs) scores.emplace(logits);
  if (!is_in_prompt) {
    const auto generated = std::span(tokens_).subspan(request_.prompt.size());
    tokens_.push_back(sample_token(logits, request_.sampling, generated, position));
  }
  ScoredToken token{.id = tokens_[next_scored_]};
  if (scores) token = {token.id, scores->of(token.id), scores->top(request_.top_logprobs.value())};
  if (is_in_prompt) return sink_->add_prompt_score(token);
  const bool is_end_token = std::ranges::count(request_.end_ids, token.id) > 0;
  if (!sink_->add(token, is_end_token) || is_end_token) finish(Finish::stop);
}

void DecodedSequence::finish_if_full() {
  if (!is_finished_ && next_scored_ + 1 == std::ssize(request_.prompt) + request_.max_tokens)
    finish(Finish::length);
}

void DecodedSequence::finish(Finish reason, const std::string& error) {
  is_finished_ = true;
  sink_->finish(reason, error);
}

}  // namespace grappe
