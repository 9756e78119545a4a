// A failure is stored with the run directory's claim id, and is ignored under any other claim.
#include "launch/job_record.h"

#include <fstream>

#include "io/json_file.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr int kJobRecordVersion = 1;

Path record_file(const RunDirectory& directory) { return jobs_folder(directory) / "jobs.json"; }
Path stop_file(const RunDirectory& directory) { return jobs_folder(directory) / "stopped"; }
Path failure_file(const RunDirectory& directory) { return jobs_folder(directory) / "failure"; }

}  // namespace

Path jobs_folder(const RunDirectory& directory) { return directory.path() / "jobs"; }

std::optional<JobRecord> JobRecord::read(const RunDirectory& directory) {
  const Path path = record_file(directory);
  if (!std::filesystem::exists(path)) return std::nullopt;
  const Json json = read_json_object(path);
  if (member(json, "format_version") != kJobRecordVersion)
    reject("{} is of another version. Use a newer Grappe", path.string());
  return reading_json(path.native(), [&] {
    return JobRecord{
        .scheduler = json.at("scheduler") == "slurm" ? Scheduler::slurm : Scheduler::k8s,
        .id = json.at("id"),
        .extra_id = json.at("extra_id"),
        .name_space = json.at("namespace"),
        .context = json.at("context"),
        .min_nodes = json.at("min_nodes"),
        .workers_per_machine = json.at("workers_per_node"),
        .scalable_job = member_or<std::string>(json, "scalable_job", "")};
  });
}

void JobRecord::write(const RunDirectory& directory) const {
  make_folders(jobs_folder(directory));
  write_json_file(record_file(directory), {{"format_version", kJobRecordVersion},
                                           {"scheduler", name_of(scheduler)},
                                           {"id", id},
                                           {"extra_id", extra_id},
                                           {"namespace", name_space},
                                           {"context", context},
                                           {"min_nodes", min_nodes},
                                           {"workers_per_node", workers_per_machine},
                                           {"scalable_job", scalable_job}});
}

void begin_submission(const RunDirectory& directory) {
  make_folders(jobs_folder(directory));
  for (const Path& path : {stop_file(directory), failure_file(directory)})
    std::filesystem::remove(path);
}

void set_job_failure(const RunDirectory& directory, const std::string& reason) {
  write_file_atomically(failure_file(directory), directory.claim_id() + "\n" + reason);
}

std::string job_failure(const RunDirectory& directory) {
  std::ifstream file(failure_file(directory));
  std::string claim;
  std::string reason;
  std::getline(file, claim);
  std::getline(file, reason);
  return claim == directory.claim_id() ? reason : "";
}

void set_stopped_by_owner(const RunDirectory& directory) {
  write_file_atomically(stop_file(directory), "");
}

bool is_stopped_by_owner(const RunDirectory& directory) {
  return std::filesystem::exists(stop_file(directory));
}

}  // namespace grappe
