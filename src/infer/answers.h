// Collects the tokens of some sequences as text, for a thread that waits for them.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer/tokenizer.h"
#include "infer/engine.h"

namespace grappe {

// What a sequence has added since it was last read.
struct AnswerPart {
  std::string text{};  // whole characters, and nothing that may yet become a stop string
  std::vector<ScoredToken> prompt_scores{};
  std::vector<ScoredToken> tokens{};
  std::optional<Finish> finish{};
  std::string error{};
};

// Destroying it cancels the sequences.
class Answers {
 public:
  // Without a tokenizer there is no text. Unless it `streams`, nothing can be read before all ends.
  Answers(const Tokenizer* tokenizer, std::vector<std::string> stops, bool streams);
  Answers(const Answers&) = delete;
  Answers& operator=(const Answers&) = delete;
  ~Answers();

  DecodedSequence add(GenerateRequest request);

  // Waits until there is something to read, and returns one part for each sequence. Returns none
  // if the time runs out.
  std::vector<AnswerPart> read(std::chrono::milliseconds timeout);
  bool is_read_to_end() const { return is_read_to_end_; }

 private:
  struct Shared;
  class Sink;

  std::shared_ptr<Shared> shared_;
  bool is_read_to_end_ = false;
};

// Runs one sequence to its end, and calls `show` for each part. Rejects if it fails. Returns
// nothing if it was interrupted.
std::optional<Finish> stream_answer(
    Engine& engine, const Tokenizer* tokenizer, GenerateRequest request,
    const std::function<void(const AnswerPart&)>& show,
    const std::function<bool()>& is_interrupted = [] { return false; });

}  // namespace grappe
