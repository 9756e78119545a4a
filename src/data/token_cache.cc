#include "data/token_cache.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/console.h"
#include "base/hash.h"
#include "base/system.h"
#include "base/text.h"

namespace grappe {
namespace {

// Raise it whenever the same input would give other ids, or other records.
constexpr std::string_view kCacheVersion = "4";
constexpr double kSecondsBetweenMarks = 2;

// An entry is NAME.ids, and NAME.json, which says how much of that is on disk for sure.
struct Progress {
  bool is_done = false;
  int width = 4;
  int64_t bytes = 0;
  Bookmark bookmark{};
  Tally tally{};
  std::vector<int64_t> file_sizes{};

  // Nothing is done of an entry that is missing or damaged.
  static Progress of(const Path& entry) {
    try {
      const Json json = read_json_object(entry.string() + ".json");
      const Progress progress{json.at("done"),  json.at("width"),
                              json.at("bytes"), {json.at("file"), json.at("passed")},
                              json.at("tally"), json.at("file_sizes")};
      const int64_t size = File(entry.string() + ".ids", File::Mode::read).size();
      const bool fits = progress.is_done ? size == progress.bytes : size >= progress.bytes;
      return fits && (progress.width == 2 || progress.width == 4) ? progress : Progress();
    } catch (const std::exception&) {
      return {};
    }
  }

  void save(const Path& entry) const {
    write_json_file(entry.string() + ".json", {{"done", is_done},
                                               {"width", width},
                                               {"bytes", bytes},
                                               {"file", bookmark.file},
                                               {"passed", bookmark.records},
                                               {"tally", tally},
                                               {"file_sizes", file_sizes}});
  }
};

struct Entry {
  std::span<const RecordFile> files;
  int64_t bytes = 0;
  Path path{};  // without an extension
  Progress progress{};
};

class CacheFiller {
 public:
  CacheFiller(const TextEncoding& encoding, const EncodingRules& rules, std::span<Entry> entries)
      : encoding_(encoding), rules_(rules), entries_(entries) {}

  // First the entries that nobody else is at, and then a wait for the others.
  void run() {
    for (const bool waits : {false, true}) {
      for (Entry& entry : entries_) {
        if (entry.progress.is_done) continue;
        File lock(entry.path.string() + ".lock", File::Mode::append);
        if (!lock.try_lock(File::Lock::exclusive, {})) {
          if (!waits) continue;
          note("waiting for another process to tokenize {}", entry.files[0].path.string());
          lock.lock();
        }
        entry.progress = Progress::of(entry.path);
        if (!entry.progress.is_done) fill(entry);
      }
    }
  }

 private:
  void fill(Entry& entry) {
    if (!tokenizer_ && !encoding_.tokenizer_json.empty())
      tokenizer_.emplace(Tokenizer::parse(encoding_.tokenizer_json, encoding_.origin));
    Progress& progress = entry.progress;
    const bool is_narrow =
        !rules_.has_answers && tokenizer_->size() <= 65536 && encoding_.end_id < 65536;
    progress.file_sizes.resize(entry.files.size());
    progress.width = is_narrow ? 2 : 4;
    if (progress.bytes > 0) {
      note("tokenizing goes on in {}, after {} tokens",
           entry.files[std::min(progress.bookmark.file, entry.files.size() - 1)].path.string(),
           progress.bytes / progress.width);
    }
    remove_partial_files(entry.path.string() + ".json");
    File out(entry.path.string() + ".ids", File::Mode::append);
    out.truncate(progress.bytes);
    Stopwatch since_mark;
    const auto mark = [&] {
      out.sync();
      progress.save(entry.path);
      since_mark = {};
    };
    mark();
    std::vector<uint16_t> narrow;
    const auto take = [&](const EncodedPart& part) {
      if (is_narrow) narrow.assign(part.ids.begin(), part.ids.end());
      out.write(is_narrow ? std::as_bytes(std::span(narrow)) : std::as_bytes(std::span(part.ids)));
      progress.bytes += std::ssize(part.ids) * progress.width;
      progress.bookmark = part.end;
      progress.tally.add(part.tally);
      for (const auto& [file, size] : part.file_sizes) progress.file_sizes[file] += size;
      if (since_mark.seconds() >= kSecondsBetweenMarks) mark();
      if (status_.due()) show(part.bytes_read);
    };
    try {
      encode_files(entry.files, progress.bookmark, tokenizer_, encoding_, rules_, take);
    } catch (const InputError&) {
      mark();
      throw;
    }
    progress.is_done = true;
    mark();
  }

  void show(int64_t done) {
    int64_t all = 0;
    for (const Entry& entry : entries_) {
      all += entry.bytes;
      done += entry.progress.is_done ? entry.bytes : 0;
    }
    status_.show(fmt::format("tokenizing: {} of {}", format_bytes(done), format_bytes(all)));
  }

  const TextEncoding& encoding_;
  const EncodingRules& rules_;
  std::span<Entry> entries_;
  std::optional<Tokenizer> tokenizer_;
  StatusLine status_;
};

// Whether broken records are skipped is not in it: turning that on goes on from the first of them.
uint64_t hash_of_rules(const TextEncoding& encoding, const EncodingRules& rules) {
  Hasher key;
  key.add_field(fmt::format("{} {} {}", kCacheVersion, encoding.end_id, rules.has_answers));
  key.add_field(encoding.tokenizer_json);
  if (!rules.has_answers) return key.digest();
  const ChatFormat& chat = encoding.chat;
  const bool uses_time =
      (chat.source + chat.tool_use_source).find("strftime_now") != std::string::npos;
  key.add_field(
      Json({rules.vocabulary, encoding.stop_ids, chat.special_tokens, uses_time ? chat.time : 0})
          .dump());
  key.add_field(chat.source);
  key.add_field(chat.tool_use_source);
  return key.digest();
}

std::string name_of_entry(std::span<const RecordFile> files, uint64_t rules_hash) {
  Hasher key;
  key.add_field(to_hex(rules_hash));
  for (const auto& [path, names, options] : files) {
    for (const std::string& part : {file_stamp(path), path.filename().string(), options.encoding,
                                    names.text, join(names.prompt, "\n"), names.completion}) {
      key.add_field(part);
    }
  }
  return to_hex(key.digest());
}

Path writable_folder(const Path& shared) {
  std::error_code error;
  if (!shared.empty()) std::filesystem::create_directories(shared / "tokens", error);
  if (!shared.empty() && !error) return shared / "tokens";
  try {
    make_folders(cache_folder() / "tokens");
  } catch (const InputError& refusal) {
    reject("{}. Set GRAPPE_CACHE to a folder where tokens can be kept", refusal.what());
  }
  return cache_folder() / "tokens";
}

}  // namespace

Path cache_folder() {
  const std::string chosen = environment("GRAPPE_CACHE");
  return chosen.empty() ? user_cache_folder() / "grappe" : Path(chosen);
}

std::string file_stamp(const Path& file) {
  struct stat status {};
  if (::fstat(File(file, File::Mode::read).descriptor(), &status) != 0)
    fail("cannot inspect {}", file.string());
  return fmt::format("{} {} {}.{} {}.{}", std::filesystem::canonical(file).string(), status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec);
}

std::vector<CachedIds> cached_ids(std::span<const RecordFile> files, const TextEncoding& encoding,
                                  const EncodingRules& rules, const CacheOptions& options) {
  const uint64_t rules_hash = hash_of_rules(encoding, rules);
  std::vector<Entry> entries;
  while (!files.empty()) {
    Entry& entry = entries.emplace_back();
    size_t count = 0;
    while (count < files.size() && entry.bytes < options.entry_bytes)
      entry.bytes += File(files[count++].path, File::Mode::read).size();
    entry.files = files.first(count);
    files = files.subspan(count);
    const std::string name = name_of_entry(entry.files, rules_hash);
    entry.path = cache_folder() / "tokens" / name;
    entry.progress = Progress::of(entry.path);
    if (!entry.progress.is_done) entry.path = writable_folder(options.shared_folder) / name;
  }
  CacheFiller(encoding, rules, entries).run();

  std::vector<CachedIds> cached;
  for (const auto& [own_files, bytes, path, progress] : entries) {
    if (progress.tally.broken > 0 && !rules.skips_broken)
      reject_broken(progress.tally.first_broken);
    cached.push_back({path.string() + ".ids", progress.width, progress.tally, progress.file_sizes});
  }
  return cached;
}

}  // namespace grappe
