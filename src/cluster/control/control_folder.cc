// Each request is a file with a random name, and its answer is a file beside it.
#include "cluster/control/control_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include <algorithm>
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

std::optional<OwnerRequest> read_request(const Location& file, const std::string& claim) {
  try {
    const Json json = parse_json(file.read(kMaxRequestFileBytes), "a request");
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
std::vector<std::pair<Location, int64_t>> trace_requests(const Location& folder) {
  std::vector<std::pair<Location, int64_t>> requests;
  for (const Location& file : folder.entries()) {
    const std::string name = file.path().filename();
    const std::optional<int64_t> step = parse_integer(name.substr(0, name.find('-')));
    if (step && name.ends_with(".trace")) requests.emplace_back(file, *step);
  }
  return requests;
}

void try_to_remove(const Location& file) {
  try {
    file.remove();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a later claim ignores it
  }
}

// Removes a request and its answer at the end of a scope.
struct RequestCleanup {
  std::array<Location, 2> files;

  RequestCleanup(const Location& request, const Location& answer) : files{request, answer} {}
  RequestCleanup(const RequestCleanup&) = delete;
  RequestCleanup& operator=(const RequestCleanup&) = delete;
  ~RequestCleanup() { std::ranges::for_each(files, try_to_remove); }
};

}  // namespace

void ControlFolder::require_owner() const {
  struct stat status {};
  if (folder_.is_in_bucket() || ::stat(folder_.path().c_str(), &status) != 0 ||
      status.st_uid == ::geteuid() || ::geteuid() == 0)
    return;
  reject(
      "the run in {} belongs to the user with the id {}, who alone may steer or join it. Once it "
      "has ended, removing {} passes it on",
      directory_.path().string(), status.st_uid, folder_.string());
}

void ControlFolder::make_secret() const {
  if (folder_.is_in_bucket()) {
    (folder_ / "secret").object().put(random_hex(kSecretBytes), "");
    return;
  }
  const Path& path = folder_.path();
  if (!is_there(path) || !is_there(path / "secret")) {
    // A rename replaces only an empty folder, so the first of several racing machines wins.
    const Path draft = Path(path) += "." + random_hex(4);
    make_private_folder(draft);
    write_file_atomically(draft / "secret", random_hex(kSecretBytes));
    std::error_code rename_error;
    std::filesystem::rename(draft, path, rename_error);
    std::filesystem::remove_all(draft);
    if (rename_error) is_there(path);  // waits until the winner's folder is visible here
  }
  std::filesystem::permissions(path, std::filesystem::perms::owner_all);
}

void ControlFolder::pause() const {
  std::this_thread::sleep_for(std::chrono::milliseconds(folder_.is_in_bucket() ? 300 : 20));
}

ControlFolder::Keys ControlFolder::open() const {
  require_owner();
  make_secret();
  const std::string text = (folder_ / "secret").read(kMaxRequestFileBytes);
  if (text.size() != size_t{2} * kSecretBytes)
    reject("{} is damaged. Remove that folder", folder_.string());
  return {text.substr(0, kIdLetters), text.substr(kIdLetters)};
}

std::vector<ControlFolder::Request> ControlFolder::take_requests() const {
  std::vector<Request> requests;
  for (const Location& file : folder_.entries()) {
    if (file.path().extension() != ".request") continue;
    const std::optional<OwnerRequest> request = read_request(file, directory_.claim_id());
    try_to_remove(file);
    if (request) requests.push_back({*request, file.with_extension(".refusal")});
  }
  return requests;
}

void ControlFolder::ask(const OwnerRequest& request, const std::function<bool()>& is_done) const {
  require_owner();
  const Location file = folder_ / (random_hex(8) + ".request");
  const Location refusal = file.with_extension(".refusal");
  const RequestCleanup cleanup(file, refusal);
  bool has_warned = false;
  for (std::optional<Stopwatch> since_asked; !is_done(); pause()) {
    try {
      if (refusal.is_there()) throw InputError(refusal.read(kMaxJsonBytes));
      const bool asked_recently = since_asked && since_asked->seconds() < kAskAgainSeconds;
      if (asked_recently || !folder_.exists()) continue;
      require_owner();
      since_asked.emplace();
      file.write(to_text({{"kind", request.kind},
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
  const Location file = folder_ / fmt::format("{}-{}.trace", step, random_hex(8));
  const Location answer = file.with_extension(".traced");
  const RequestCleanup cleanup(file, answer);
  file.write(directory_.claim_id());
  for (bool is_last_poll = false; !is_last_poll; pause()) {
    is_last_poll = !keep_waiting();
    if (answer.is_there()) return parse_integer(answer.first_line());
  }
  return std::nullopt;
}

std::vector<int64_t> ControlFolder::wanted_traces() const {
  std::vector<int64_t> steps;
  try {
    for (const auto& [file, step] : trace_requests(folder_)) {
      if (file.read(kMaxRequestFileBytes) == directory_.claim_id()) {
        steps.push_back(step);
      } else {
        file.remove();
      }
    }
  } catch (const std::exception& error) {
    if (!is_storage_error(error)) throw;
  }
  return steps;
}

void ControlFolder::answer_traces(int64_t step) const {
  for (const auto& [file, wanted] : trace_requests(folder_)) {
    if (wanted > step) continue;
    file.remove();
    file.with_extension(".traced").write(std::to_string(step));
  }
}

}  // namespace grappe
