#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/read/corpus_files.h"
#include "data/read/record_kind.h"

namespace grappe {

// The files of one entry of a run file's list, and what their first records show them to be.
struct Corpus {
  std::vector<Path> files;
  FieldNames names{};
  double weight = 0;
  std::string name{};  // of an evaluation set
  RecordKind kind = RecordKind::text;
  bool needs_tokenizer = false;
  bool is_plain = false;  // prompts and completions that no chat template renders

  bool has_answers() const { return kind != RecordKind::text; }
};

struct Corpora {
  std::vector<Corpus> train;
  std::vector<Corpus> eval;
};

// Those of data.train and data.eval. A file of the second is left out of the first.
Corpora find_corpora(const DataPlaces& places, const DataSection& data);

// "FILE:LINE", or what else finds the record.
std::string place_of(const Record& record, const Path& file);

}  // namespace grappe
