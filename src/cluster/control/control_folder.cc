// Each request is a file with a random name, and its answer is a file beside it.
#include "cluster/control/control_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "base/stopwatch.h"
#include "base/text.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr size_t kIdLetters = 8;
constexpr int kSecretBytes = 24;
constexpr int64_t kMaxRequestFileBytes = 10'000;
constexpr double kAskAgainSeconds = 1;

std::optional<OwnerRequest> read_request(const Path& path, const std::string& claim) {
  try {
    const Json json = parse_json(read_file(path, kMaxRequestFileBytes), "a request");
    if (json.at("claim") != claim) return std::nullopt;
    return OwnerRequest{.kind = json.at("kind"),
                        .workers = json.at("workers"),
                        .host = json.at("host"),
                        .budget_w = json.at("budget_w")};
  } catch (const std::exception&) {
    return std::nullopt;  // the sender has withdrawn it
  }
}

// A trace request is a file STEP-ID.trace, which holds the run directory's claim id.
std::map<Path, int64_t> trace_requests(const Path& folder) {
  std::map<Path, int64_t> requests;
  for (const Path& path : entries_of(folder)) {
    const std::string name = path.filename();
    const std::optional<int64_t> step = parse_integer(name.substr(0, name.find('-')));
    if (step && path.extension() == ".trace") requests[path] = *step;
  }
  return requests;
}

// Removes a request and its answer at the end of a scope.
struct RequestCleanup {
  std::array<Path, 2> paths;

  RequestCleanup(const Path& request, const Path& answer) : paths{request, answer} {}
  RequestCleanup(const RequestCleanup&) = delete;
  RequestCleanup& operator=(const RequestCleanup&) = delete;
  ~RequestCleanup() {
    std::error_code ignored;
    for (const Path& path : paths) std::filesystem::remove(path, ignored);
  }
};

}  // namespace

void ControlFolder::require_owner() const {
  struct stat status {};
  if (::stat(path_.c_str(), &status) != 0 || status.st_uid == ::geteuid() || ::geteuid() == 0)
    return;
  reject(
      "the run in {} belongs to the user with the id {}, who alone may steer or join it. Once it "
      "has ended, removing {} passes it on",
      directory_.path().string(), status.st_uid, path_.string());
}

ControlFolder::Keys ControlFolder::open() const {
  require_owner();
  if (!is_there(path_) || !is_there(path_ / "secret")) {
    // A rename replaces only an empty folder, so the first of several racing machines wins.
    const Path draft = Path(path_) += "." + random_hex(4);
    make_private_folder(draft);
    write_file_atomically(draft / "secret", random_hex(kSecretBytes));
    std::error_code rename_error;
    std::filesystem::rename(draft, path_, rename_error);
    std::filesystem::remove_all(draft);
    if (rename_error) is_there(path_);  // waits until the winner's folder is visible here
  }
  std::filesystem::permissions(path_, std::filesystem::perms::owner_all);
  const std::string text = read_file(path_ / "secret", kMaxRequestFileBytes);
  if (text.size() != size_t{2} * kSecretBytes)
    reject("{} is damaged. Remove that folder", path_.string());
  return {text.substr(0, kIdLetters), text.substr(kIdLetters)};
}

std::vector<ControlFolder::Request> ControlFolder::take_requests() const {
  std::vector<Request> requests;
  for (Path path : entries_of(path_)) {
    if (path.extension() != ".request") continue;
    const std::optional<OwnerRequest> request = read_request(path, directory_.claim_id());
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
    if (request) requests.push_back({*request, path.replace_extension(".refusal")});
  }
  return requests;
}

void ControlFolder::ask(const OwnerRequest& request, const std::function<bool()>& is_done) const {
  require_owner();
  const Path file = path_ / (random_hex(8) + ".request");
  const Path refusal = Path(file).replace_extension(".refusal");
  const RequestCleanup cleanup(file, refusal);
  bool has_warned = false;
  for (std::optional<Stopwatch> since_asked; !is_done();
       std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    if (is_there(refusal)) throw InputError(read_file(refusal, kMaxJsonBytes));
    const bool asked_recently = since_asked && since_asked->seconds() < kAskAgainSeconds;
    if (asked_recently || !std::filesystem::exists(path_)) continue;
    require_owner();
    since_asked.emplace();
    try {
      write_file_atomically(file, to_text({{"kind", request.kind},
                                           {"workers", request.workers},
                                           {"host", request.host},
                                           {"budget_w", request.budget_w},
                                           {"claim", directory_.claim_id()}}));
    } catch (const std::exception& error) {
      if (!is_storage_error(error)) throw;
      if (has_warned) continue;
      has_warned = true;
      note("warning: {}; trying again. SIGTERM to `grappe train` stops a run without this",
           error.what());
    }
  }
}

std::optional<int64_t> ControlFolder::ask_for_trace(
    int64_t step, const std::function<bool()>& keep_waiting) const {
  require_owner();
  const Path file = path_ / fmt::format("{}-{}.trace", step, random_hex(8));
  const Path answer = Path(file).replace_extension(".traced");
  const RequestCleanup cleanup(file, answer);
  write_file_atomically(file, directory_.claim_id());
  for (bool is_last_poll = false; !is_last_poll;
       std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    is_last_poll = !keep_waiting();
    if (is_there(answer)) return parse_integer(first_line(answer));
  }
  return std::nullopt;
}

std::vector<int64_t> ControlFolder::wanted_traces() const {
  std::vector<int64_t> steps;
  for (const auto& [path, step] : trace_requests(path_)) {
    std::error_code ignored;
    if (first_line(path) != directory_.claim_id()) {
      std::filesystem::remove(path, ignored);
    } else {
      steps.push_back(step);
    }
  }
  return steps;
}

void ControlFolder::answer_traces(int64_t step) const {
  for (const auto& [path, wanted] : trace_requests(path_)) {
    std::error_code ignored;
    if (wanted <= step && std::filesystem::remove(path, ignored))
      write_file_atomically(Path(path).replace_extension(".traced"), std::to_string(step));
  }
}

}  // namespace grappe
