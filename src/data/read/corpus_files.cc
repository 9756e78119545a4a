// Local patterns use glob(3), extended with "**". Matching files on the hub are downloaded.

#include "data/read/corpus_files.h"

#include <fnmatch.h>
#include <glob.h>

#include <algorithm>
#include <optional>

#include <set>
#include "base/error.h"
#include "base/text.h"
#include "config/run_file.h"
#include "io/console.h"
#include "io/location.h"

namespace grappe {
namespace {

constexpr int64_t kMaxCardBytes = 64'000'000;

bool is_ignored(const std::filesystem::directory_entry& entry) {
  const Path& path = entry.path();
  const std::string name = path.filename();
  if (name.starts_with('.')) return true;
  return entry.is_directory() && (name == "node_modules" || name == "__pycache__" ||
                                  std::filesystem::exists(path / "pyvenv.cfg") ||
                                  std::filesystem::exists(path / "run.json"));
}

std::vector<Path> expand(const Path& folder, const std::string& pattern);

// Appends the pattern's matches in the folder and in all its subfolders.
void expand_below(const Path& folder, const std::string& pattern, std::vector<Path>& matches) {
  std::ranges::move(expand(folder, pattern), std::back_inserter(matches));
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.is_directory() && !entry.is_symlink() && !is_ignored(entry))
      expand_below(entry, pattern, matches);
  }
}

std::vector<Path> expand(const Path& folder, const std::string& pattern) {
  if (Path literal = resolve_path(folder, pattern); std::filesystem::exists(literal))
    return {literal};
  // Megatron names a .bin and .idx pair by their common prefix.
  if (Path index = resolve_path(folder, pattern + ".idx"); std::filesystem::exists(index))
    return {index};
  if (const size_t globstar = ("/" + pattern).find("/**/"); globstar != std::string::npos) {
    std::vector<Path> matches;
    for (const Path& top : expand(folder, globstar == 0 ? "." : pattern.substr(0, globstar))) {
      if (std::filesystem::is_directory(top))
        expand_below(top, pattern.substr(globstar + 3), matches);
    }
    return matches;
  }
  std::string escaped;  // the folder's own name must match literally
  for (const char byte : folder.string()) {
    if (std::string_view("*?[\\").find(byte) != std::string_view::npos) escaped += '\\';
    escaped += byte;
  }
  glob_t found{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&found, globfree);
  if (::glob(resolve_path(escaped, replaced(pattern, "\\", "/")).c_str(), GLOB_NOSORT, nullptr,
             &found) != 0)
    return {};
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

std::vector<Path> files_of_folder(const Path& folder, Purpose purpose) {
  constexpr auto kFollowLinks = std::filesystem::directory_options::follow_directory_symlink;
  std::vector<ListedFile> listed;
  for (std::filesystem::recursive_directory_iterator entry(folder, kFollowLinks), end; entry != end;
       ++entry) {
    const Path& path = entry->path();
    if (is_ignored(*entry)) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      listed.push_back({path.lexically_relative(folder),
                        entry->is_regular_file() ? static_cast<int64_t>(entry->file_size()) : 0});
    }
  }
  const Path card = folder / "README.md";
  std::vector<Path> files;
  for (const std::string& name : data_files_among(
           listed, std::filesystem::is_regular_file(card) ? read_file(card, kMaxCardBytes) : "",
           purpose, (folder / "").parent_path().native())) {
    files.push_back(folder / name);
  }
  return files;
}

std::vector<Path> local_files(const Path& folder, const std::string& pattern, Purpose purpose) {
  const std::string full_pattern = std::filesystem::absolute(resolve_path(folder, pattern));
  const std::vector<Path> matches = expand(folder, pattern);
  if (matches.empty()) {
    const bool looks_like_hub_name =
        std::ranges::count(pattern, '/') == 1 && pattern.find_first_of(".*") == std::string::npos;
    reject("{}: no data file matches {}: there is nothing of that name{}", key_of(purpose),
           full_pattern,
           looks_like_hub_name ? fmt::format(". If you mean a data set on the hub, write {}{}",
                                             kHubDataPrefix, pattern)
                               : "");
  }
  std::vector<Path> files;
  for (const Path& path : matches) {
    if (std::filesystem::is_directory(path)) {
      std::ranges::move(files_of_folder(path, purpose), std::back_inserter(files));
    } else {
      corpus_format(path);  // rejects an unknown format
      files.push_back(path);
    }
  }
  if (files.empty())
    reject("{}: no data file matches {}. Grappe reads {}", key_of(purpose), full_pattern,
           kKnownFiles);
  return files;
}

// As in a local pattern, only "**" matches a slash.
bool matches_pattern(const Path& pattern, const Path& name) {
  const std::string& text = pattern.native();
  const size_t globstar = ("/" + text).find("/**/");
  if (globstar == std::string::npos)
    return ::fnmatch(text.c_str(), name.c_str(), FNM_PATHNAME) == 0;
  const std::string before = text.substr(0, globstar);
  std::string levels;
  for (auto depth = std::ranges::count(name.native(), '/'); depth >= 0; --depth, levels += "*/") {
    if (matches_pattern(before + levels + text.substr(globstar + 3), name)) return true;
  }
  return false;
}

// The objects below a prefix, without hidden ones and those of run directories.
std::vector<ListedFile> list_objects(const Location& folder) {
  const std::vector<S3Object::Entry> entries = folder.object().list(S3Object::Depth::all);
  std::vector<std::string> runs;
  for (const S3Object::Entry& entry : entries) {
    if (entry.name.ends_with("/run.json")) runs.push_back(Path(entry.name).parent_path() / "");
  }
  std::vector<ListedFile> listed;
  for (const S3Object::Entry& entry : entries) {
    const auto is_inside = [&](const std::string& run) { return entry.name.starts_with(run); };
    if (("/" + entry.name).find("/.") == std::string::npos && std::ranges::none_of(runs, is_inside))
      listed.push_back({entry.name, entry.info.size});
  }
  return listed;
}

std::vector<Path> files_of_prefix(const Location& folder, Purpose purpose) {
  const std::vector<ListedFile> listed = list_objects(folder);
  const bool has_card = std::ranges::count(listed, "README.md", &ListedFile::name) > 0;
  std::vector<Path> files;
  for (const std::string& name :
       data_files_among(listed, has_card ? (folder / "README.md").read(kMaxCardBytes) : "", purpose,
                        folder.string()))
    files.push_back(folder.path() / name);
  return files;
}

std::vector<Path> matches_in_bucket(const Location& pattern, Purpose purpose) {
  const std::string text = pattern.string();
  const size_t wildcard = text.find_first_of("*?[");
  if (wildcard == std::string::npos) return files_of_prefix(pattern, purpose);
  const size_t slash = text.rfind('/', wildcard);
  const Location top = pattern.at(text.substr(0, slash));
  std::vector<Path> files;
  std::set<Path> folders;
  for (const auto& [name, bytes] : list_objects(top)) {
    for (Path match = name; !match.empty(); match = match.parent_path()) {
      if (!matches_pattern(text.substr(slash + 1), match)) continue;
      if (match == name) {
        files.push_back(top.path() / name);
      } else {
        folders.insert(match);
      }
    }
  }
  for (const Path& folder : folders)
    std::ranges::move(files_of_prefix(top / folder, purpose), std::back_inserter(files));
  return files;
}

std::vector<Path> bucket_files(const Location& pattern, Purpose purpose) {
  std::vector<Path> files;
  for (const Location& literal : {pattern, pattern.at(pattern.string() + ".idx")}) {
    if (files.empty() && literal.is_file()) files = {literal.path()};
  }
  if (files.empty()) files = matches_in_bucket(pattern, purpose);
  if (files.empty() && !pattern.is_folder()) {
    reject("{}: no data file matches {}: there is nothing of that name", key_of(purpose),
           pattern.string());
  }
  if (files.empty())
    reject("{}: no data file matches {}. Grappe reads {}", key_of(purpose), pattern.string(),
           kKnownFiles);
  std::ranges::for_each(files, corpus_format);  // rejects an unknown format
  return files;
}

// hf://datasets/OWNER/NAME[@REVISION][/FILE, FOLDER or PATTERN]
std::vector<Path> remote_files(const DataLocations& locations, std::string address,
                               Purpose purpose) {
  while (address.ends_with('/')) address.pop_back();
  const size_t owner_end = address.find('/', kHubDataPrefix.size());
  if (owner_end == std::string::npos)
    reject("{}: write {} as {}OWNER/NAME", key_of(purpose), address, kHubDataPrefix);
  const size_t name_end = std::min(address.find('/', owner_end + 1), address.size());
  const std::unique_ptr<RemoteFolder> remote = locations.open_remote(
      address.substr(kHubDataPrefix.size(), name_end - kHubDataPrefix.size()));
  const std::string inner = address.substr(std::min(name_end + 1, address.size()));
  const std::string prefix = inner.empty() ? "" : inner + "/";

  std::vector<std::string> names;
  std::vector<ListedFile> below;
  std::string card;
  for (const auto& [name, bytes] : remote->files()) {
    if (Path(name).filename().native().starts_with('.')) continue;
    if (name == inner || ::fnmatch(inner.c_str(), name.c_str(), 0) == 0) names.push_back(name);
    if (name.starts_with(prefix)) below.push_back({name.substr(prefix.size()), bytes});
    if (inner.empty() && name == "README.md") card = read_file(remote->fetch(name), kMaxCardBytes);
  }
  if (names.empty()) {
    for (const std::string& name : data_files_among(below, card, purpose, address))
      names.push_back(prefix + name);
  }
  if (names.empty())
    reject("{}: no data file matches {}. Grappe reads {}", key_of(purpose), address, kKnownFiles);
  std::ranges::for_each(names, corpus_format);  // rejects unknown formats before the download
  std::vector<Path> files;
  files.reserve(names.size());
  for (const std::string& name : names) files.push_back(remote->fetch(name));
  return files;
}

}  // namespace

std::string_view key_of(Purpose purpose) {
  return purpose == Purpose::training ? "data.train" : "data.eval";
}

std::vector<Path> find_corpus_files(const DataLocations& locations,
                                    std::span<const std::string> patterns, Purpose purpose) {
  std::vector<Path> all;
  for (const std::string& pattern : patterns) {
    std::vector<Path> files;
    if (pattern.starts_with(kHubDataPrefix)) {
      files = remote_files(locations, pattern, purpose);
    } else {
      files = is_in_bucket(pattern) ? bucket_files(pattern, purpose)
                                    : local_files(locations.folder, pattern, purpose);
    }
    for (Path& file : files) {
      if (to_lower(file.extension()) == ".idx")
        file.replace_extension(file.extension() == ".IDX" ? ".BIN" : ".bin");
      if (!is_in_bucket(file) && !std::filesystem::is_regular_file(file))
        reject("{}: {} is not a regular file", key_of(purpose), file.string());
    }
    std::ranges::sort(files, {}, [](const Path& path) { return path.native(); });
    files.erase(std::ranges::unique(files).begin(), files.end());
    all.insert(all.end(), files.begin(), files.end());
  }
  return all;
}

}  // namespace grappe
