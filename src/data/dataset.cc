// Plain text is cut into windows, and records with answers are packed whole into samples.
#include "data/dataset.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "base/hash.h"
#include "base/text.h"
#include "data/documents.h"
#include "data/packed_records.h"
#include "io/console.h"

namespace grappe {
namespace {

uint64_t chained(uint64_t fingerprint, const std::string& text) {
  return hash_of(to_hex(fingerprint) + text);
}

// Covers the part's ids. With document masking it also covers the document boundaries, unless the
// end id already gives them.
uint64_t fingerprint_of(const TokenizedPart& part, const DataSection& data) {
  const TokenStream& stream = *part.stream;
  if (!data.isolate || part.has_answers()) return stream.fingerprint();
  const Range head{1, std::min(stream.size(), kLongestDocumentSearch)};
  const std::vector<int64_t> starts = stream.document_starts(head, part.delimiters);
  const auto follows_end = [&](int64_t position) {
    int32_t before = 0;
    stream.read(position - 1, {&before, 1});
    return before == part.delimiters.end_id;
  };
  if (std::ranges::all_of(starts, follows_end)) return stream.fingerprint();
  return chained(stream.fingerprint(), fmt::format("{}", fmt::join(starts, " ")));
}

void check_has_documents(const TokenizedPart& part) {
  constexpr int64_t kMaxTokensSearched = 16 * kLongestDocumentSearch;
  const int64_t size = part.stream->size();
  for (int64_t from = 1; from < std::min(size, kMaxTokensSearched);
       from += kLongestDocumentSearch) {
    if (next_document(part, from).value_or(size) < size) return;
  }
  int32_t last = 0;
  if (size > 0) part.stream->read(size - 1, {&last, 1});
  if (size == 0 || last == part.delimiters.end_id) return;
  reject(
      "data.isolate needs the id that ends a document, and {}. Set eos_token_id under "
      "[model.config]",
      part.delimiters.end_id ? fmt::format("{} has no {}", part.label, *part.delimiters.end_id)
                             : "the model names none");
}

SharedSamples samples_in(const TokenizedPart& part, const RangeSet& positions,
                         const DataSection& data) {
  if (!part.has_answers()) {
    return windows_of(part.stream, positions, data.seq_len,
                      data.isolate ? std::optional(part.delimiters) : std::nullopt);
  }
  return std::make_shared<PackedRecords>(part.stream, data.seq_len, data.skips_overlong,
                                         part.has_pairs, [&](int64_t begin) {
                                           return positions.overlaps({begin, begin + 1});
                                         });
}

void report_packing(const SharedSamples& samples, bool has_pairs, const DataSection& data,
                    std::string_view key) {
  const auto* packed = dynamic_cast<const PackedRecords*>(samples.get());
  if (packed == nullptr) return;
  const PackedRecords::Report& report = packed->report();
  const int64_t capacity = std::max<int64_t>(1, packed->size() * data.seq_len);
  const char* unit = has_pairs ? "preference pair" : "record";
  if (has_pairs) {
    note("{}: {}; {}% of their tokens are in answers", key, count_of(report.packed, unit),
         100 * report.targets / std::max<int64_t>(1, report.positions));
  } else {
    note("{}: {} with answers in {}; {}% of their positions are filled, and {}% are trained", key,
         count_of(report.packed, unit), count_of(packed->size(), "sample"),
         100 * report.positions / capacity, 100 * report.targets / capacity);
  }
  if (report.truncated + report.overlong_skipped == 0) return;
  note(
      "warning: {}: {} longer than a sample: {} truncated, and {} left out{}. All fit with "
      "data.seq_len = {}",
      key, count_of(report.truncated + report.overlong_skipped, unit), report.truncated,
      report.overlong_skipped, data.skips_overlong ? "" : " as no answer was left",
      report.longest - 1);
}

// Moves that fraction of the samples, and at least one, into the result. Returns null if there are
// too few.
SharedSamples split_samples(SharedSamples& samples, double fraction) {
  const int64_t size = samples->size();
  if (size < 2) return nullptr;
  const int64_t count = std::llround(fraction * static_cast<double>(size));
  const HeldOutSplit split = hold_out(samples, std::clamp<int64_t>(count, 1, size - 1));
  samples = split.rest;
  return split.held_out;
}

class SampleCutter {
 public:
  SampleCutter(const DataSection& data, double fraction, std::string_view key)
      : data_(data), fraction_(fraction), key_(key) {}

  Dataset::Source cut(std::span<const TokenizedPart> parts) {
    const TokenizedPart& first = parts[0];
    Dataset::Source source{.samples = {},
                           .weight = first.weight > 0 ? first.weight : 1,
                           .name = first.weight > 0 ? first.label : first.set_name};
    const size_t held_before = held_out_.size();
    std::vector<SharedSamples> samples;
    for (const TokenizedPart& part : parts) {
      source.parts.push_back(cut_part(part));
      samples.push_back(source.parts.back().samples);
    }
    source.samples = joined(std::move(samples));
    if (fraction_ > 0 && !data_.holds_out_documents) hold(split_samples(source.samples, fraction_));
    if (fraction_ > 0 && held_out_.size() == held_before) {
      reject("{} gives {}, too few for data.held_out. Add data, or lower data.seq_len",
             source.name.empty() ? "data.train" : source.name,
             count_of(source.samples->size(), "sample"));
    }
    return source;
  }

  const std::vector<SharedSamples>& held_out() const { return held_out_; }

 private:
  void hold(SharedSamples samples) {
    if (samples) held_out_.push_back(std::move(samples));
  }

  Dataset::Part cut_part(const TokenizedPart& tokens) {
    if (data_.isolate && !tokens.has_answers()) check_has_documents(tokens);
    Dataset::Part part{tokens};
    const bool holds_out = fraction_ > 0 && data_.holds_out_documents;
    if (holds_out)
      part.held_out =
          documents_to_hold_out(tokens, fraction_, tokens.has_answers() ? 1 : data_.seq_len + 1);
    part.samples = samples_in(tokens, part.held_out.complement(tokens.stream->size()), data_);
    report_packing(part.samples, tokens.has_pairs, data_, key_);
    if (part.held_out.size() > 0) {
      hold(samples_in(tokens, part.held_out, data_));
      report_packing(held_out_.back(), tokens.has_pairs, data_, "data.held_out");
    } else if (holds_out) {
      hold(split_samples(part.samples, fraction_));
    }
    return part;
  }

  const DataSection& data_;
  double fraction_;
  std::string_view key_;
  std::vector<SharedSamples> held_out_;
};

}  // namespace

int64_t Dataset::samples() const {
  int64_t count = 0;
  for (const Source& source : sources) count += source.samples->size();
  return count;
}

std::vector<double> Dataset::weights() const {
  std::vector<double> all(sources.size());
  std::ranges::transform(sources, all.begin(), &Source::weight);
  return all;
}

std::vector<TokenizedPart> Dataset::tokenized() const {
  std::vector<TokenizedPart> all;
  for (const Source& source : sources) {
    for (const Part& part : source.parts) all.push_back(part.tokens);
  }
  return all;
}

DataFingerprint Dataset::id() const { return {tokens, to_hex(fingerprint)}; }

void Dataset::require_samples(std::string_view key) const {
  for (const Source& source : sources) {
    if (source.samples->size() > 0) continue;
    if (sources.size() > 1)
      reject("{}: {} gives no sample of length {}. Add data, or drop it", key, source.name,
             seq_len);
    if (tokens == 0)
      reject("{} has nothing to train on: its files, or their answers, are empty", key);
    if (tokens > seq_len) reject("{} gives no sample of length {}. Raise the length", key, seq_len);
    reject("{} has {} tokens, and one sample of length {} needs {}. Add data, or lower the length",
           key, tokens, seq_len, seq_len + 1);
  }
}

SplitDataset cut_into_samples(std::span<const TokenizedPart> parts, const DataSection& data,
                              double held_out, std::string_view key) {
  SampleCutter cutter(data, held_out, key);
  Dataset all{.sources = {}, .seq_len = data.seq_len};
  all.has_pairs = !parts.empty() && parts[0].has_pairs;
  for (const TokenizedPart& part : parts)
    all.concurrency = std::max(all.concurrency, part.stream->concurrency());
  while (!parts.empty()) {
    // A source ends where a part has a mixture weight, or belongs to another evaluation set.
    const auto end = std::find_if(parts.begin() + 1, parts.end(), [&](const TokenizedPart& next) {
      return next.weight > 0 || next.set_name != parts[0].set_name;
    });
    const std::span source_parts(parts.begin(), end);
    int64_t tokens = 0;
    uint64_t fingerprint = 0;
    for (const TokenizedPart& part : source_parts) {
      const uint64_t part_fingerprint = fingerprint_of(part, data);
      const bool is_first = &part == source_parts.data();
      fingerprint = is_first ? part_fingerprint : chained(fingerprint, to_hex(part_fingerprint));
      const bool is_first_of_all = is_first && all.sources.empty();
      all.fingerprint =
          is_first_of_all ? part_fingerprint : chained(all.fingerprint, to_hex(part_fingerprint));
      tokens += part.stream->size();
    }
    if (source_parts[0].weight > 0)
      all.fingerprint = chained(all.fingerprint, fmt::format("{}", source_parts[0].weight));
    all.tokens += tokens;
    all.sources.push_back(cutter.cut(source_parts));
    all.sources.back().id = {tokens, to_hex(fingerprint)};
    parts = {end, parts.end()};
  }
  const SharedSamples held = joined(cutter.held_out());
  all.tokens_per_sample = all.has_pairs
                              ? all.tokens / std::max<int64_t>(1, all.samples() + held->size())
                              : data.seq_len;
  all.tokens_per_sample = std::min(all.tokens_per_sample, all.sequence_length());
  if (cutter.held_out().empty()) return {all, {}};
  return {.rest = all,
          .held_out = {.sources = {{.samples = held}},
                       .seq_len = data.seq_len,
                       .tokens = held->size() * data.seq_len,
                       .fingerprint = all.fingerprint,
                       .has_pairs = all.has_pairs,
                       .concurrency = all.concurrency}};
}

SharedSamples samples_without(const Dataset::Source& source, std::span<const RangeSet> positions,
                              const DataSection& data) {
  std::vector<SharedSamples> samples;
  for (size_t i = 0; i < source.parts.size(); ++i) {
    const Dataset::Part& part = source.parts[i];
    if (!part.tokens.has_answers()) {
      samples.push_back(samples_outside(part.samples, positions[i]));
      continue;
    }
    std::vector<Range> records;
    for (int64_t sample = 0; sample < part.samples->size(); ++sample) {
      for (const auto& [stream, range] : part.samples->extents(sample)) {
        if (!positions[i].overlaps(range)) records.push_back(range);
      }
    }
    samples.push_back(samples_in(part.tokens, RangeSet(std::move(records)), data));
  }
  return joined(std::move(samples));
}

}  // namespace grappe
