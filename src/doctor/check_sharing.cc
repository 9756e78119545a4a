// Tests how a shared file system behaves across machines: visibility, locks and open files.
#include <thread>

#include "base/stopwatch.h"
#include "doctor/checks.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr double kVisibleTimeoutSeconds = 70;  // NFS caches a lookup for a minute at most
constexpr double kListedTimeoutSeconds = 5;

// The first machine creates a folder and locks a file in it. Every machine reports what it sees.
class SharingTest {
 public:
  SharingTest(Rendezvous& rendezvous, int index, int machines, const Path& parent)
      : rendezvous_(rendezvous), index_(index), machines_(machines) {
    if (index == 0) rendezvous.put("folder", ".grappe-doctor-" + random_hex(4));
    folder_ = parent / rendezvous.get("folder", 0);
  }
  SharingTest(const SharingTest&) = delete;
  SharingTest& operator=(const SharingTest&) = delete;
  ~SharingTest() {
    std::error_code ignored;
    if (index_ == 0) std::filesystem::remove_all(folder_, ignored);
  }

  Json run() {
    Json own = {{"host", host_name()}, {"clock_ahead_s", measure_clock()}};
    std::optional<File> held_lock;
    std::error_code absent;
    std::ignore = std::filesystem::exists(folder_, absent);  // an NFS client may cache this
    barrier("looked");
    if (index_ == 0) {
      make_folder(folder_);
      held_lock.emplace(folder_ / "lock", File::Mode::append).try_lock(File::Lock::exclusive, {});
    }
    barrier("made");
    const std::optional<double> delay_s = await_folder();
    own["is_shared"] = delay_s.has_value();
    if (delay_s) {
      own["stale_lookup_s"] = *delay_s;
      own["locks_exclude"] =
          !File(folder_ / "lock", File::Mode::append).try_lock(File::Lock::exclusive, {});
      own["removes_open_files"] = removes_open_files();
    }
    rendezvous_.put(fmt::format("sharing-{}", index_), to_text(own));
    Json all = Json::array();
    for (int machine = 0; machine < machines_; ++machine)
      all.push_back(
          parse_json(get_with_retries(fmt::format("sharing-{}", machine), machine), "an answer"));
    return all;
  }

 private:
  void barrier(const std::string& key) {
    rendezvous_.put(fmt::format("{}-{}", key, index_), "here");
    for (int machine = 0; machine < machines_; ++machine)
      rendezvous_.get(fmt::format("{}-{}", key, machine), machine);
  }

  // Another machine may still be waiting for its cached lookup to expire.
  std::string get_with_retries(const std::string& key, int owner) {
    for (const Stopwatch waited;;) {
      try {
        return rendezvous_.get(key, owner);
      } catch (const PeerError&) {
        if (waited.seconds() > kVisibleTimeoutSeconds) throw;
      }
    }
  }

  // How far this clock is ahead of the first machine's, to within the store's latency.
  double measure_clock() {
    barrier("clock");
    if (index_ == 0) rendezvous_.put("time", to_text(unix_seconds()));
    const double theirs = parse_json(rendezvous_.get("time", 0), "a time");
    return index_ == 0 ? 0 : std::round((unix_seconds() - theirs) * 10) / 10;
  }

  std::optional<double> await_folder() const {
    for (const Stopwatch waited; waited.seconds() < kVisibleTimeoutSeconds;
         std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
      if (std::filesystem::exists(folder_ / "lock")) return std::round(waited.seconds() * 10) / 10;
      if (waited.seconds() > kListedTimeoutSeconds && !is_there(folder_)) break;
    }
    return std::nullopt;
  }

  bool removes_open_files() const {
    const Path own = folder_ / std::to_string(index_);
    make_folder(own);
    const File file(own / "open", File::Mode::replace);
    std::filesystem::remove(file.path());
    std::error_code still_open;
    return std::filesystem::remove(own, still_open);
  }

  Rendezvous& rendezvous_;
  int index_;
  int machines_;
  Path folder_;
};

}  // namespace

Path nearest_folder(const Path& folder) {
  Path existing = std::filesystem::absolute(folder).lexically_normal();
  while (!std::filesystem::exists(existing)) existing = existing.parent_path();
  return existing;
}

Json check_sharing(Rendezvous& rendezvous, int index, int machines, const Path& folder) {
  return SharingTest(rendezvous, index, machines, nearest_folder(folder)).run();
}

}  // namespace grappe
