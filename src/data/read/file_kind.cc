// Names are matched against fixed lists, in lower case and without their compression suffix.

#include "data/read/file_kind.h"

#include <array>

#include "base/text.h"

namespace grappe {
namespace {

// Each list has a space before and after every name.
constexpr std::string_view kCompressions = " .gz .zst .zstd .xz .bz2 ";
constexpr std::string_view kMarkdown = " .md .markdown .mdx .rst .adoc .org .tex .text ";
constexpr std::string_view kCode =
    " .asm .bash .c .cc .cjs .clj .cmake .cpp .cs .css .cu .cuh .cxx .dart .el .erl .ex .exs .f90"
    " .go .gradle .groovy .h .hh .hpp .hs .htm .html .java .jl .js .jsx .kt .lean .lisp .lua .m"
    " .mjs .ml .mm .nim .nix .php .pl .proto .ps1 .py .pyi .r .rb .rs .scala .scm .scss .sh .sol"
    " .sql .sv .svelte .swift .tf .toml .ts .tsx .v .vhd .vue .yaml .yml .zig .zsh ";
constexpr std::string_view kCodeFiles = " cmakelists.txt dockerfile makefile requirements.txt ";
constexpr std::string_view kMetadataFiles =
    " config.json dataset_dict.json dataset_info.json dataset_infos.json state.json package.json"
    " package-lock.json tsconfig.json license.txt licence.txt license.md copying.txt notice.txt ";

bool is_listed(std::string_view list, const std::string& name) {
  return !name.empty() && name.find(' ') == std::string::npos &&
         list.find(" " + name + " ") != std::string_view::npos;
}

bool is_compressed(const Path& file) {
  return is_listed(kCompressions, to_lower(file.extension()));
}

Path uncompressed_name(const Path& file) {
  return to_lower(is_compressed(file) ? file.stem() : file.filename());
}

std::optional<CorpusFormat> known_format(const Path& file) {
  constexpr std::array<std::pair<std::string_view, CorpusFormat>, 11> kFormats = {{
      {".txt", CorpusFormat::text},
      {".jsonl", CorpusFormat::json},
      {".ndjson", CorpusFormat::json},
      {".json", CorpusFormat::json},
      {".csv", CorpusFormat::csv},
      {".tsv", CorpusFormat::tsv},
      {".parquet", CorpusFormat::parquet},
      {".arrow", CorpusFormat::arrow},
      {".npy", CorpusFormat::npy},
      {".bin", CorpusFormat::bin},
      {".idx", CorpusFormat::bin},
  }};
  const Path name = uncompressed_name(file);
  const std::string extension = name.extension();
  for (const auto& [known, format] : kFormats) {
    if (extension == known && (format < CorpusFormat::parquet || !is_compressed(file)))
      return format;
  }
  if (is_listed(kMarkdown, extension) || is_listed(kCode, extension) || is_listed(kCodeFiles, name))
    return CorpusFormat::text;
  return std::nullopt;
}

}  // namespace

CorpusFormat corpus_format(const Path& file) {
  if (const auto format = known_format(file)) return *format;
  const bool is_workbook = is_listed(" .xlsx .xls .ods ", to_lower(file.extension()));
  reject("{}: Grappe reads {}. {}", file.string(), kKnownFiles,
         is_workbook ? "Save the sheet as CSV UTF-8" : "Rename, unpack or convert this one");
}

FileKind kind_in_folder(const Path& name) {
  const Path base = uncompressed_name(name);
  // Hugging Face's datasets caches the results of map and filter beside the data.
  const bool is_cache = base.native().starts_with("cache-") && base.extension() == ".arrow";
  if (is_cache || is_listed(kMetadataFiles, base)) return FileKind::metadata;
  if (base == "readme.md" && !name.has_parent_path()) return FileKind::readme;
  if (is_listed(kCodeFiles, base) || is_listed(kCode, base.extension())) return FileKind::code;
  if (is_listed(kMarkdown, base.extension())) return FileKind::markdown;
  const std::optional<CorpusFormat> format = known_format(name);
  if (!format) return FileKind::other;
  return format == CorpusFormat::text ? FileKind::text : FileKind::records;
}

}  // namespace grappe
