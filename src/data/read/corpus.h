// Resolves data.train and data.eval into lists of files, and detects the kind of record in each.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "data/read/corpus_files.h"
#include "data/read/record_kind.h"

namespace grappe {

// The files of one entry of data.train or data.eval, and the kind that their first record shows.
struct Corpus {
  std::vector<Path> files;
  FieldNames names{};
  double weight = 0;
  std::string name{};  // of an evaluation set
  RecordKind kind = RecordKind::text;
  bool needs_tokenizer = false;
  bool is_plain = false;  // prompts and completions that no chat template renders

  bool has_answers() const { return kind != RecordKind::text; }
  bool has_pairs() const { return kind == RecordKind::preference; }
};

struct Corpora {
  std::vector<Corpus> train;
  std::vector<Corpus> eval;

  // Either all of them have preference pairs, or none has.
  bool has_pairs() const {
    return std::ranges::any_of(train, &Corpus::has_pairs) ||
           std::ranges::any_of(eval, &Corpus::has_pairs);
  }
};

// A file that is in data.eval is left out of data.train.
Corpora find_corpora(const DataLocations& locations, const DataSection& data);

// Returns the record's location for messages: the file, with the line or the record's number.
std::string place_of(const Record& record, const Path& file);

}  // namespace grappe
