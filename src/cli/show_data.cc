// Tokens are printed as text with the trained spans in brackets, or as JSON ids and labels.
#include "cli/show_data.h"

#include "base/text.h"
#include "data/documents.h"
#include "io/console.h"

namespace grappe::cli {
namespace {

struct LabelledTokens {
  std::vector<int32_t> ids;
  std::vector<int64_t> labels;
  std::vector<int32_t> positions;  // only for a sample, not for a record

  void add(int32_t id, bool is_target) {
    ids.push_back(id);
    labels.push_back(is_target ? id : kUntrainedLabel);
  }

  void add(const TokenizedPart& part, Range range) {
    std::vector<int32_t> read(range.size());
    part.stream->read(range.begin, read);
    for (const int32_t id : read)
      add(part.has_answers() ? id & kMaxTokenId : id, !part.has_answers() || is_trained(id));
  }
};

class DataPrinter {
 public:
  DataPrinter(const ModelDescription& model, bool as_json) : as_json_(as_json) {
    if (as_json) return;
    note("what is trained stands between ⟦ and ⟧");
    if (model.files.contains(kTokenizerFile))
      tokenizer_.emplace(Tokenizer::parse(model.tokenizer_json(), model.tokenizer_origin));
  }

  void print(const LabelledTokens& shown, const std::string& title) const {
    if (as_json_) {
      Json line = {{"input_ids", shown.ids}, {"labels", shown.labels}};
      if (!shown.positions.empty()) line["position_ids"] = shown.positions;
      return write_result(to_text(line) + "\n");
    }
    std::string bytes;
    bool is_open = false;
    for (size_t i = 0; i < shown.ids.size(); ++i) {
      const bool is_target = shown.labels[i] != kUntrainedLabel;
      if (is_open != is_target) bytes += is_target ? "⟦" : "⟧";
      is_open = is_target;
      bytes += text_of(shown.ids[i]);
    }
    if (is_open) bytes += "⟧";
    write_result(
        fmt::format("--- {}: {} tokens, {} trained\n{}\n", title, shown.ids.size(),
                    std::ssize(shown.ids) - std::ranges::count(shown.labels, kUntrainedLabel),
                    take_characters(bytes, true)));
  }

 private:
  // Escapes control characters, so that data cannot send escape sequences to the terminal.
  std::string text_of(int32_t id) const {
    if (!tokenizer_ || tokenizer_->bytes_of(id).empty()) return fmt::format("{} ", id);
    std::string text;
    for (const char c : tokenizer_->bytes_of(id)) {
      const bool is_control = static_cast<unsigned char>(c) < ' ' && c != '\n' && c != '\t';
      text += is_control ? fmt::format("\\x{:02x}", c) : std::string(1, c);
    }
    return text;
  }

  bool as_json_;
  std::optional<Tokenizer> tokenizer_;
};

// The end of the record that starts at `begin`. If a conversation became several texts, each counts
// as a record here.
int64_t end_of_record(const TokenizedPart& part, int64_t begin) {
  if (!part.has_answers())
    return next_document(part, begin + 1).value_or(begin + kLongestDocumentSearch);
  int64_t end = begin + 1;
  for (int32_t id = 0; end < part.stream->size(); ++end) {
    part.stream->read(end, {&id, 1});
    if ((id & kFirstMark) != 0) break;
  }
  return end;
}

// The record as it is trained: truncated if it is too long, and empty if it is left out.
LabelledTokens record_in(const TokenizedPart& part, Range range, const DataSection& data) {
  LabelledTokens shown;
  shown.add(part, range);
  const auto is_target = [](int64_t label) { return label != kUntrainedLabel; };
  const int64_t max_tokens = data.seq_len + 1;
  if (!part.has_answers() || range.size() <= max_tokens ||
      std::none_of(shown.labels.begin() + max_tokens, shown.labels.end(), is_target)) {
    return shown;
  }
  shown.ids.resize(max_tokens);
  shown.labels.resize(max_tokens);
  const bool is_left_out = data.skips_overlong || std::ranges::none_of(shown.labels, is_target);
  return is_left_out ? LabelledTokens() : shown;
}

LabelledTokens window_in(const Batch& sample) {
  LabelledTokens shown;
  for (size_t i = 0; i < sample.tokens.size(); ++i)
    shown.add(sample.tokens[i], i > 0 && sample.targets[i - 1] != kNoTarget);
  shown.positions = sample.positions;
  if (sample.targets.back() == kNoTarget) return shown;
  shown.add(sample.targets.back(), true);
  shown.positions.push_back(sample.positions.back() + 1);
  return shown;
}

}  // namespace

void show_records(const RunResolver& inputs, const TrainingData& data, int64_t count,
                  bool as_json) {
  const DataPrinter printer(inputs.model, as_json);
  int64_t printed = 0;
  for (const TokenizedPart& part : data.train.tokenized()) {
    for (int64_t begin = 0; printed < count && begin < part.stream->size();) {
      const int64_t end = end_of_record(part, begin);
      const LabelledTokens shown = record_in(part, {begin, end}, inputs.config.data);
      begin = end;
      if (!part.has_pairs) {
        if (!shown.ids.empty()) printer.print(shown, fmt::format("record {}", ++printed));
        continue;
      }
      begin = end_of_record(part, end);
      const LabelledTokens rejected = record_in(part, {end, begin}, inputs.config.data);
      if (shown.ids.empty() || rejected.ids.empty()) continue;
      printer.print(shown, fmt::format("pair {}, chosen", ++printed));
      printer.print(rejected, fmt::format("pair {}, rejected", printed));
    }
  }
}

void show_step(const RunResolver& inputs, int64_t step, int64_t count, bool as_json) {
  const std::span phases = inputs.live_phases();
  const TrainingPhase& phase = phase_of_step(phases, step);
  const TrainingData& data = phase.data;
  const int64_t batch = phase.config.train.batch;
  if (step <= data.order.step)
    reject("step {} is its parent's: this branch has its own samples from step {}", step,
           data.order.step + 1);
  const DataPrinter printer(inputs.model, as_json);
  const Sampler sampler = data.sampler(phase.config);
  const std::vector<TokenizedPart> parts = data.train.tokenized();
  for (int64_t i = 0; i < std::min(count, batch); ++i) {
    const int64_t sample_position = data.order.position_after(step - 1, batch) + i;
    const Sampler::Pick pick = sampler.pick(sample_position);
    const std::vector<Extent> extents = pick.among->extents(pick.sample);
    const TokenizedPart& part =
        *std::ranges::find(parts, extents[0].stream,
                           [](const TokenizedPart& candidate) { return candidate.stream.get(); });
    LabelledTokens shown;
    if (part.has_answers()) {
      for (const Extent& record : extents) {
        shown.add(part, record.range);
        for (int32_t position = 0; position < record.range.size(); ++position)
          shown.positions.push_back(position);
      }
    } else {
      Batch sample;
      sampler.fill({sample_position, sample_position + 1}, 1, sample);
      shown = window_in(sample);
    }
    printer.print(shown, fmt::format("step {}, sample {}", step, i + 1));
  }
}

}  // namespace grappe::cli
