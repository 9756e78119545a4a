// A bucket cannot rename, so a generation copies the small files of the one before it.
#include "io/s3/bucket_fence.h"

#include "base/json.h"
#include "base/parallel.h"
#include "base/text.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr const char* kHolderFile = "holder.json";
constexpr const char* kCommitFile = "commit.json";

}  // namespace

BucketFence::Holder BucketFence::read_holder() const {
  const Location file = root() / kHolderFile;
  const std::optional<S3Object::Contents> stored = file.object().read_start(1000);
  if (!stored) return {};
  const Json json = parse_json(stored->bytes, file.string());
  return reading_json(file.string(), [&] {
    return Holder{json.at("generation"), json.at("secured"), stored->info.etag};
  });
}

// The random id tells this write from an equal one of another machine.
bool BucketFence::swap_holder(const Holder& before, int64_t secured) const {
  const Json json = {{"generation", generation_}, {"secured", secured}, {"id", random_hex(8)}};
  return (root() / kHolderFile).object().put(to_text(json) + "\n", before.etag);
}

void BucketFence::require_held(const Holder& holder) const {
  if (holder.generation == generation_) return;
  raise_bucket_error(folder().object().name(),
                     fmt::format("cannot write to {}: generation {} holds it, and this is {}",
                                 run_directory_.string(), holder.generation, generation_));
}

void BucketFence::check() const { require_held(read_holder()); }

std::optional<int64_t> BucketFence::take() const {
  while (true) {
    const Holder before = read_holder();
    if (before.generation >= generation_) return std::nullopt;
    if (swap_holder(before, before.secured)) return before.generation;
  }
}

void BucketFence::inherit(int64_t earlier) const {
  const std::vector<Location> files = folder_of(earlier).entries();
  for_each_index(std::ssize(files), kBucketConcurrency, [&](int64_t index) {
    const Path name = files[index].path().filename();
    const std::string contents = files[index].read_if_there(INT32_MAX);
    if (contents.empty()) return;
    if (name != kCommitFile) return (folder() / name).write(contents);
    const Json commit = parse_json(contents, files[index].string());
    check();
    (run_directory_ / commit.at("file").get<std::string>())
        .object()
        .put(commit.at("contents").get<std::string>(), "");
  });
}

void BucketFence::secure() const {
  const Holder holder = read_holder();
  require_held(holder);
  if (holder.secured == generation_) return;
  if (holder.secured > 0) inherit(holder.secured);
  if (!swap_holder(holder, generation_)) return check();
  std::vector<std::string> obsolete;
  for (const S3Object::Entry& entry : root().object().list(S3Object::Depth::all)) {
    const std::string first = entry.name.substr(0, entry.name.find('/'));
    if (parse_integer(first).value_or(generation_) < generation_) obsolete.push_back(entry.name);
  }
  root().object().remove_below(obsolete);
}

bool BucketFence::replace(const Location& file, const std::string& etag,
                          const WriteContents& write) const {
  check();
  return file.object().upload(write, etag);
}

void BucketFence::write(const Location& file, const WriteContents& write) const {
  if (file.path().parent_path() == folder().path()) {
    check();
    file.write(write);
    return check();  // or the next generation may have missed it
  }
  if (!replace(file, file.info().value_or(FileInfo()).etag, write))
    raise_bucket_error(file.object().name(), file.string() + " has another writer");
}

bool BucketFence::commit(const Location& file, std::string_view contents) const {
  const Location record = folder() / kCommitFile;
  const std::string text = to_text(
      {{"file", file.string().substr(run_directory_.string().size() + 1)}, {"contents", contents}});
  write(record, [&](const Append& append) { append(std::as_bytes(std::span(text))); });
  const bool is_new = file.object().put(contents, "");
  record.remove();
  return is_new;
}

void require_conditional_writes(const Location& folder) {
  const S3Object probe = (folder / (".probe-" + random_hex(8))).object();
  probe.put("0");
  std::string fault;
  try {
    const std::string etag = probe.info().value_or(FileInfo()).etag;
    if (probe.put("1", "")) {
      fault = "ignores If-None-Match";
    } else if (!probe.put("2", etag)) {
      fault = "refuses a matching If-Match";
    } else if (probe.put("3", etag)) {
      fault = "ignores If-Match";
    }
  } catch (const std::exception& error) {
    probe.remove();  // which throws if the server is merely gone
    fault = fmt::format("refuses conditional writes ({})", error.what());
  }
  probe.remove();
  if (fault.empty()) return;
  reject(
      "the server of {} {}, so a machine that was cut off could overwrite the run. Put run.dir "
      "on a server with conditional writes, such as Amazon S3 or MinIO, or on a file system. "
      "Data, models and exports can stay where they are",
      folder.string(), fault);
}

}  // namespace grappe
