// Files are filtered first by kind (records, text or source code), and then by split.

#include "data/read/folder_contents.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "data/jinja/strings.h"
#include "data/read/file_kind.h"
#include "io/console.h"

namespace grappe {
namespace {

using Names = std::vector<std::string>;

enum class Split { train, validation, test, unnamed };

constexpr std::array<std::pair<std::string_view, Split>, 10> kSplitWords = {{
    {"train", Split::train},
    {"training", Split::train},
    {"validation", Split::validation},
    {"valid", Split::validation},
    {"val", Split::validation},
    {"dev", Split::validation},
    {"test", Split::test},
    {"testing", Split::test},
    {"eval", Split::test},
    {"evaluation", Split::test},
}};
constexpr std::string_view kWordEnds = "-._ 0123456789/";

// Returns the split of the first word in the text that names one.
Split split_in(std::string_view text) {
  const std::string lower = to_lower(std::string(text));
  for (size_t begin = 0; begin < lower.size();) {
    const size_t end = std::min(lower.find_first_of(kWordEnds, begin), lower.size());
    for (const auto& [word, split] : kSplitWords) {
      if (lower.compare(begin, end - begin, word) == 0) return split;
    }
    begin = end + 1;
  }
  return Split::unnamed;
}

Split split_by_folder(const std::string& name) {
  return split_in(Path(name).parent_path().native());
}
Split split_by_file(const std::string& name) { return split_in(Path(name).filename().native()); }

// In the names of books or source files, such words occur by chance. There, only a whole name such
// as train/ or test.txt counts as a split.
Split split_by_whole_name(const std::string& name) {
  const std::string first = to_lower(name.substr(0, name.find_first_of("./")));
  const bool is_word = first.find_first_of(kWordEnds) == std::string::npos;
  return is_word ? split_in(first) : Split::unnamed;
}

using Splits = std::map<Split, Names>;

Splits group(const Names& names, Split (*split_of)(const std::string&)) {
  Splits splits;
  for (const std::string& name : names) splits[split_of(name)].push_back(name);
  return splits;
}

bool has_no_named_split(const Splits& splits) {
  return splits.empty() || splits.begin()->first == Split::unnamed;
}

Splits find_splits(const Names& names, bool are_documents) {
  Splits splits = group(names, split_by_folder);
  if (has_no_named_split(splits)) splits = group(names, split_by_file);
  const size_t unnamed = splits.contains(Split::unnamed) ? splits[Split::unnamed].size() : 0;
  return are_documents && 2 * unnamed > names.size() ? group(names, split_by_whole_name) : splits;
}

// The hub names its uploads data/SPLIT-00000-of-00003.parquet. Splits such as train_sft and
// train_gen must not be mixed.
void reject_several_splits(const Names& names, std::string_view folder) {
  std::set<std::string> splits;
  for (const std::string& name : names) {
    const size_t of = name.find("-of-");
    if (name.starts_with("data/") && of != std::string::npos && of > 11 && name[of - 6] == '-')
      splits.insert(name.substr(0, of - 6));
  }
  if (splits.size() < 2) return;
  reject("{} has several such splits: {}. Name one, as in \"{}/{}-*\"", folder,
         join(Names(splits.begin(), splits.end()), ", "), folder, *splits.begin());
}

void reject_several_configurations(const Names& names, std::string_view card,
                                   std::string_view folder) {
  constexpr std::string_view kKey = "config_name:";
  if (!card.starts_with("---")) return;
  std::set<std::string> configurations;
  for (const std::string_view line : jinja::split_lines(card.substr(0, card.find("\n---")))) {
    if (const size_t key = line.find(kKey); key != std::string_view::npos)
      configurations.emplace(jinja::strip(line.substr(key + kKey.size())));
  }
  std::set<std::string> folders;
  for (const std::string& name : names) folders.insert(Path(name).parent_path());
  if (configurations.size() < 2 || names.size() < 2) return;
  reject("{} has several configurations: {:.300}. Name the files of one, as in \"{}/{}\"", folder,
         join(Names(configurations.begin(), configurations.end()), ", "), folder,
         folders.size() > 1 ? *folders.rbegin() : names.front());
}

struct FilesByKind {
  std::map<FileKind, Names> names;
  std::map<FileKind, int64_t> bytes;

  Names of(std::initializer_list<FileKind> kinds) {
    Names all;
    for (const FileKind kind : kinds) all.insert(all.end(), names[kind].begin(), names[kind].end());
    return all;
  }

  // A repository's test data does not make it a data set, nor do a data set's scripts make it code.
  bool is_source_tree() {
    const Names data = of({FileKind::records, FileKind::text});
    const size_t sources = names[FileKind::code].size() + names[FileKind::markdown].size();
    if (sources <= data.size() || group(data, split_by_whole_name).contains(Split::train))
      return false;
    if (sources >= 10 * data.size()) return true;
    const int64_t source_bytes = bytes[FileKind::code] + bytes[FileKind::markdown];
    const int64_t data_bytes = bytes[FileKind::records] + bytes[FileKind::text];
    return source_bytes > data_bytes;
  }
};

Names take_split(Splits& splits, Purpose purpose, std::string_view folder) {
  const std::vector<Split> wanted =
      purpose == Purpose::training
          ? std::vector{Split::train, Split::unnamed}
          : std::vector{Split::validation, Split::test, Split::train, Split::unnamed};
  for (const Split split : wanted) {
    if (const auto found = splits.find(split); found != splits.end())
      return std::move(splits.extract(found).mapped());
  }
  reject("{} has only data for evaluation, such as {}. To train on it, name its files", folder,
         splits.begin()->second.front());
}

void note_left_out(std::string_view opening, const Names& names, std::string_view reason,
                   std::string_view folder) {
  if (names.empty()) return;
  note("data: {} {} {}, such as {}", opening, count_of(std::ssize(names), "file"), reason,
       (Path(folder) / std::ranges::min(names)).string());
}

}  // namespace

Names data_files_among(std::span<const ListedFile> files, std::string_view card, Purpose purpose,
                       std::string_view folder) {
  FilesByKind kinds;
  for (const auto& [name, bytes] : files) {
    const FileKind kind = kind_in_folder(name);
    kinds.names[kind].push_back(name);
    kinds.bytes[kind] += bytes;
  }
  using enum FileKind;
  const bool is_source = kinds.is_source_tree();
  const bool has_records = !is_source && !kinds.names[records].empty();
  Names data;
  Names left_out;
  if (is_source) {
    data = kinds.of({text, markdown, readme, code});
    left_out = kinds.of({records, other});
  } else if (has_records) {
    data = kinds.of({records, text});
    left_out = kinds.of({markdown, code, other});
  } else {
    data = kinds.of({text, markdown});
    left_out = kinds.of({code, other});
  }
  if (data.empty()) return {};
  note_left_out("left out", left_out, "of other kinds", folder);

  Splits splits = is_source ? group(data, split_by_whole_name) : find_splits(data, !has_records);
  // A repository's test/ and train.py are part of its code.
  const auto is_in_folder = [](const std::string& name) { return Path(name).has_parent_path(); };
  const bool is_all_in_splits = splits.contains(Split::train) && splits.size() > 1 &&
                                !splits.contains(Split::unnamed) &&
                                std::ranges::all_of(data, is_in_folder);
  if (is_source && !is_all_in_splits) return data;
  Names taken = take_split(splits, purpose, folder);
  reject_several_splits(taken, folder);
  if (has_records) reject_several_configurations(taken, card, folder);
  if (purpose == Purpose::evaluation) return taken;
  if (const auto unnamed = splits.extract(Split::unnamed)) {
    note(
        "warning: {} is taken for the train split of {}, so {} of no split, such as {}, {} left "
        "out. "
        "To train on all, write \"{}/*\"",
        taken.front(), folder, count_of(std::ssize(unnamed.mapped()), "file"),
        std::ranges::min(unnamed.mapped()), unnamed.mapped().size() == 1 ? "is" : "are", folder);
  }
  Names rest;
  for (const auto& [split, names] : splits) rest.insert(rest.end(), names.begin(), names.end());
  note_left_out("training leaves out", rest, "outside the train split", folder);
  return taken;
}

}  // namespace grappe
