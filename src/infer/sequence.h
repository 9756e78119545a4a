// One prompt that is being continued, and where its tokens go.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/interface.h"
#include "infer/sampling.h"

namespace grappe {

struct GenerateRequest {
  std::vector<int32_t> prompt{};  // not empty
  int64_t max_tokens = 0;
  std::vector<int32_t> end_ids{};
  Sampling sampling{};
  std::optional<int> top_logprobs{};  // if set, tokens have log-probabilities, and this many others
  bool scores_prompt = false;         // those of the prompt too, but for the first
};

struct ScoredToken {
  int32_t id = 0;
  double logprob = 0;
  std::vector<std::pair<int32_t, double>> top{};
};

enum class Finish : uint8_t { stop, length, failed };

// The engine's thread calls it, so it must not block.
class TokenSink : public Interface<TokenSink> {
 public:
  virtual void add_prompt_score(const ScoredToken& token) = 0;
  // An end token comes too. Returns whether more are wanted.
  virtual bool add(const ScoredToken& token, bool is_end_token) = 0;
  virtual void finish(Finish reason, const std::string& error) = 0;
  virtual bool is_cancelled() const = 0;
};

class DecodedSequence {
 public:
  DecodedSequence(GenerateRequest request, std::shared_ptr<TokenSink> sink);

  // The tokens that must pass through the model before any more are known.
  std::span<const int32_t> inputs() const;
  bool needs_logits(int64_t position) const { return position >= next_scored_; }
  // Takes those of the first position that needs them.
  void take_logits(std::span<float> logits);
  bool is_done() const { return is_finished_ || sink_->is_cancelled(); }

 private:
  void score_or_extend(std::span<float> logits);
  void finish_if_full();
  void finish(Finish reason, const std::string& error = "");

  GenerateRequest request_;
  std::shared_ptr<TokenSink> sink_;
  std::vector<int32_t> tokens_;
  int64_t next_scored_;
  bool is_finished_ = false;
};

}  // namespace grappe
