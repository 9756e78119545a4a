// Files of ids are used in place, and all other files go through the token cache.

#include "data/tokenized.h"

#include <algorithm>
#include <iterator>

#include "base/text.h"
#include "data/read/npy.h"
#include "io/console.h"

namespace grappe {
namespace {

std::string name_of_files(const Path& first, size_t count) {
  return first.string() + (count > 1 ? " and the files after it" : "");
}

void report_stats(const RecordStats& tally, const Corpus& corpus, std::string_view key) {
  const bool has_answers = corpus.has_answers();
  if (tally.broken > 0) {
    note("warning: {}: skipped {}. The first: {}", key, count_of(tally.broken, "broken record"),
         tally.first_broken);
  }
  if (tally.empty > 0 && corpus.has_pairs()) {
    note("warning: {}: left out {} of {}, for an empty answer or two equal ones", key,
         count_of(tally.empty, "pair"), tally.records);
  } else if (tally.empty > 0) {
    note("warning: {}: {} {} of {}", key, has_answers ? "left out" : "found",
         count_of(tally.empty, has_answers ? "empty answer" : "empty text"), tally.records);
  }
  if (tally.marked_bad > 0)
    note("{}: left out {} whose label is false", key, count_of(tally.marked_bad, "record"));
  if (tally.continued > 0) {
    note("{}: the chat template shortens earlier turns, so {} got a record of their own", key,
         count_of(tally.continued, "turn"));
  }
  if (tally.lost_context > 0) {
    note(
        "warning: {}: the chat template leaves out the tools or an untrained turn's text in {}. "
        "The first: {}. `grappe prepare --show` prints what the model sees",
        key, count_of(tally.lost_context, "conversation"), tally.first_lost_context);
  }
}

TokenizedPart tokenize_part(std::span<const Corpus> corpora, const DataSection& data,
                            const ModelTokenInfo& space, const CacheOptions& cache,
                            std::string_view key) {
  const Corpus& first = corpora[0];
  const bool has_answers = first.has_answers();
  // Marked ids exceed the vocabulary by design, and the encoder has already checked them.
  const auto stream = std::make_shared<TokenStream>(has_answers ? INT32_MAX : space.vocabulary,
                                                    space.fixed_vocabulary);
  std::vector<Path> id_files;
  const auto add_id_files = [&] { stream->add_files(locations_of(std::exchange(id_files, {}))); };
  std::vector<RecordFile> pending;
  RecordStats tally;
  const auto add_pending = [&] {
    if (pending.empty()) return;
    TokenizerSetup encoding = std::ranges::any_of(corpora, &Corpus::needs_tokenizer)
                                  ? space.encoding()
                                  : TokenizerSetup();
    encoding.chat.time = data.template_time;
    const EncodingRules rules{.has_answers = has_answers,
                              .has_pairs = first.has_pairs(),
                              .skips_broken = data.skip_broken,
                              .vocabulary = space.vocabulary};
    const std::vector<CachedIds> cached = cached_ids(pending, encoding, rules, cache);
    stream->add_cached(cached, "the tokens of " + name_of_files(pending[0].path, pending.size()));
    for (const CachedIds& entry : cached) tally.add(entry.tally);
    pending.clear();
  };
  for (const Corpus& corpus : corpora) {
    const ReadOptions options = read_options(corpus.names, has_answers, data.encoding);
    for (const Path& file : corpus.files) {
      if (holds_ids(corpus_format(file))) {
        add_pending();
        id_files.push_back(file);
      } else {
        add_id_files();
        pending.push_back({.path = file, .names = corpus.names, .options = options});
      }
    }
  }
  add_pending();
  add_id_files();
  report_stats(tally, first, key);
  if (tally.largest_id >= space.vocabulary) {
    reject(
        "{}: the token id {} is outside the model's vocabulary (vocab_size = {}). Use the model's "
        "own tokenizer, or a larger vocab_size",
        key, tally.largest_id, space.vocabulary);
  }
  return {.stream = stream,
          .delimiters = has_answers ? Delimiters{.are_marked = true} : space.delimiters,
          .weight = first.weight,
          .label = name_of_files(first.files[0], first.files.size()),
          .set_name = first.name,
          .longest = tally.longest,
          .largest_id = has_answers ? tally.largest_id : stream->largest_id(),
          .has_pairs = first.has_pairs()};
}

}  // namespace

std::vector<TokenizedPart> tokenize(std::span<const Corpus> corpora, const DataSection& data,
                                    const ModelTokenInfo& space, const CacheOptions& cache,
                                    std::string_view key) {
  std::vector<TokenizedPart> parts;
  while (!corpora.empty()) {
    const Corpus& first = corpora.front();
    const auto end = std::find_if(corpora.begin() + 1, corpora.end(), [&](const Corpus& next) {
      return first.weight > 0 || next.has_answers() != first.has_answers() ||
             next.name != first.name;
    });
    parts.push_back(tokenize_part({corpora.begin(), end}, data, space, cache, key));
    for (const Corpus& corpus : std::span(corpora.begin(), end))
      std::ranges::copy(corpus.files, std::back_inserter(parts.back().files));
    corpora = {end, corpora.end()};
  }
  return parts;
}

void write_npy(std::span<const TokenizedPart> parts, const Location& file, int64_t vocabulary) {
  int64_t count = 0;
  for (const TokenizedPart& part : parts) count += part.stream->size();
  file.write([&](const Append& append) {
    const NpyWriter writer(append, count, vocabulary);
    std::vector<int32_t> ids;
    for (const TokenizedPart& part : parts) {
      for (int64_t first = 0; first < part.stream->size(); first += std::ssize(ids)) {
        ids.resize(std::min<int64_t>(1 << 20, part.stream->size() - first));
        part.stream->read(first, ids);
        for (int32_t& id : ids) id = part.has_answers() ? id & kMaxTokenId : id;
        writer.append(ids);
      }
    }
  });
}

}  // namespace grappe
