// Opens a record reader for each format of data file. Each reader keeps a reference to its file.
#pragma once

#include <functional>
#include <memory>

#include "data/read/record.h"
#include "io/file.h"

namespace grappe {

enum class CorpusFormat { text, json, csv, tsv, parquet, arrow, npy, bin };

// Returns an offset near the end of a text at which it may be cut, or 0 if there is none.
using FindCut = std::function<size_t(std::string_view)>;

// The whole file is one text.
std::unique_ptr<RecordReader> read_plain_text(const Readable& file, const ReadOptions& options,
                                              FindCut find_cut);
// Reads an array, or consecutive values. It only finds where each ends; JsonParser parses them.
std::unique_ptr<RecordReader> read_json(const Readable& file, const ReadOptions& options);
// CSV or TSV, with a row that names the columns.
std::unique_ptr<RecordReader> read_table(const Readable& file, const ReadOptions& options,
                                         CorpusFormat format);
std::unique_ptr<RecordReader> read_records(const Readable& file, CorpusFormat format,
                                           const ReadOptions& options, FindCut find_cut);

constexpr const char* kParquetPluginFile = "libgrappe-parquet.so";
// The interface of that library. It is loaded at run time, since Arrow is large and optional.
struct ParquetPlugin {
  std::string (*build)();
  std::unique_ptr<RecordReader> (*read)(const Readable& file, CorpusFormat format,
                                        const ReadOptions& options);
};

}  // namespace grappe
