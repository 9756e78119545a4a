// A failure is stored with the run directory's claim id, and is ignored under any other claim.
#include "launch/job_record.h"

#include <sstream>

#include "io/json_file.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr int kJobRecordVersion = 1;

Location record_file(const RunDirectory& directory) { return jobs_folder(directory) / "jobs.json"; }
Location stop_file(const RunDirectory& directory) { return jobs_folder(directory) / "stopped"; }
Location failure_file(const RunDirectory& directory) { return jobs_folder(directory) / "failure"; }

}  // namespace

Location jobs_folder(const RunDirectory& directory) { return directory.location() / "jobs"; }

std::optional<JobRecord> JobRecord::read(const RunDirectory& directory) {
  const Location path = record_file(directory);
  if (!path.is_file()) return std::nullopt;
  const Json json = read_json_object(path);
  if (member(json, "format_version") != kJobRecordVersion)
    reject("{} is of another version. Use a newer Grappe", path.string());
  return reading_json(path.string(), [&] {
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
  jobs_folder(directory).make_folders();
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
  jobs_folder(directory).make_folders();
  for (const Location& file : {stop_file(directory), failure_file(directory)}) file.remove();
}

void set_job_failure(const RunDirectory& directory, const std::string& reason) {
  failure_file(directory).write(directory.claim_id() + "\n" + reason);
}

std::string job_failure(const RunDirectory& directory) {
  std::istringstream file(failure_file(directory).read_if_there(kMaxJsonBytes));
  std::string claim;
  std::string reason;
  std::getline(file, claim);
  std::getline(file, reason);
  return claim == directory.claim_id() ? reason : "";
}

void set_stopped_by_owner(const RunDirectory& directory) { stop_file(directory).write(""); }

bool is_stopped_by_owner(const RunDirectory& directory) { return stop_file(directory).is_file(); }

}  // namespace grappe
