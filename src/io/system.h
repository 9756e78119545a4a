#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/file.h"

namespace grappe {

// The variable's value; empty where it is unset.
std::string environment(const char* name);

std::string host_name();
double unix_seconds();
// In Unix seconds, by UTC.
int64_t start_of_today();
// From the kernel's generator: fit for secrets.
std::string random_hex(int bytes);

// Where this program lies, and its plugins beside it.
Path program_folder();

// $XDG_CACHE_HOME, or ~/.cache.
Path user_cache_folder();

// $GRAPPE_SYSFS, or /sys.
Path sysfs_root();
// Of a small file such as the kernel's; empty where it cannot be read.
std::string first_line(const Path& path);
// Sorted; none where it cannot be read.
std::vector<Path> entries_of(const Path& folder);
std::string processor_name();

// Physical cores that this process may use, within its affinity mask and control group.
int usable_cores();

struct MemoryLimits {
  int64_t machine_bytes;  // still to be had by all workers together, within the control group
  int64_t process_bytes;  // still to be had by each process, under `ulimit -v` and `ulimit -d`
};
MemoryLimits memory_limits();

}  // namespace grappe
