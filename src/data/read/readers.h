#pragma once

#include <functional>
#include <memory>

#include "data/read/record.h"
#include "io/file.h"

// Each reader keeps a reference to its file.

namespace grappe {

enum class CorpusFormat { text, json, csv, tsv, parquet, arrow, npy, bin };

// A place near the end of a text where it may be cut, or 0.
using FindCut = std::function<size_t(std::string_view)>;

// The whole file is one text.
std::unique_ptr<RecordReader> read_plain_text(const Readable& file, const ReadOptions& options,
                                              FindCut find_cut);
// An array, or values one after another. It only finds where they end: see JsonParser.
std::unique_ptr<RecordReader> read_json(const Readable& file, const ReadOptions& options);
// CSV or TSV, with a row that names the columns.
std::unique_ptr<RecordReader> read_table(const Readable& file, const ReadOptions& options,
                                         CorpusFormat format);
std::unique_ptr<RecordReader> read_records(const Readable& file, CorpusFormat format,
                                           const ReadOptions& options, FindCut find_cut);

constexpr const char* kParquetPluginFile = "libgrappe-parquet.so";
// What that file offers. It is opened at run time, since Arrow is large and optional.
struct ParquetPlugin {
  std::string (*build)();
  std::unique_ptr<RecordReader> (*read)(const Path& file, CorpusFormat format,
                                        const ReadOptions& options);
};

}  // namespace grappe
