// Parses the output of scontrol and sinfo, and falls back on typical values without them.
#include "launch/slurm/resources.h"

#include <cmath>
#include <sstream>

#include "base/text.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe::slurm {
namespace {

// Used if sinfo lists no suitable node.
constexpr int kFallbackCoresPerGpu = 4;
constexpr int64_t kFallbackMegabytesPerGpu = 32'768;
constexpr double kUsableMemoryFraction = 0.9;  // sites keep some for the system

std::string output_of(const Command& command) {
  return find_program(command[0]).empty() ? "" : run_command(command).out;
}

// Returns the number after `KEY=` or `KEY =` in scontrol's output.
std::optional<int64_t> number_of(const std::string& key, const std::string& text) {
  const size_t at = text.find(key);
  int64_t number = 0;
  char equals = 0;
  if (at == std::string::npos ||
      !(std::istringstream(text.substr(at + key.size())) >> equals >> number))
    return std::nullopt;
  return number;
}

// Returns scontrol's line for the partition, or for the default partition if none is named.
std::string partition_settings(std::string name) {
  if (name.empty()) name = environment("SBATCH_PARTITION");
  const std::string mark =
      name.empty() ? " Default=YES" : "PartitionName=" + name.substr(0, name.find(',')) + " ";
  std::istringstream lines(output_of({"scontrol", "--oneliner", "show", "partition"}));
  for (std::string line; std::getline(lines, line);) {
    if (line.find(mark) != std::string::npos) return line;
  }
  return "";
}

// Counts the GPUs in a GRES string such as "gpu:8" or "gpu:a100:4(S:0-1),gpu:v100:2".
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

struct NodeResources {
  int64_t cores;
  int64_t megabytes;
  bool is_whole_node;
};

// The cores and memory that go with `gpus` GPUs, as the minimum over all nodes that have that many.
NodeResources resources_for(int gpus, const std::string& partitions) {
  std::optional<NodeResources> smallest;
  std::istringstream lines(output_of(
      {"sinfo", "--noheader", "--exact", "--partition=" + partitions, "--format=%c %m %G"}));
  int64_t cores = 0;
  double megabytes = 0;
  for (std::string resources; lines >> cores >> megabytes >> resources;) {
    const int64_t node_gpus = gpus_in(resources);
    if (node_gpus < gpus) continue;
    const NodeResources own{
        .cores = std::max<int64_t>(1, cores * gpus / node_gpus),
        .megabytes = std::llround(kUsableMemoryFraction * megabytes * gpus) / node_gpus,
        .is_whole_node = node_gpus == gpus};
    const NodeResources before = smallest.value_or(own);
    smallest = NodeResources{.cores = std::min(before.cores, own.cores),
                             .megabytes = std::min(before.megabytes, own.megabytes),
                             .is_whole_node = before.is_whole_node && own.is_whole_node};
  }
  return smallest.value_or(NodeResources{.cores = int64_t{kFallbackCoresPerGpu} * gpus,
                                         .megabytes = kFallbackMegabytesPerGpu * gpus,
                                         .is_whole_node = false});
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
    const std::string site_settings = partition + output_of({"scontrol", "show", "config"});
    std::string names = s.partition;
    if (names.empty())
      names = replaced(partition.substr(0, partition.find(' ')), "PartitionName=", "");
    const NodeResources per_node =
        resources_for(*s.gpus, names + (s.extra_partition.empty() ? "" : "," + s.extra_partition));
    if (!has_cores && per_node.is_whole_node) {
      s.options.emplace_back("--exclusive");
    } else if (!has_cores && !number_of("DefCpuPerGPU", site_settings)) {
      s.cpus = static_cast<int>(per_node.cores);
    }
    if (!has_memory && !is_given("--exclusive") && !number_of("DefMemPerGPU", site_settings))
      s.memory = fmt::format("{}M", per_node.megabytes);
  }
  if (!s.gpus && !has_cores) s.options.emplace_back("--exclusive");
  if (!has_memory && is_given("--exclusive")) s.memory = "0";
}

std::optional<int64_t> seconds_until_kill(const std::string& partition) {
  const std::optional<int64_t> wait_s =
      number_of("\nKillWait", output_of({"scontrol", "show", "config"}));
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
