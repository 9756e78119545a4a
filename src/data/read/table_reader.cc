// Reads CSV and TSV files as RFC 4180 defines them. The delimiter is detected from the header row.

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "data/read/readers.h"
#include "data/read/text_input.h"

namespace grappe {
namespace {

constexpr size_t kMaxColumns = 10'000;
constexpr int kNoDelimiter = 256;

constexpr int kMaxTitleRows = 20;

bool is_blank_cell(const std::string& cell) {
  return cell.find_first_not_of(" \t") == std::string::npos;
}

class TableReader : public RecordReader {
 public:
  TableReader(const Readable& file, const ReadOptions& options, CorpusFormat format)
      : input_(file, options.encoding),
        options_(options),
        may_be_unquoted_(format == CorpusFormat::tsv) {
    while (is_line_end(byte_at(0)) && input_.reaches(0)) input_.take(1);
    if (input_.reaches(5) && input_.ahead().starts_with("sep=") && is_line_end(byte_at(5)))
      input_.take(6);  // Excel's hint is skipped, since the header shows the delimiter
    input_.take(size_of_title());
    choose_delimiter(0);
    may_be_unquoted_ |= delimiter_ == '\t';
    header_ = read_row(0);
    if (!header_.problem.empty())
      reject("{}:{}: {}", input_.name(), input_.line(), header_.problem);
    find_columns();
    input_.take(header_.size);
  }

  std::optional<Record> next() override {
    const size_t width = header_.cells.size();
    while (input_.reaches(0)) {
      Record record{.line = input_.line(), .all_fields = all_fields_};
      Row row = read_row(0);
      const std::string_view written = input_.ahead().substr(0, row.size - 1);
      const bool is_blank = std::ranges::all_of(row.cells, is_blank_cell) &&
                            (width != 1 || !written.starts_with('"'));
      if (may_be_unquoted_ && may_be_stray_quotes(written)) {
        row.problem =
            "a quote opens here and closes on a later line, yet each of these lines would be a "
            "whole row, too. Save the file as CSV or JSON Lines, whose quotes leave no doubt";
      }
      input_.take(row.size);
      // Concatenated files repeat their header.
      const bool repeats_header = width > 1 && row.cells == header_.cells;
      if (row.problem.empty() && (is_blank || repeats_header)) continue;
      while (row.cells.size() > width && is_blank_cell(row.cells.back())) row.cells.pop_back();
      record.problem = row.problem;
      if (row.problem.empty() && row.cells.size() != width) {
        record.problem = fmt::format(
            "the row has {}, and the header {}. Is a cell with the delimiter or a line end in it "
            "not in quotes?",
            count_of(std::ssize(row.cells), "cell"), width);
      }
      if (!record.problem.empty()) return record;
      for (const auto& [field, column] : columns_) {
        auto cell = std::make_shared<const std::string>(std::move(row.cells[column]));
        record.fields[field] = jinja::String{.text = *cell, .owner = cell};
      }
      return record;
    }
    return std::nullopt;
  }

  int64_t bytes_read() const override { return input_.bytes_read(); }

 private:
  struct Row {
    std::vector<std::string> cells;
    size_t size = 0;  // in the input, with its line end
    std::string problem;
  };
  static bool is_line_end(int byte) { return byte == '\n' || byte == '\r' || byte < 0; }

  // Returns -1 at the end.
  int byte_at(size_t at) {
    if (at > kMaxRecordBytes) input_.check_size(at, "Is a closing quote missing?");
    return input_.reaches(at) ? static_cast<unsigned char>(input_.ahead()[at]) : -1;
  }

  void find_columns() {
    all_fields_ = join(header_.cells, ", ").substr(0, 200);
    for (size_t column = 0; column < header_.cells.size(); ++column) {
      const std::string& cell = header_.cells[column];
      const std::string* field = options_.field_of(cell);
      if (field == nullptr) continue;
      // The first column that matches is kept, unless only a later one matches exactly.
      const auto [chosen, is_new] = columns_.emplace(*field, column);
      if (!is_new && header_.cells[chosen->second] != *field && cell == *field)
        chosen->second = column;
    }
  }

  // Chooses the delimiter that reveals a requested column, or else the most columns. A single
  // column has no delimiter, since a spreadsheet quotes only its own delimiter, which is then
  // unknown. Returns whether the row at `begin` has a requested column.
  bool choose_delimiter(size_t begin) {
    const auto is_wanted = [&](const std::string& cell) {
      return options_.field_of(cell) != nullptr;
    };
    std::pair<bool, size_t> best_score;
    int best = kNoDelimiter;
    for (const int delimiter : std::array<int, 5>{kNoDelimiter, ',', ';', '\t', '|'}) {
      delimiter_ = delimiter;
      const Row header = read_row(begin);
      const std::pair score(std::ranges::any_of(header.cells, is_wanted),
                            header.problem.empty() ? header.cells.size() : 0);
      if (score > best_score) {
        best_score = score;
        best = delimiter;
      }
    }
    delimiter_ = best;
    return best_score.first;
  }

  // Returns the size of the title: the rows above the first that names a requested column. They
  // count as a title only if each has at most one filled cell, or fewer than that header has.
  size_t size_of_title() {
    const auto filled = [](const Row& row) {
      return std::ssize(row.cells) - std::ranges::count_if(row.cells, is_blank_cell);
    };
    size_t header = 0;
    for (int rows = 0; !choose_delimiter(header); ++rows) {
      header += read_row(header).size;
      if (rows == kMaxTitleRows || !input_.reaches(header)) return 0;
    }
    const int64_t max_filled = std::max<int64_t>(1, filled(read_row(header)) - 1);
    for (size_t at = 0; at < header; at += read_row(at).size) {
      if (filled(read_row(at)) > max_filled) return 0;
    }
    return header;
  }

  // Reads from an opening quote. Returns nullopt if the closing one is missing or has text after
  // it.
  std::optional<std::string> read_quoted(size_t& at) {
    size_t end = at + 1;
    for (; byte_at(end) != '"' || byte_at(end + 1) == '"'; ++end) {
      if (byte_at(end) < 0) return std::nullopt;
      if (byte_at(end) == '"') ++end;
    }
    if (byte_at(end + 1) != delimiter_ && !is_line_end(byte_at(end + 1))) return std::nullopt;
    const size_t begin = at + 1;
    at = end + 1;
    return replaced(input_.ahead().substr(begin, end - begin), "\"\"", "\"");
  }

  // Whether a row that spans several lines could equally be several rows written without quoting.
  // An indented line or a doubled quote shows that it is one row.
  bool may_be_stray_quotes(std::string_view text) const {
    const auto holds = [&](std::string_view part) {
      return text.find(part) != std::string_view::npos;
    };
    const int64_t width = std::ssize(header_.cells);
    if (width < 2 || !holds("\n") || holds("\n\t") || holds("\"\"")) return false;
    for (size_t begin = 0; begin <= text.size();) {
      const std::string_view line = text.substr(begin, text.find('\n', begin) - begin);
      if (!line.empty() && std::ranges::count(line, delimiter_) + 1 != width) return false;
      begin += line.size() + 1;
    }
    return true;
  }

  // Does not consume the input. A broken row ends with its line.
  Row read_row(size_t row_begin) {
    Row row;
    for (size_t at = row_begin;; ++at) {
      const bool is_quoted = byte_at(at) == '"' && row.problem.empty();
      std::optional<std::string> cell = is_quoted ? read_quoted(at) : std::nullopt;
      // Much TSV is written with no quoting at all, and a quote is then just text.
      if (!cell && is_quoted && !may_be_unquoted_)
        row.problem =
            "a quoted cell does not end with its quote. A quote within it is written \"\"";
      if (!cell) {
        const size_t begin = at;
        while (byte_at(at) != delimiter_ && !is_line_end(byte_at(at))) ++at;
        cell = input_.ahead().substr(begin, at - begin);
      }
      if (row.cells.size() == kMaxColumns)
        reject("{}:{}: over {} columns", input_.name(), input_.line(), kMaxColumns);
      row.cells.push_back(std::move(*cell));
      row.size = at + 1 - row_begin;
      if (is_line_end(byte_at(at))) return row;
    }
  }

  TextInput input_;
  ReadOptions options_;
  bool may_be_unquoted_;
  int delimiter_ = kNoDelimiter;
  Row header_;
  std::string all_fields_;
  std::map<std::string, size_t> columns_;  // by field
};

}  // namespace

std::unique_ptr<RecordReader> read_table(const Readable& file, const ReadOptions& options,
                                         CorpusFormat format) {
  return std::make_unique<TableReader>(file, options, format);
}

}  // namespace grappe
