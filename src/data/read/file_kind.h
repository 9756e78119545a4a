// Tells a file's format and kind from its name.
#pragma once

#include <optional>
#include <string_view>

#include "data/read/readers.h"

namespace grappe {

constexpr std::string_view kKnownFiles =
    ".txt, .md, source code, .jsonl, .json, .csv and .tsv, also with .gz, .zst, .xz or .bz2; "
    ".parquet and .arrow; and ids in .npy or .bin";

// Decides by the file's extension, ignoring a compression suffix. Rejects an unknown extension.
CorpusFormat corpus_format(const Path& file);

inline bool holds_ids(CorpusFormat format) {
  return format == CorpusFormat::npy || format == CorpusFormat::bin;
}

enum class FileKind {
  records,  // or ids
  text,
  markdown,
  code,
  readme,    // the folder's own
  metadata,  // what datasets and package managers write
  other
};

// `name` is relative to the folder.
FileKind kind_in_folder(const Path& name);

}  // namespace grappe
