// An entry's name is a hash of its files' stamps and of every setting that affects their ids.

#include "data/token_cache.h"

#include <algorithm>

#include "base/hash.h"
#include "base/parallel.h"
#include "base/text.h"
#include "data/cache_folder.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {
namespace {

// Increment this whenever the same input would give different ids or records.
constexpr std::string_view kCacheVersion = "6";

struct Entry {
  std::span<const RecordFile> files;
  int64_t bytes = 0;
  Path path{};  // without an extension
  std::optional<CachedIds> ids{};
};

class CacheFiller {
 public:
  CacheFiller(const TokenizerSetup& encoding, const EncodingRules& rules, std::span<Entry> entries)
      : encoding_(encoding), rules_(rules), entries_(entries) {}

  // First fills the entries that no other process has locked, then waits for the rest.
  void run() {
    for (const bool waits : {false, true}) {
      for (Entry& entry : entries_) {
        if (entry.ids) continue;
        File lock(entry.path.string() + ".lock", File::Mode::append);
        if (!lock.try_lock(File::Lock::exclusive, {})) {
          if (!waits) continue;
          note("waiting for another process to tokenize {}", entry.files[0].path.string());
          lock.lock();
        }
        entry.ids = read_cache_entry(entry.path);
        if (!entry.ids) fill_or_reuse(entry);
      }
    }
  }

 private:
  // Where file locks do not work, another writer may finish first and remove this one's file.
  void fill_or_reuse(Entry& entry) {
    try {
      entry.ids = fill(entry);
    } catch (const std::exception&) {
      entry.ids = read_cache_entry(entry.path);
      if (!entry.ids) throw;
    }
  }

  CachedIds fill(const Entry& entry) {
    if (!tokenizer_ && !encoding_.tokenizer_json.empty())
      tokenizer_.emplace(Tokenizer::parse(encoding_.tokenizer_json, encoding_.origin));
    const bool fits_uint16 =
        !rules_.has_answers && tokenizer_->size() <= 65536 && encoding_.end_id < 65536;
    CacheEntryWriter writer(entry.path, fits_uint16 ? 2 : 4, entry.files.size());
    if (writer.size() > 0) {
      note("tokenizing goes on in {}, after {} tokens",
           entry.files[std::min(writer.position().file, entry.files.size() - 1)].path.string(),
           writer.size());
    }
    try {
      encode_files(entry.files, writer.position(), tokenizer_, encoding_, rules_,
                   [&](const EncodedPart& part) {
                     writer.add(part);
                     if (status_.due()) show_progress(part.bytes_read);
                   });
    } catch (const InputError&) {
      writer.save_progress();
      throw;
    }
    return writer.finish();
  }

  void show_progress(int64_t done) {
    int64_t all = 0;
    for (const Entry& entry : entries_) {
      all += entry.bytes;
      done += entry.ids ? entry.bytes : 0;
    }
    status_.show(fmt::format("tokenizing: {} of {}", format_bytes(done), format_bytes(all)));
  }

  const TokenizerSetup& encoding_;
  const EncodingRules& rules_;
  std::span<Entry> entries_;
  std::optional<Tokenizer> tokenizer_;
  StatusLine status_;
};

// skips_broken is left out of the hash, so that turning it on resumes at the first broken record.
uint64_t hash_of_rules(const TokenizerSetup& encoding, const EncodingRules& rules) {
  Hasher key;
  key.add_field(fmt::format("{} {} {}", kCacheVersion, encoding.end_id, rules.has_answers));
  key.add_field(encoding.tokenizer_json);
  if (!rules.has_answers) return key.digest();
  if (rules.has_pairs) key.add_field("pairs");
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

struct Stamp {
  int64_t bytes = 0;
  std::string text{};
};

std::vector<Stamp> stamps_of(std::span<const RecordFile> files) {
  std::vector<Path> paths;
  for (const RecordFile& file : files) paths.push_back(file.path);
  const std::vector<Location> locations = locations_of(paths);
  std::vector<Stamp> stamps(files.size());
  for_each_index(std::ssize(files), concurrency_of(locations), [&](int64_t index) {
    stamps[index] = {locations[index].open()->size(), file_stamp(locations[index])};
  });
  return stamps;
}

std::string name_of_entry(std::span<const RecordFile> files, std::span<const Stamp> stamps,
                          uint64_t rules_hash) {
  Hasher key;
  key.add_field(to_hex(rules_hash));
  for (size_t index = 0; index < files.size(); ++index) {
    const auto& [path, names, options] = files[index];
    for (const std::string& part : {stamps[index].text, path.filename().string(), options.encoding,
                                    names.text, join(names.prompt, "\n"), names.completion}) {
      key.add_field(part);
    }
  }
  return to_hex(key.digest());
}

// The folders to look in. New entries are made in the last.
std::vector<Path> token_folders(const Path& shared) {
  std::vector<Path> folders;
  std::string first_error;
  const auto add = [&](const auto& make) {
    try {
      folders.push_back(make());
    } catch (const std::exception& error) {
      if (first_error.empty()) first_error = error.what();
    }
  };
  add([] { return private_folder(cache_folder(), "tokens"); });
  if (!shared.empty()) add([&] { return private_folder(shared, ".grappe-tokens"); });
  if (folders.empty())
    reject("{}. Set GRAPPE_CACHE to a folder where tokens can be kept", first_error);
  return folders;
}

}  // namespace

std::vector<CachedIds> cached_ids(std::span<const RecordFile> files, const TokenizerSetup& encoding,
                                  const EncodingRules& rules, const CacheOptions& options) {
  const uint64_t rules_hash = hash_of_rules(encoding, rules);
  const std::vector<Path> folders = token_folders(options.shared_folder);
  const std::vector<Stamp> all_stamps = stamps_of(files);
  std::vector<Entry> entries;
  while (!files.empty()) {
    Entry& entry = entries.emplace_back();
    const std::span stamps = std::span(all_stamps).last(files.size());
    size_t count = 0;
    for (; count < files.size() && entry.bytes < options.entry_bytes; ++count)
      entry.bytes += stamps[count].bytes;
    entry.files = files.first(count);
    files = files.subspan(count);
    const std::string name = name_of_entry(entry.files, stamps, rules_hash);
    for (const Path& folder : folders) {
      if (entry.ids) break;
      entry.path = folder / name;
      entry.ids = read_cache_entry(entry.path);
    }
  }
  CacheFiller(encoding, rules, entries).run();

  std::vector<CachedIds> cached;
  for (const Entry& entry : entries) {
    const RecordStats& tally = cached.emplace_back(entry.ids.value()).tally;
    if (tally.broken > 0 && !rules.skips_broken) reject_broken(tally.first_broken);
  }
  return cached;
}

}  // namespace grappe
