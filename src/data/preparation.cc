// Records are grouped into chunks, and each chunk is encoded on its own thread.

#include "data/preparation.h"

#include <deque>
#include <future>
#include <utility>

#include "data/read/corpus_files.h"
#include "io/location.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr int64_t kChunkBytes = 1 << 19;

struct Chunk {
  struct Item {
    Record record;
    const RecordFile* file;
    size_t file_index;
  };

  std::vector<Item> items;
  int64_t bytes = 0;
  EncodedPart part;
};

EncodedPart encode_chunk(RecordEncoder& encoder, Chunk chunk) {
  EncodedPart& part = chunk.part;
  for (auto& [record, file, index] : chunk.items) {
    if (part.file_sizes.empty() || part.file_sizes.back().first != index)
      part.file_sizes.emplace_back(index, 0);
    const int64_t before = std::ssize(part.ids);
    encoder.encode(record, *file, part.ids, part.tally);
    part.file_sizes.back().second += std::ssize(part.ids) - before;
  }
  return std::move(part);
}

// The calling thread reads the input and delivers the results. Each chunk in flight has its own
// thread and encoder.
class Pipeline {
 public:
  Pipeline(const std::optional<Tokenizer>& tokenizer, const TokenizerSetup& encoding,
           const EncodingRules& rules, const std::function<void(const EncodedPart&)>& consume)
      : consume_(consume) {
    for (int i = 0; i <= usable_cores(); ++i) encoders_.emplace_back(tokenizer, encoding, rules);
  }

  void add(Record record, const RecordFile& file, InputPosition end, int64_t bytes_read) {
    chunk_.bytes += record.bytes() + int64_t{sizeof record};
    chunk_.items.push_back({.record = std::move(record), .file = &file, .file_index = end.file});
    chunk_.part.end = end;
    chunk_.part.bytes_read = bytes_read;
    if (chunk_.bytes >= kChunkBytes) send();
  }

  void finish() {
    if (!chunk_.items.empty()) send();
    while (!pending_.empty()) deliver();
  }

 private:
  void send() {
    if (pending_.size() == encoders_.size()) deliver();
    RecordEncoder& encoder = encoders_[sent_ % encoders_.size()];
    ++sent_;
    Chunk full = std::exchange(chunk_, {});
    pending_.push_back(
        std::async(std::launch::async, encode_chunk, std::ref(encoder), std::move(full)));
  }

  void deliver() {
    consume_(pending_.front().get());
    pending_.pop_front();
  }

  const std::function<void(const EncodedPart&)>& consume_;
  std::deque<RecordEncoder> encoders_;
  std::deque<std::future<EncodedPart>> pending_;  // declared after the encoders, which they use
  size_t sent_ = 0;
  Chunk chunk_;
};

}  // namespace

void encode_files(std::span<const RecordFile> files, InputPosition start,
                  const std::optional<Tokenizer>& tokenizer, const TokenizerSetup& encoding,
                  const EncodingRules& rules,
                  const std::function<void(const EncodedPart&)>& consume) {
  std::optional<Tokenizer> cut_finder = tokenizer;
  const FindCut find_cut = [&](std::string_view text) { return cut_finder->find_cut(text); };
  Pipeline pipeline(tokenizer, encoding, rules, consume);
  const auto flush_on_error = [&](const auto& action) {
    try {
      return action();
    } catch (const InputError&) {
      pipeline.finish();
      throw;
    }
  };
  int64_t earlier_bytes = 0;
  Location location = "";
  for (size_t index = 0; index < files.size(); ++index) {
    const RecordFile& source = files[index];
    location = location.at(source.path);
    const auto file = flush_on_error([&] { return location.open(Location::ReadAhead::much); });
    if (index >= start.file) {
      const auto reader = flush_on_error([&] {
        return read_records(*file, corpus_format(source.path), source.options, find_cut);
      });
      // A compressed file cannot be entered in the middle, so records that are already encoded are
      // read and skipped.
      for (int64_t count = 1; auto record = flush_on_error([&] { return reader->next(); });
           ++count) {
        if (index == start.file && count <= start.records) continue;
        pipeline.add(std::move(*record), source, {index, count},
                     earlier_bytes + reader->bytes_read());
      }
    }
    earlier_bytes += file->size();
  }
  pipeline.finish();
}

}  // namespace grappe
