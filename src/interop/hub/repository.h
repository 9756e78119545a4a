// Downloads models and data sets from the Hugging Face hub into the cache of huggingface_hub.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "io/file.h"
#include "io/http.h"

namespace grappe {

struct HubSettings {
  std::string endpoint;
  std::string token;
  Path cache;
  bool offline = false;
  std::chrono::milliseconds first_retry_pause{500};

  // HF_ENDPOINT, HF_TOKEN, HF_HOME, HF_HUB_CACHE and HF_HUB_OFFLINE, as huggingface_hub reads them.
  static HubSettings from_environment();
};

// Accepts "name", "owner/name", or either with "@revision".
bool looks_like_hub_id(std::string_view text);

// The commit that each id resolved to when a run first read it, so that a resume reads the same
// one.
using HubPins = std::map<std::string, std::string>;

// Returns `id` with the commit pinned under `key` as its revision, or unchanged if there is none.
std::string pinned_id(const std::string& id, const HubPins& pins, const std::string& key);

// One revision of a model or a data set. If the hub is unreachable or refuses the request, the
// cached revision is used.
class HubRepository {
 public:
  // `probe` is a file that the repository must have.
  HubRepository(std::string_view id, const std::string& probe, HubSettings settings);
  static HubRepository data_set(std::string_view id, HubSettings settings);

  const std::string& commit() const { return commit_; }
  // A data set's files, with their sizes.
  std::map<std::string, int64_t> files() const;
  Path folder() const { return root_ / "snapshots" / commit_; }
  // Ensures that the file is in folder(). Returns false if the repository has no such file.
  bool fetch(const std::string& name);

 private:
  HubRepository(std::string_view id, HubSettings settings, bool is_data_set);

  // Resolves the revision to a commit. A cached revision needs no request if it is a commit
  // already, or in offline mode.
  void resolve(bool is_in_cache, const std::function<std::string(int tries)>& ask_for_commit);
  std::string ask_for_listing(int tries) const;
  Path listing_file(const std::string& commit) const { return root_ / ".listings" / commit; }
  std::string url(const std::string& revision, const std::string& name) const;
  HttpResponse send(const std::function<HttpRequest()>& make_request, int tries) const;
  void download(const std::string& name, const HttpResponse& head, const Path& blob) const;
  void download_rest(const std::string& name, std::optional<int64_t> size, File& partial) const;
  bool is_cached(const std::string& name) const;
  Path checked_folder() const { return root_ / ".checked"; }
  [[noreturn]] void reject_answer(const HttpResponse& response, const std::string& name) const;

  HubSettings settings_;
  bool is_data_set_;
  std::string name_;
  std::string revision_;
  Path root_;
  std::string commit_;
};

}  // namespace grappe
