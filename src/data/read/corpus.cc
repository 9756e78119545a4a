// A corpus takes its kind from its first readable record. Likely mistakes get a warning.

#include "data/read/corpus.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "data/chat/example.h"
#include "data/read/text_input.h"
#include "io/console.h"
#include "io/location.h"

namespace grappe {
namespace {

// Warns of fields that are not read although their names suggest a part of the prompt or answer.
void warn_of_unread_fields(const Record& record, const Corpus& corpus, const Path& path) {
  const FieldNames& names = corpus.names;
  std::vector<std::string> suspects = {"system_prompt", "inputs"};
  if (corpus.kind == RecordKind::text) suspects = {"answer", "completion", "output", "response"};
  if (corpus.kind == RecordKind::text && !names.text.empty()) return;
  if (corpus.is_plain) suspects.emplace_back("system");
  if ((corpus.kind == RecordKind::completion &&
       names.prompt != std::vector<std::string>{"instruction"}) ||
      (corpus.has_pairs() && record.has(names.prompt[0])))
    suspects.insert(suspects.end(), {"input", "context"});
  std::erase_if(suspects, [&](const std::string& name) {
    const bool is_read = (name == names.completion && corpus.has_answers()) ||
                         std::ranges::count(names.prompt, name) > 0;
    return is_read || !record.lists_field(name);
  });
  if (suspects.empty()) return;
  note(
      "warning: {} has \"{}\", which is not read. To use it, list the fields of the prompt in "
      "data.prompt_field{}",
      path.string(), join(suspects, "\", \""),
      corpus.has_pairs() ? "" : ", and name the answer in data.completion_field");
}

// Spreadsheets save tables as .txt.
void warn_of_records_in_text(const Path& path, const DataSection& data) {
  constexpr size_t kProbeBytes = 1000;
  const auto file = Location(path).open(Location::ReadAhead::little);
  TextInput input(*file, data.encoding);
  input.reaches(kProbeBytes);
  const std::string start = to_lower(std::string(input.ahead().substr(0, kProbeBytes)));
  const std::string header = "\t" + start.substr(0, start.find('\n')) + "\t";
  const auto has_column = [&](const std::string& name) {
    return header.size() > name.size() + 2 &&
           header.find("\t" + to_lower(name) + "\t") != std::string::npos;
  };
  const bool is_table = has_column(data.completion_field) || has_column("instruction") ||
                        has_column(data.field.empty() ? "text" : data.field);
  if (!is_table && !start.starts_with("{\"")) return;
  note(
      "warning: {} is trained as one text, and looks like {}. To read its records, rename it to {}",
      path.string(), is_table ? "a table" : "JSON", is_table ? ".tsv" : ".jsonl");
}

// Throws RecordError if the record is too broken to show its kind.
void detect_kind_from_record(Record& record, JsonParser& json, Corpus& corpus, const Path& path) {
  if (!record.problem.empty()) reject_record("{}", record.problem);
  corpus.kind = kind_of(record, corpus.names, json);
  corpus.needs_tokenizer = corpus.kind != RecordKind::ids;
  if (corpus.kind == RecordKind::text) {
    take_text(record, corpus.names);
  } else if (corpus.has_pairs()) {
    corpus.is_plain =
        std::holds_alternative<Completion>(pair_of(record, corpus.names, true, json)[0]);
  } else if (corpus.kind != RecordKind::ids) {
    corpus.is_plain = std::holds_alternative<Completion>(
        example_of(record, corpus.kind, corpus.names, true, json));
  }
  if (corpus.needs_tokenizer) warn_of_unread_fields(record, corpus, path);
  const bool names_no_field =
      corpus.names.text.empty() && corpus.names.completion == FieldNames().completion;
  if (names_no_field && !corpus.has_pairs() && record.has(kChosenField) &&
      record.has(kRejectedField)) {
    note(
        "warning: {} has \"chosen\" and \"rejected\", and is not trained by DPO, since it also has "
        "\"text\", \"completion\" or \"input_ids\". For DPO, remove or rename that field",
        path.string());
  }
  const bool is_chat =
      corpus.kind == RecordKind::conversation || corpus.kind == RecordKind::instruction;
  if (is_chat && corpus.names.text.empty() && record.has("text")) {
    note("data: {} is trained by its answers. To train on its \"text\", set data.field = \"text\"",
         path.string());
  }
}

// Sets the corpus's kind from the file's first readable record.
void detect_kind_from_file(const Path& path, const DataSection& data, Corpus& corpus) {
  constexpr int kMaxTries = 1000;
  constexpr const char* kSkipBrokenHint =
      ". If only a few records are so, set data.skip_broken = true";
  corpus.needs_tokenizer = true;
  const ReadOptions options = read_options(corpus.names, true, data.encoding);
  const auto file = Location(path).open(Location::ReadAhead::little);
  const auto reader = read_records(*file, corpus_format(path), options, {});
  JsonParser json;
  for (int i = 0; i < kMaxTries; ++i) {
    std::optional<Record> record = reader->next();
    if (!record) return;
    json.parse(*record, options);
    try {
      return detect_kind_from_record(*record, json, corpus, path);
    } catch (const RecordError& error) {
      if (data.skip_broken) continue;
      reject("{}: {}{}", place_of(*record, path), error.what(),
             corpus.has_answers() ? kSkipBrokenHint : "");
    }
  }
}

void find_kinds(std::vector<Corpus>& corpora, const DataSection& data, Purpose purpose) {
  const auto has_records = [](const Path& file) {
    return !holds_ids(corpus_format(file)) && corpus_format(file) != CorpusFormat::text;
  };
  for (Corpus& corpus : corpora) {
    corpus.needs_tokenizer =
        std::ranges::count(corpus.files, CorpusFormat::text, corpus_format) > 0;
    const auto first = std::ranges::find_if(corpus.files, has_records);
    if (first != corpus.files.end()) detect_kind_from_file(*first, data, corpus);
    if (to_lower(corpus.files.at(0).extension()) == ".txt")
      warn_of_records_in_text(corpus.files[0], data);
    for (const Path& file : corpus.files) {
      if (!corpus.has_answers() || has_records(file)) continue;
      reject("{}: {} has prompts and answers, and {} has none. List them as separate sources",
             key_of(purpose), first->string(), file.string());
    }
  }
  const bool expects_answers =
      !corpora.empty() && corpora[0].names.names_answers() && data.field.empty();
  if (expects_answers && std::ranges::none_of(corpora, &Corpus::has_answers)) {
    const std::string problem =
        fmt::format(R"({} has no fields "{}" and "{}")", key_of(purpose),
                    join(data.prompt_field, "\", \""), data.completion_field);
    const auto holds_records = [&](const Corpus& corpus) {
      return std::ranges::any_of(corpus.files, has_records);
    };
    if (purpose == Purpose::training && std::ranges::any_of(corpora, holds_records))
      reject("{}. Check their spelling, or remove those two keys to train on plain text", problem);
    note("warning: {}, so it is taken as plain text", problem);
  }
}

std::vector<Corpus> list_corpora(const DataLocations& locations, const DataSection& data,
                                 Purpose purpose) {
  std::vector<Corpus> corpora;
  for (const DataSource& source : purpose == Purpose::training ? data.train : data.eval) {
    corpora.push_back({.files = find_corpus_files(locations, source.paths, purpose),
                       .names = {.text = source.field.empty() ? data.field : source.field,
                                 .prompt = data.prompt_field,
                                 .completion = data.completion_field},
                       .weight = source.weight,
                       .name = source.name});
  }
  return corpora;
}

// Removes the evaluation files from the training data. If nothing would be left, the run file must
// mean to evaluate on its training data, so they stay.
void leave_out_evaluation(Corpora& corpora) {
  std::set<Path> evaluated;
  for (const Corpus& corpus : corpora.eval) {
    for (const Path& file : corpus.files) evaluated.insert(canonical_location(file));
  }
  if (evaluated.empty()) return;
  const auto is_evaluated = [&](const Path& file) {
    return evaluated.contains(canonical_location(file));
  };
  const auto is_all_evaluated = [&](const Corpus& corpus) {
    return std::ranges::all_of(corpus.files, is_evaluated);
  };
  const bool leaves_nothing = std::ranges::all_of(corpora.train, is_all_evaluated);
  for (Corpus& corpus : corpora.train) {
    const auto first = std::ranges::find_if(corpus.files, is_evaluated);
    if (first == corpus.files.end()) continue;
    if (leaves_nothing || (corpus.weight > 0 && is_all_evaluated(corpus))) {
      note("warning: data.eval has {}, which is trained on. Its loss says nothing of new data",
           first->string());
      continue;
    }
    note("data.train: left out what data.eval has, such as {}", first->string());
    std::erase_if(corpus.files, is_evaluated);
  }
  std::erase_if(corpora.train, [](const Corpus& corpus) { return corpus.files.empty(); });
}

}  // namespace

Corpora find_corpora(const DataLocations& locations, const DataSection& data) {
  Corpora corpora{list_corpora(locations, data, Purpose::training),
                  list_corpora(locations, data, Purpose::evaluation)};
  leave_out_evaluation(corpora);
  find_kinds(corpora.train, data, Purpose::training);
  find_kinds(corpora.eval, data, Purpose::evaluation);
  for (const std::vector<Corpus>* list : {&corpora.train, &corpora.eval}) {
    const auto other = std::ranges::find(*list, !corpora.has_pairs(), &Corpus::has_pairs);
    if (other == list->end()) continue;
    reject(
        "some of the data is preference pairs, and {} is not. A run takes only one of the two. To "
        "fine-tune on the chosen answers, set data.completion_field = \"chosen\"",
        other->files[0].string());
  }
  return corpora;
}

std::string place_of(const Record& record, const Path& file) {
  return file.string() + (record.line > 0 ? fmt::format(":{}", record.line) : "") +
         (record.number > 0 ? fmt::format(", record {}", record.number) : "");
}

}  // namespace grappe
