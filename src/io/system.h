// Queries the operating system: environment, time, standard folders, cores and memory.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/file.h"

namespace grappe {

// Returns the value of an environment variable, or "" if it is unset.
std::string environment(const char* name);

std::string host_name();
double unix_seconds();
// The last midnight in UTC, in Unix seconds.
int64_t start_of_today();
// Uses the kernel's generator, so it is suitable for secrets.
std::string random_hex(int bytes);

// The folder of this executable and its plugins.
Path program_folder();

// $XDG_CACHE_HOME, or ~/.cache.
Path user_cache_folder();

// $GRAPPE_SYSFS, or /sys.
Path sysfs_root();
// Reads the first line of a small file, such as one in sysfs. Returns "" if it is unreadable.
std::string first_line(const Path& path);
// Lists a folder in sorted order. The list is empty if the folder is unreadable.
std::vector<Path> entries_of(const Path& folder);
std::string processor_name();

// Physical cores that this process may use, within its affinity mask and control group.
int usable_cores();

struct MemoryLimits {
  int64_t machine_bytes;  // available to all workers together, within the control group
  int64_t process_bytes;  // available to each process, under `ulimit -v` and `ulimit -d`
};
MemoryLimits memory_limits();

}  // namespace grappe
