// Splits valid UTF-8 into the words that BPE encodes, as the "pre_tokenizer" of a tokenizer.json
// specifies.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/json.h"
#include "data/tokenizer/pattern.h"

namespace grappe {

// Where a piece of text begins.
enum class Start { of_text, of_piece, within_piece };

class PreTokenizer {
 public:
  using WordSink = std::function<void(std::string_view)>;

  PreTokenizer(const Json& description, std::string_view origin);

  bool is_byte_level() const { return is_byte_level_; }
  // The regular expressions that it splits by, in order.
  std::vector<std::string> patterns() const;
  void split(std::string_view text, Start start, const WordSink& sink) {
    split_from(0, text, start, sink);
  }

 private:
  struct Step {
    std::string space = " ";                  // what spaces become
    std::optional<Start> adds_space_up_to{};  // the last kind of Start that gets a leading space
    std::string expression{};
    std::optional<Pattern> pattern{};  // each match is a word, and so is each gap
    bool drops_gaps = false;
    bool joins_gap_before = false;  // a match then ends the word of that gap
  };

  void add_steps(const Json& description, std::string_view origin);
  void split_from(size_t index, std::string_view text, Start start, const WordSink& sink);

  std::vector<Step> steps_;
  bool is_byte_level_ = false;
};

// What ByteLevel splits by.
constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

}  // namespace grappe
