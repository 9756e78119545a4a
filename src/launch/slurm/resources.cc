#include "launch/slurm/resources.h"

#include <sstream>

#include "base/text.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe::slurm {
namespace {

// Where the nodes cannot be asked.
constexpr int kUsualCoresPerGpu = 4;
constexpr int64_t kUsualMegabytesPerGpu = 32'768;
constexpr double kMemoryShare = 0.9;  // sites keep some for the system

std::string ask(const Command& command) {
  return find_program(command[0]).empty() ? "" : run_command(command).out;
}

// After KEY= or KEY = in what scontrol shows.
std::optional<int64_t> number_of(const std::string& key, const std::string& text) {
  const size_t at = text.find(key);
  int64_t number = 0;
  char equals = 0;
  if (at == std::string::npos ||
      !(std::istringstream(text.substr(at + key.size())) >> equals >> number))
    return std::nullopt;
  return number;
}

// Of the default one, where none is named.
std::string partition_settings(std::string name) {
  if (name.empty()) name = environment("SBATCH_PARTITION");
  const std::string mark =
      name.empty() ? " Default=YES" : "PartitionName=" + name.substr(0, name.find(',')) + " ";
  std::istringstream lines(ask({"scontrol", "--oneliner", "show", "partition"}));
  for (std::string line; std::getline(lines, line);) {
    if (line.find(mark) != std::string::npos) return line;
  }
  return "";
}

// From "gpu:8", "gpu:a100:4(S:0-1),gpu:v100:2" and the like.
int64_t gpus_in(std::string resources) {
  while (resources.find('(') != std::string::npos) {
    const size_t begin = resources.find('(');
    resources.erase(begin, std::min(resources.find(')', begin), resources.size()) + 1 - begin);
  }
  int64_t gpus = 0;
  std::istringstream entries(resources);
  for (std::string entry; std::getline(entries, entry, ',');) {
    if (entry.starts_with("gpu:"))
      gpus += parse_integer(entry.substr(entry.rfind(':') + 1)).value_or(0);
  }
  return gpus;
}

struct Share {
  int64_t cores;
  int64_t megabytes;
  bool is_whole_node;
};

// Of the poorest node that has so many GPUs.
Share share_of(int gpus, const std::string& partitions) {
  std::optional<Share> least;
  std::istringstream lines(
      ask({"sinfo", "--noheader", "--exact", "--partition=" + partitions, "--format=%c %m %G"}));
  int64_t cores = 0;
  double megabytes = 0;
  for (std::string resources; lines >> cores >> megabytes >> resources;) {
    const int64_t all = gpus_in(resources);
    if (all < gpus) continue;
    const Share own{std::max<int64_t>(1, cores * gpus / all),
                    std::llround(kMemoryShare * megabytes * gpus) / all, all == gpus};
    const Share before = least.value_or(own);
    least = {std::min(before.cores, own.cores), std::min(before.megabytes, own.megabytes),
             before.is_whole_node && own.is_whole_node};
  }
  return least.value_or(
      Share{int64_t{kUsualCoresPerGpu} * gpus, kUsualMegabytesPerGpu * gpus, false});
}

}  // namespace

void add_default_resources(Submission& s) {
  const auto is_given = [&](std::string_view option) {
    return std::ranges::any_of(s.options,
                               [&](const std::string& own) { return own.starts_with(option); });
  };
  const bool has_cores = s.cpus || is_given("--cpus-per") || is_given("--exclusive");
  const bool has_memory = !s.memory.empty() || is_given("--mem=") || is_given("--mem-per");
  if (s.gpus && !(has_cores && has_memory)) {
    const std::string partition = partition_settings(s.partition);
    const std::string target = partition + ask({"scontrol", "show", "config"});
    std::string names = s.partition;
    if (names.empty())
      names = replaced(partition.substr(0, partition.find(' ')), "PartitionName=", "");
    const Share share =
        share_of(*s.gpus, names + (s.extra_partition.empty() ? "" : "," + s.extra_partition));
    if (!has_cores && share.is_whole_node) {
      s.options.emplace_back("--exclusive");
    } else if (!has_cores && !number_of("DefCpuPerGPU", target)) {
      s.cpus = static_cast<int>(share.cores);
    }
    if (!has_memory && !is_given("--exclusive") && !number_of("DefMemPerGPU", target))
      s.memory = fmt::format("{}M", share.megabytes);
  }
  if (!s.gpus && !has_cores) s.options.emplace_back("--exclusive");
  if (!has_memory && is_given("--exclusive")) s.memory = "0";
}

std::optional<int64_t> seconds_until_kill(const std::string& partition) {
  const std::optional<int64_t> wait_s =
      number_of("\nKillWait", ask({"scontrol", "show", "config"}));
  if (!wait_s) return std::nullopt;
  return *wait_s + number_of(" GraceTime", partition_settings(partition)).value_or(0);
}

void warn_of_short_grace(const Submission& submission) {
  const std::optional<int64_t> seconds = seconds_until_kill(submission.partition);
  if (seconds.value_or(INT64_MAX) >= submission.grace_s) return;
  note(
      "Slurm kills this job {} s after it preempts or cancels it (KillWait and GraceTime), and "
      "--grace is {}. A step that takes over a third of that is then left unfinished, and the one "
      "before is saved",
      *seconds, submission.grace_s);
}

}  // namespace grappe::slurm
