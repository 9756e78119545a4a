// Reads limits from /proc, /sys and control groups (v1 and v2), so that they hold in containers.
#include "io/system.h"

#include <fmt/format.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <optional>
#include <set>
#include <sstream>
#include <vector>

#include "base/error.h"
#include "base/range.h"

namespace grappe {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// The number after `label` at the start of a line; an empty label takes the file's first word.
std::optional<int64_t> read_number(const Path& path, std::string_view label = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    int64_t number = 0;
    if (line.starts_with(label) && std::istringstream(line.substr(label.size())) >> number) {
      return number;
    }
  }
  return std::nullopt;
}

// The folders of this process's control groups and their ancestors: those of cgroup v2, and those
// of `controller` in v1.
std::vector<Path> control_groups(const std::string& controller) {
  std::vector<Path> folders;
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string names = line.substr(first + 1, second - first - 1);
    if (!names.empty() && names.find(controller) == std::string::npos) continue;
    Path folder = Path("/sys/fs/cgroup") / names;
    folders.push_back(folder);
    for (const Path& part : Path(line.substr(second + 1)).relative_path()) {
      folder /= part;
      folders.push_back(folder);
    }
  }
  return folders;
}

int64_t core_quota() {
  int64_t cores = kUnlimited;
  for (const Path& group : control_groups("cpu")) {
    int64_t quota = read_number(group / "cpu.cfs_quota_us").value_or(0);
    int64_t period = read_number(group / "cpu.cfs_period_us").value_or(0);
    if (period == 0) std::ifstream(group / "cpu.max") >> quota >> period;
    if (quota > 0 && period > 0) cores = std::min(cores, ceil_div(quota, period));
  }
  return cores;
}

int64_t bytes_left_under(int resource, std::string_view used_label) {
  rlimit limit{};
  if (::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return kUnlimited;
  const int64_t used = read_number("/proc/self/status", used_label).value_or(0) * 1024;
  return std::max<int64_t>(0, static_cast<int64_t>(limit.rlim_cur) - used);
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

int64_t start_of_today() {
  const auto today = std::chrono::floor<std::chrono::days>(std::chrono::system_clock::now());
  return std::chrono::system_clock::to_time_t(today);
}

std::string random_hex(int bytes) {
  std::vector<uint8_t> values(bytes);
  if (::getentropy(values.data(), values.size()) != 0) fail("the system gives no random numbers");
  return fmt::format("{:02x}", fmt::join(values, ""));
}

Path program_folder() { return std::filesystem::read_symlink("/proc/self/exe").parent_path(); }

Path user_cache_folder() {
  if (std::string folder = environment("XDG_CACHE_HOME"); !folder.empty()) return folder;
  if (const std::string home = environment("HOME"); !home.empty()) return Path(home) / ".cache";
  reject("there is no cache folder: set HOME or XDG_CACHE_HOME");
}

Path sysfs_root() {
  const std::string root = environment("GRAPPE_SYSFS");
  return root.empty() ? "/sys" : root;
}

std::string first_line(const Path& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

std::vector<Path> entries_of(const Path& folder) {
  std::error_code unreadable;
  std::vector<Path> entries;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable))
    entries.push_back(entry.path());
  std::ranges::sort(entries);
  return entries;
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name") || line.starts_with("CPU part"))
      return line.substr(std::min(line.size(), line.find(':') + 2));
  }
  return "an unknown processor";
}

int usable_cores() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  // Hardware threads of one core share its vector units, so they count once.
  std::set<int64_t> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const Path siblings =
        fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
    cores.insert(read_number(siblings).value_or(cpu));
  }
  return static_cast<int>(std::min(std::ssize(cores), core_quota()));
}

MemoryLimits memory_limits() {
  const auto available_kib = read_number("/proc/meminfo", "MemAvailable:");
  int64_t machine = available_kib ? *available_kib * 1024 : kUnlimited;
  for (const Path& group : control_groups("memory")) {
    if (const auto limit = read_number(group / "memory.max")) {
      machine = std::min(machine, *limit - read_number(group / "memory.stat", "anon ").value_or(0));
    } else if (const auto old_limit = read_number(group / "memory.limit_in_bytes")) {
      const int64_t used = read_number(group / "memory.stat", "total_rss ").value_or(0);
      machine = std::min(machine, *old_limit - used);
    }
  }
  return {machine, std::min(bytes_left_under(RLIMIT_AS, "VmSize:"),
                            bytes_left_under(RLIMIT_DATA, "VmData:"))};
}

}  // namespace grappe
