// Runs the kubectl program, so that the user's own configuration and credentials apply.
#include "launch/k8s/kubectl.h"

#include <unistd.h>

#include "io/console.h"
#include "launch/k8s/manifests.h"

namespace grappe::k8s {
namespace {

Reply try_kubectl(const JobRecord& record, const Command& arguments,
                  const std::string& input = "") {
  Command command = {"kubectl", "--request-timeout=30s"};
  if (!record.context.empty()) command.push_back("--context=" + record.context);
  if (!record.name_space.empty()) command.push_back("--namespace=" + record.name_space);
  return run_command(command + arguments, input);
}

Reply kubectl(const JobRecord& record, const Command& arguments, const std::string& input = "") {
  Reply reply = try_kubectl(record, arguments, input);
  if (reply.code == 0) return reply;
  for (const char* symptom :
       {"Unable to connect", "connection refused", "was refused", "does not answer"}) {
    if (reply.errors.find(symptom) != std::string::npos)
      fail("Kubernetes does not answer:\n{}", reply.errors);
  }
  reject("Kubernetes refuses:\n{}", reply.errors);
}

// Creates the run directory ahead of the pods, so that `status` finds the job while it is queued,
// and the pods' user can write there.
void prepare_directory(const RunDirectory& directory, int user) {
  const bool is_new = !directory.exists();
  const File lock = directory.claim("");
  begin_submission(directory);
  if (!is_new || ::geteuid() != 0 || directory.is_in_bucket()) return;
  for (const Path& path : {directory.path(), lock.path(), directory.path() / "run.json",
                           jobs_folder(directory).path()}) {
    if (::chown(path.c_str(), user, user) != 0)
      note("warning: cannot give {} to the pods' user, {}", path.string(), user);
  }
}

Command query_for(const JobRecord& record) {
  return {"get", "job", record.id, "--ignore-not-found", "--output=json"};
}

JobState state_in(const Reply& reply) {
  if (reply.out.empty()) return JobState::gone;
  const Json job = parse_json(reply.out, "kubectl's answer");
  for (const Json& condition : member(member(job, "status"), "conditions")) {
    const Json& type = member(condition, "type");
    if ((type == "Complete" || type == "Failed") && member(condition, "status") == "True")
      return JobState::gone;
  }
  return JobState::active;
}

}  // namespace

JobRecord submit(const Submission& submission, const RunConfig& config) {
  Manifests manifests = make_manifests(submission, config);
  require_program("kubectl", "Install it, or apply what --print gives from elsewhere");
  JobRecord record{.scheduler = Scheduler::k8s,
                   .id = manifests.job["metadata"]["name"],
                   .extra_id = "",
                   .name_space = submission.name_space,
                   .context = run_command({"kubectl", "config", "current-context"}).out,
                   .min_nodes = submission.min_nodes,
                   .workers_per_machine = submission.workers_per_machine()};
  // Kueue refuses any change to a Job that it has admitted.
  if (submission.queue.empty()) record.scalable_job = manifests.others.back()["metadata"]["name"];
  // The next command deletes objects, so a failed query must throw here.
  if (state_in(kubectl(record, query_for(record))) == JobState::active)
    reject("the Job {0} is still there. `grappe stop`, or `kubectl delete job {0}`, ends it",
           record.id);
  kubectl(record, {"delete", "job,deployment,service,secret,configmap", "--cascade=foreground",
                   "--selector=app.kubernetes.io/instance=" + record.id});
  kubectl(record, {"create", "--dry-run=server", "--filename=-"}, manifests.text());
  const RunDirectory directory(config.run.dir);
  if (manifests.is_directory_here) prepare_directory(directory, manifests.user);

  const Reply reply =
      kubectl(record, {"create", "--output=json", "--filename=-"}, to_text(manifests.job));
  if (!reply.errors.empty()) write_note(reply.errors);
  const Json created = parse_json(reply.out, "kubectl's answer").at("metadata");
  record.name_space = created.at("namespace");
  const Json owner = {
      {"apiVersion", "batch/v1"}, {"kind", "Job"}, {"name", record.id}, {"uid", created.at("uid")}};
  for (Json& part : manifests.others) part["metadata"]["ownerReferences"] = Json::array({owner});
  try {
    kubectl(record, {"create", "--filename=-"}, to_text(list_of(manifests.others)));
  } catch (const std::exception&) {
    remove(record);
    throw;
  }
  if (manifests.is_directory_here) record.write(directory);
  return record;
}

JobState state_of(const JobRecord& record) {
  const Reply reply = try_kubectl(record, query_for(record));
  return reply.code == 0 ? state_in(reply) : JobState::unknown;
}

void remove(const JobRecord& record) {
  kubectl(record, {"delete", "job", record.id, "--ignore-not-found", "--wait=false"});
}

void scale(const JobRecord& record, int pods) {
  kubectl(record, {"patch", "job", record.scalable_job, "--type=merge",
                   "--patch=" + to_text({{"spec", {{"parallelism", pods}}}})});
}

}  // namespace grappe::k8s
