// Plain text is read here in pieces of bounded size. Parquet and Arrow go to a plugin.

#include "data/read/readers.h"

#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "data/read/text_input.h"
#include "io/plugin.h"
#include "io/system.h"

namespace grappe {
namespace {

class PlainTextReader : public RecordReader {
 public:
  PlainTextReader(const Readable& file, const ReadOptions& options, FindCut find_cut)
      : input_(file, options.encoding), find_cut_(std::move(find_cut)) {}

  std::optional<Record> next() override {
    if (has_ended_) return std::nullopt;
    size_t cut = 0;
    for (size_t size = 1 << 18; cut == 0 && !has_ended_; size += size / 2) {
      has_ended_ = !input_.reaches(size);
      const std::string_view text = input_.ahead().substr(0, size);
      input_.check_size(text.size(), "A text needs a space or a line end now and then");
      cut = has_ended_ ? text.size() : find_cut_(text);
    }
    const bool is_first = !has_started_;
    has_started_ = true;
    Record record{.line = input_.line(),
                  .document = std::string(input_.ahead().substr(0, cut)),
                  .starts_text = is_first,
                  .ends_text = has_ended_};
    input_.take(cut);
    return record;
  }

  int64_t bytes_read() const override { return input_.bytes_read(); }

 private:
  TextInput input_;
  FindCut find_cut_;
  bool has_started_ = false;
  bool has_ended_ = false;
};

// The library stays open for the life of the process.
std::unique_ptr<RecordReader> read_columns(const Readable& file, CorpusFormat format,
                                           const ReadOptions& options) {
  if (file.read_text_at(0, std::min<int64_t>(file.size(), 64)).starts_with(kLfsPointer))
    reject("{} is a Git LFS pointer, not the data. Run `git lfs pull`", file.name());
  const Path path = program_folder() / kParquetPluginFile;
  if (!std::filesystem::exists(path)) {
    reject(
        "{}: Parquet and Arrow need {}. Link to the program rather than copy it, or convert the "
        "file to "
        "JSON Lines",
        file.name(), path.string());
  }
  return load_plugin<ParquetPlugin>(path, "grappe_parquet_plugin").read(file, format, options);
}

}  // namespace

std::unique_ptr<RecordReader> read_plain_text(const Readable& file, const ReadOptions& options,
                                              FindCut find_cut) {
  return std::make_unique<PlainTextReader>(file, options, std::move(find_cut));
}

std::unique_ptr<RecordReader> read_records(const Readable& file, CorpusFormat format,
                                           const ReadOptions& options, FindCut find_cut) {
  switch (format) {
    case CorpusFormat::text: return read_plain_text(file, options, std::move(find_cut));
    case CorpusFormat::json: return read_json(file, options);
    case CorpusFormat::csv:
    case CorpusFormat::tsv: return read_table(file, options, format);
    case CorpusFormat::parquet:
    case CorpusFormat::arrow: return read_columns(file, format, options);
    default: fail("{} holds ids, not records", file.name());
  }
}

}  // namespace grappe
