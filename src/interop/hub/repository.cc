// Retries with backoff, resumes partial downloads, and verifies each file against its ETag.
#include "interop/hub/repository.h"

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "interop/hub/blob.h"
#include "io/console.h"
#include "io/json_file.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr int kTries = 5;

// Whether the text is safe as one component of a path or a URL.
bool is_safe_name(std::string_view text) {
  const auto is_safe = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '_' || c == '.';
  };
  return !text.empty() && text.size() < 200 && text.front() != '.' &&
         std::ranges::all_of(text, is_safe);
}

// Whether the path stays within the repository's folder.
bool is_inner_path(const Path& name) {
  const auto is_odd = [](const Path& part) { return part.empty() || part == "." || part == ".."; };
  return name.is_relative() && !name.empty() && std::ranges::none_of(name, is_odd) &&
         name.native().find('\0') == std::string::npos;
}

bool is_commit(std::string_view revision) {
  return revision.size() == 40 &&
         revision.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string environment_or(const char* name, const std::function<std::string()>& fallback) {
  const std::string value = environment(name);
  return value.empty() ? fallback() : value;
}

std::string first_line_of(const Path& path) {
  std::error_code unreadable;
  if (!std::filesystem::is_regular_file(path, unreadable)) return "";
  const std::string text = read_file(path, 65536);
  return text.substr(0, text.find_first_of(" \r\n"));
}

// Returns the first of these headers that is present, without an ETag's quotes.
std::string header(const HttpResponse& response, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const auto found = response.headers.find(name);
    if (found == response.headers.end()) continue;
    std::string value = found->second.substr(found->second.starts_with("W/") ? 2 : 0);
    std::erase(value, '"');
    return value;
  }
  return "";
}

class RateLimited : public NetworkError {
 public:
  using NetworkError::NetworkError;
};

// Reads Retry-After, or the t=SECONDS at the end of the hub's RateLimit header.
std::chrono::seconds requested_delay(const HttpResponse& response) {
  constexpr int64_t kMaxSeconds = 600;
  const std::string text = header(response, {"retry-after", "ratelimit"});
  const int64_t seconds = parse_integer(text.substr(text.rfind('=') + 1)).value_or(0);
  return std::chrono::seconds(std::clamp<int64_t>(seconds, 0, kMaxSeconds));
}

// Resumes from the longest partial download of the blob. Its writer may still be active, so the
// file is copied, and removed only if it has stopped growing.
void copy_longest_partial(const Path& blob, int64_t size, File& own) {
  constexpr std::chrono::seconds kWatchGrowth(1);
  std::optional<File> longest;
  try {
    for (const Path& path : partial_files(blob)) {
      File file(path, File::Mode::read);
      if (path != own.path() && file.size() < size && (!longest || file.size() > longest->size()))
        longest.emplace(std::move(file));
    }
    if (!longest) return;
    longest->read_chunks(longest->size(), [&](auto bytes) { own.write(bytes); });
    std::this_thread::sleep_for(kWatchGrowth);
    if (longest->size() == own.size()) std::filesystem::remove(longest->path());
  } catch (const std::exception&) {
    own.truncate(0);
  }
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const Path home = environment_or("HF_HOME", [] { return user_cache_folder() / "huggingface"; });
  const std::string offline = to_lower(environment("HF_HUB_OFFLINE"));
  HubSettings settings;
  settings.endpoint = environment_or("HF_ENDPOINT", [] { return "https://huggingface.co"; });
  if (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  settings.token = environment_or("HF_TOKEN", [&] { return first_line_of(home / "token"); });
  settings.cache = environment_or("HF_HUB_CACHE", [&] { return home / "hub"; });
  settings.offline = offline == "1" || offline == "true" || offline == "yes" || offline == "on";
  return settings;
}

bool looks_like_hub_id(std::string_view text) {
  const size_t at = text.find('@');
  if (at != std::string_view::npos && !is_safe_name(text.substr(at + 1))) return false;
  text = text.substr(0, at);
  const size_t slash = text.find('/');
  return is_safe_name(text.substr(0, slash)) && is_safe_name(text.substr(slash + 1));
}

std::string pinned_id(const std::string& id, const HubPins& pins, const std::string& key) {
  const auto pin = pins.find(key);
  if (pin == pins.end() || !is_commit(pin->second)) return id;
  return id.substr(0, id.find('@')) + "@" + pin->second;
}

HubRepository::HubRepository(std::string_view id, HubSettings settings, bool is_data_set)
    : settings_(std::move(settings)),
      is_data_set_(is_data_set),
      name_(id.substr(0, id.find('@'))),
      revision_(id.size() > name_.size() ? id.substr(name_.size() + 1) : "main"),
      root_(settings_.cache /
            ((is_data_set ? "datasets--" : "models--") + replaced(name_, "/", "--"))),
      commit_(is_commit(revision_) ? revision_ : first_line_of(root_ / "refs" / revision_)) {}

HubRepository::HubRepository(std::string_view id, const std::string& probe, HubSettings settings)
    : HubRepository(id, std::move(settings), false) {
  const bool is_in_cache = is_safe_name(commit_) && std::filesystem::exists(folder() / probe);
  resolve(is_in_cache, [&](int tries) {
    const HttpResponse head =
        send([&] { return HttpRequest{.url = url(revision_, probe), .is_head = true}; }, tries);
    if (head.status != 200) reject_answer(head, probe);
    return header(head, {"x-repo-commit"});
  });
}

HubRepository HubRepository::data_set(std::string_view id, HubSettings settings) {
  if (!looks_like_hub_id(id)) reject("{} is not the name of a data set on the hub", id);
  HubRepository hub(id, std::move(settings), true);
  const bool is_in_cache =
      is_safe_name(hub.commit_) && std::filesystem::exists(hub.listing_file(hub.commit_));
  hub.resolve(is_in_cache, [&](int tries) { return hub.ask_for_listing(tries); });
  return hub;
}

void HubRepository::resolve(bool is_in_cache,
                            const std::function<std::string(int)>& ask_for_commit) {
  if (is_in_cache && (is_commit(revision_) || settings_.offline)) return;
  if (settings_.offline) {
    reject("{} is no folder, it is not in {}, and HF_HUB_OFFLINE is set", name_,
           settings_.cache.string());
  }
  std::string commit;
  try {
    commit = ask_for_commit(is_in_cache ? 1 : kTries);
  } catch (const NetworkError& error) {
    if (!is_in_cache) {
      fail("{} is no folder, and the hub at {} cannot be reached: {}", name_, settings_.endpoint,
           error.what());
    }
    note("the hub cannot be reached ({}); using the cached {}", error.what(), name_);
    // A hub that only limits the request rate can still serve the files that the cache lacks.
    settings_.offline = dynamic_cast<const RateLimited*>(&error) == nullptr;
    return;
  } catch (const InputError& refusal) {
    if (!is_in_cache) throw;
    note("warning: {}. The cached copy is used", refusal.what());
    settings_.offline = true;
    return;
  }
  if (!is_safe_name(commit))
    reject("{} does not answer as a hub does. Check HF_ENDPOINT", settings_.endpoint);
  const bool has_changed = commit_ != commit;
  commit_ = commit;
  if (has_changed && !is_commit(revision_)) {
    make_folders(root_ / "refs");
    write_file_atomically(root_ / "refs" / revision_, commit);
  }
}

// Fetches the list of files, caches it, and returns its commit.
std::string HubRepository::ask_for_listing(int tries) const {
  std::string body;
  const auto take = [&](long /*status*/, std::string_view bytes) {
    body += bytes;
    if (std::ssize(body) > kMaxJsonBytes) reject("the list of {}'s files is too long", name_);
  };
  const HttpResponse response = send(
      [&] {
        body.clear();
        return HttpRequest{.url = fmt::format("{}/api/datasets/{}/revision/{}?blobs=true",
                                              settings_.endpoint, name_, revision_),
                           .on_body = take};
      },
      tries);
  if (response.status != 200) reject_answer(response, "list of files");
  const Json sha = member(parse_json(body, "the hub's list of files"), "sha");
  if (!sha.is_string() || !is_safe_name(sha.get<std::string>())) return "";
  make_folders(listing_file(sha).parent_path());
  write_file_atomically(listing_file(sha), body);
  return sha;
}

std::map<std::string, int64_t> HubRepository::files() const {
  const Json listing = read_json_object(listing_file(commit_));
  std::map<std::string, int64_t> sizes;
  reading_json("the hub's list of files", [&] {
    for (const Json& file : listing.at("siblings"))
      sizes[file.at("rfilename")] = member_or<int64_t>(file, "size", 0);
  });
  return sizes;
}

std::string HubRepository::url(const std::string& revision, const std::string& name) const {
  return fmt::format("{}/{}{}/resolve/{}/{}", settings_.endpoint, is_data_set_ ? "datasets/" : "",
                     name_, revision, escape_url_path(name));
}

void HubRepository::reject_answer(const HttpResponse& response, const std::string& name) const {
  const bool is_denied = response.status == 401 || response.status == 403;
  reject("{} is {}, and the hub at {} answers {} for its {}. Check the name{}", name_,
         is_data_set_ ? "not in the cache" : "no folder", settings_.endpoint, response.status, name,
         is_denied ? "; for a private or gated one, accept its terms and set HF_TOKEN" : "");
}

HttpResponse HubRepository::send(const std::function<HttpRequest()>& make_request,
                                 int tries) const {
  auto pause = settings_.first_retry_pause;
  for (int attempt = 1;; ++attempt, pause *= 2) {
    HttpRequest request = make_request();
    request.bearer_token = settings_.token;
    request.silence_s = parse_number(environment("HF_HUB_DOWNLOAD_TIMEOUT")).value_or(30);
    std::chrono::milliseconds wait = pause;
    std::string failure;
    long status = 0;
    try {
      HttpResponse response = HttpClient({.is_for_internet = true}).send(request);
      status = response.status;
      if (status < 500 && status != 429 && status != 408) return response;
      failure = fmt::format("{}: it answers {}", request.url, status);
      wait = std::max<std::chrono::milliseconds>(wait, requested_delay(response));
    } catch (const NetworkError& error) {
      failure = fmt::format("{}: {}", request.url, error.what());
    }
    if (attempt == tries && status == 429) throw RateLimited(failure);
    if (attempt == tries) throw NetworkError(failure);
    note("{}; trying again in {:g} s", failure, std::chrono::duration<double>(wait).count());
    std::this_thread::sleep_for(wait);
  }
}

// Downloads into a private partial file, starting from what a killed process left.
void HubRepository::download(const std::string& name, const HttpResponse& head,
                             const Path& blob) const {
  const auto size = parse_integer(header(head, {"x-linked-size", "content-length"}));
  File partial(partial_name(blob), File::Mode::append);
  copy_longest_partial(blob, size.value_or(0), partial);
  if (size > 10'000'000) note("downloading {} of {} ({})", name, name_, format_bytes(*size));
  for (int attempt = 1;; ++attempt) {
    download_rest(name, size, partial);
    const bool has_expected_size = partial.size() == size.value_or(partial.size());
    if (has_expected_size && matches_tag(partial, blob.filename())) break;
    partial.truncate(0);
    if (attempt == 2) {
      remove_partial_files(blob);
      fail(
          "{} of {} has come twice without matching its size and hash. Check HF_ENDPOINT, and any "
          "proxy",
          name, name_);
    }
  }
  partial.sync();
  rename_durably(partial.path(), blob);
  record_as_checked(blob, checked_folder());
  remove_partial_files(blob);
}

void HubRepository::download_rest(const std::string& name, std::optional<int64_t> size,
                                  File& partial) const {
  StatusLine status;
  bool is_first_piece = true;
  const auto take = [&](long code, std::string_view bytes) {
    // A server that ignores the requested range sends the whole file.
    const bool starts_over = is_first_piece && code != 206;
    is_first_piece = false;
    if (starts_over) partial.truncate(0);
    partial.write(bytes);
    if (status.due())
      status.show(fmt::format("{}: {} of {}", name, format_bytes(partial.size()),
                              format_bytes(size.value_or(0))));
  };
  const HttpResponse response = send(
      [&] {
        is_first_piece = true;
        return HttpRequest{
            .url = url(commit_, name), .first_byte = partial.size(), .on_body = take};
      },
      kTries);
  if (response.status / 100 != 2) reject_answer(response, name);
}

// Where symbolic links are unsupported, huggingface_hub leaves regular files, which have no hash.
bool HubRepository::is_cached(const std::string& name) const {
  const Path link = folder() / name;
  if (!std::filesystem::exists(link)) return false;
  if (!std::filesystem::is_symlink(link) ||
      is_valid_blob(std::filesystem::canonical(link), checked_folder()))
    return true;
  if (settings_.offline)
    reject("{} does not match its hash. Fetch it again where the hub can be reached",
           link.string());
  note("warning: {} does not match its hash, and is fetched again", link.string());
  return false;
}

bool HubRepository::fetch(const std::string& name) {
  if (is_data_set_ ? !is_inner_path(name) : !is_safe_name(name))
    reject("{} names a file that cannot be fetched: {:.100}", name_, name);
  const Path link = folder() / name;
  const Path absence_marker = root_ / ".no_exist" / commit_ / name;
  if (is_cached(name)) return true;
  if (settings_.offline || std::filesystem::exists(absence_marker)) return false;

  const HttpResponse head =
      send([&] { return HttpRequest{.url = url(commit_, name), .is_head = true}; }, kTries);
  if (head.status == 404) {
    std::error_code read_only;
    std::filesystem::create_directories(absence_marker.parent_path(), read_only);
    if (!read_only) const File marker(absence_marker, File::Mode::append);
    return false;
  }
  if (head.status != 200) reject_answer(head, name);
  const std::string tag = header(head, {"x-linked-etag", "etag"});
  if (!is_safe_name(tag)) fail("the hub gave no usable ETag for {} of {}", name, name_);

  const Path locks = settings_.cache / ".locks" / root_.filename();
  for (const Path& needed : {locks, root_ / "blobs", link.parent_path()}) make_folders(needed);
  File lock(locks / (tag + ".lock"), File::Mode::append);
  lock.lock_by_flock();
  const Path blob = root_ / "blobs" / tag;
  try {
    if (!is_valid_blob(blob, checked_folder())) download(name, head, blob);
  } catch (const StorageFault&) {
    // If locks do not work, another process may have finished first and removed our partial file.
    if (!is_valid_blob(blob, checked_folder())) throw;
  }
  const Path draft = partial_name(link);
  std::filesystem::create_symlink(blob.lexically_relative(link.parent_path()), draft);
  std::filesystem::rename(draft, link);
  return true;
}

}  // namespace grappe
