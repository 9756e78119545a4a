#include "launch/k8s/manifests.h"

#include <unistd.h>

#include <algorithm>

#include "base/hash.h"
#include "base/text.h"
#include "cluster/supervisor/admission.h"
#include "cluster/supervisor/agent_loop.h"
#include "cluster/supervisor/liveness_file.h"
#include "config/run_file.h"
#include "io/system.h"
#include "launch/credentials.h"
#include "launch/k8s/roles.h"

namespace grappe::k8s {
namespace {

constexpr const char* kRunFileFolder = "/mnt/grappe-run";
constexpr const char* kKeysFolder = "/mnt/grappe-store";
constexpr const char* kEtcdImage = "registry.k8s.io/etcd:3.5.21-0";
constexpr int kUserForRoot = 1000;
// Each pod that ends uses one up. Kubernetes takes no more without a limit on failures.
constexpr int kMostIndexes = 100'000;

bool lies_in(const Path& path, const Path& folder) {
  const Path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

// The kubelet reads $(NAME) in these as a variable, and $$ as $.
std::string literal(const std::string& text) {
  if (find_invalid_utf8(text))
    reject("Kubernetes cannot be given {}: it is not UTF-8", to_text(text));
  return replaced(text, "$", "$$");
}

Json literals(const Command& words) {
  Json all = Json::array();
  for (const std::string& word : words) all.push_back(literal(word));
  return all;
}

class Author {
 public:
  Author(const Submission& submission, const RunConfig& config) : s_(submission) {
    if (s_.image.empty()) reject("--image is needed: one with grappe, as deploy/ builds it");
    if (s_.volume.empty())
      reject(
          "--volume CLAIM[:PATH] is needed: a claim that all pods can write, for the data and the "
          "run");
    const size_t colon = s_.volume.find(':');
    const Path here = std::filesystem::absolute(s_.file).lexically_normal().parent_path();
    claim_ = s_.volume.substr(0, colon);
    mount_ =
        colon == std::string::npos ? here : Path(s_.volume.substr(colon + 1)).lexically_normal();
    if (!mount_.has_filename()) mount_ = mount_.parent_path();
    if (!mount_.is_absolute() || !mount_.has_relative_path() ||
        mount_.native().find(':') != std::string::npos)
      reject("the volume's path, {}, must be an absolute folder below /, with no colon",
             to_text(mount_.string()));
    is_volume_here_ = lies_in(here, mount_);
    folder_ = is_volume_here_ ? here : mount_;
    run_dir_ = is_volume_here_
                   ? config.run.dir
                   : load_run_file(s_.file, s_.overrides, mount_).run.dir.lexically_normal();
    if (!lies_in(run_dir_, mount_)) {
      reject("run.dir, {}, is not on the volume at {}, and would be lost with its pod",
             run_dir_.string(), mount_.string());
    }
    has_store_ = s_.needs_own_store(config);
    if (!config.common.contains("cluster.min_workers"))
      min_workers_ = suitable_workers(config, s_.min_nodes * s_.workers_per_machine());
  }

  Manifests write() const {
    const std::string text = read_file(s_.file, kMaxRunFileBytes);
    Json others =
        Json::array({object("v1", "ConfigMap", name(), {{"data", {{"run.toml", text}}}})});
    if (has_store_) {
      for (const Json& part : store()) others.push_back(part);
    }
    others.push_back(workers_job());
    return {watcher_job(), others, user_, is_volume_here_};
  }

 private:
  // It must be a host name, with room for an index.
  std::string name() const {
    std::string stem = to_lower(run_dir_.filename().string().substr(0, 30));
    std::ranges::replace_if(
        stem, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9'); }, '-');
    return fmt::format("grappe-{}-{}", stem,
                       to_hex(hash_of(claim_ + run_dir_.native())).substr(0, 6));
  }
  std::string store_name() const { return name() + "-etcd"; }

  Json labels(const char* component) const {
    return {{"app.kubernetes.io/name", "grappe"},
            {"app.kubernetes.io/instance", name()},
            {"app.kubernetes.io/component", component}};
  }

  Json object(const char* version, const char* kind, const std::string& own_name, Json body) const {
    const char* component = own_name == store_name() ? "store" : "trainer";
    body.update({{"apiVersion", version}, {"kind", kind}});
    body["metadata"] = {{"name", own_name}, {"labels", labels(component)}};
    if (!s_.name_space.empty()) body["metadata"]["namespace"] = s_.name_space;
    return body;
  }

  // All that the restricted level of pod security asks for. An fsGroup would change the owner of
  // every file on a volume that others use too.
  Json pod(const char* component, Json container, Json spec) const {
    container["name"] = component;
    container["securityContext"] = {{"allowPrivilegeEscalation", false},
                                    {"readOnlyRootFilesystem", true},
                                    {"capabilities", {{"drop", {"ALL"}}}}};
    const auto mount = [&](const char* volume, const std::string& path, Json source) {
      container["volumeMounts"].push_back({{"name", volume}, {"mountPath", path}});
      source["name"] = volume;
      spec["volumes"].push_back(source);
    };
    mount("shared", mount_, {{"persistentVolumeClaim", {{"claimName", claim_}}}});
    if (has_store_ && component != std::string_view("watcher"))
      mount("keys", kKeysFolder,
            {{"secret", {{"secretName", store_name()}, {"defaultMode", 0444}}}});
    if (component != std::string_view("store")) {
      const Json file = {{"key", "run.toml"}, {"path", Path(s_.file).filename().string()}};
      mount("run-file", kRunFileFolder,
            {{"configMap", {{"name", name()}, {"items", Json::array({file})}}}});
      mount("scratch", "/tmp", {{"emptyDir", Json::object()}});
      mount("shared-memory", "/dev/shm", {{"emptyDir", {{"medium", "Memory"}}}});
    }
    spec["containers"] = Json::array({container});
    spec["automountServiceAccountToken"] = false;
    spec["enableServiceLinks"] = false;
    spec["securityContext"] = {{"runAsNonRoot", true},
                               {"runAsUser", user_},
                               {"runAsGroup", user_},

                               {"seccompProfile", {{"type", "RuntimeDefault"}}}};
    if (!s_.priority_class.empty()) spec["priorityClassName"] = s_.priority_class;
    // The default is five minutes on a node that is gone.
    for (const char* taint : {"node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"}) {
      spec["tolerations"].push_back({{"key", taint},
                                     {"operator", "Exists"},
                                     {"effect", "NoExecute"},
                                     {"tolerationSeconds", 30}});
    }
    return {{"metadata", {{"labels", labels(component)}}}, {"spec", spec}};
  }

  Command command_for(const std::string& role) const {
    Command words = Command{"grappe",
                            "submit",
                            "k8s",
                            Path(kRunFileFolder) / Path(s_.file).filename(),
                            "--role=" + role,
                            fmt::format("--nodes={}:{}", s_.min_nodes, s_.max_nodes),
                            "--relative-to=" + folder_.string()} +
                    s_.train_options();
    if (min_workers_ > 1)
      words.push_back(fmt::format("--set=cluster.min_workers={}", min_workers_));
    if (!has_store_ || role == "watcher") return words;
    return words + set_options(store_settings("etcds://" + store_name(), kKeysFolder));
  }

  static Json variable(const char* key, const std::string& value) {
    return {{"name", key}, {"value", literal(value)}};
  }

  Json trainer() const {
    const auto probe = [](int max_age_s, int failures) {
      return Json{
          {"exec", {{"command", {"grappe", "probe", fmt::format("--max-age={}", max_age_s)}}}},
          {"periodSeconds", 10},
          {"timeoutSeconds", 10},
          {"failureThreshold", failures}};
    };
    Json resources = {{"requests", Json::object()}};
    if (s_.cpus) resources["requests"]["cpu"] = std::to_string(*s_.cpus);
    if (!s_.memory.empty()) resources["requests"]["memory"] = s_.memory;
    if (s_.gpus) resources["requests"]["nvidia.com/gpu"] = std::to_string(*s_.gpus);
    resources["limits"] = resources["requests"];
    Json variables = {
        variable("XDG_CACHE_HOME", mount_ / ".cache"),
        variable("HOME", "/tmp"),
        variable(kLivenessVariable, "/tmp/grappe-heartbeat"),
        variable(kGraceVariable, std::to_string(s_.grace_s)),
        variable(kSubmissionVariable, submission_id_),
        {{"name", kNodeVariable}, {"valueFrom", {{"fieldRef", {{"fieldPath", "spec.nodeName"}}}}}}};
    if (has_store_) variables.push_back(variable(kStoreStartsVariable, "1"));
    return {{"image", s_.image},
            {"command", literals(command_for("worker"))},
            {"env", variables},
            {"resources", resources},
            {"terminationMessagePolicy", "FallbackToLogsOnError"},
            // Tokenizing may take a day, and a leader may check a checkpoint for many minutes.
            {"startupProbe", probe(1800, 8640)},
            {"readinessProbe", probe(30, 3)},
            {"livenessProbe", probe(1800, 3)}};
  }

  Json patched(Json pod) const {
    if (s_.pod_patch.empty()) return pod;
    require_program("kubectl", "--pod-patch needs it");
    pod.update({{"apiVersion", "v1"}, {"kind", "Pod"}});
    pod["metadata"]["name"] = name();
    const Reply reply = run_command({"kubectl", "patch", "--local", "--filename=-", "--output=json",
                                     "--patch-file=" + s_.pod_patch},
                                    to_text(pod));
    if (reply.code != 0) reject("--pod-patch {} does not apply: {}", s_.pod_patch, reply.errors);
    pod = parse_json(reply.out, "kubectl's answer");
    for (const auto& [key, value] : pod.items()) {
      if (key != "apiVersion" && key != "kind" && key != "metadata" && key != "spec" &&
          key != "status")
        reject("--pod-patch {} has {} at its top. It patches a Pod, so put that under spec",
               s_.pod_patch, key);
    }
    pod["metadata"].erase("name");
    for (const Json& container : member(pod["spec"], "containers")) {
      if (!container.contains("image")) {
        reject("--pod-patch {} adds a container without an image. Grappe's own is named trainer",
               s_.pod_patch);
      }
    }
    return {{"metadata", pod["metadata"]}, {"spec", pod["spec"]}};
  }

  Json workers_pod() const {
    Json spec = {{"restartPolicy", "Never"}, {"terminationGracePeriodSeconds", s_.grace_s}};
    if (s_.gpus) spec["tolerations"].push_back({{"key", "nvidia.com/gpu"}, {"operator", "Exists"}});
    return patched(pod("trainer", trainer(), spec));
  }

  // A new index has no failures behind it, and so gets its pod at once.
  Json workers_job() const {
    Json job = object("batch/v1", "Job", name() + "-workers",
                      {{"spec",
                        {{"completionMode", "Indexed"},
                         {"completions", kMostIndexes},
                         {"parallelism", s_.max_nodes},
                         {"backoffLimitPerIndex", 0},
                         {"podReplacementPolicy", "TerminatingOrFailed"},
                         {"successPolicy", {{"rules", Json::array({{{"succeededCount", 1}}})}}},
                         {"template", workers_pod()}}}});
    if (s_.queue.empty()) return job;
    job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = s_.queue;
    job["spec"]["suspend"] = true;
    if (s_.min_nodes < s_.max_nodes)
      job["metadata"]["annotations"]["kueue.x-k8s.io/job-min-parallelism"] =
          std::to_string(s_.min_nodes);
    return job;
  }

  Json watcher_job() const {
    const Json amounts = {{"cpu", "100m"}, {"memory", "256Mi"}};
    const Json container = {{"image", s_.image},
                            {"command", literals(command_for("watcher"))},
                            {"env", Json::array({variable(kSubmissionVariable, submission_id_)})},
                            {"resources", {{"requests", amounts}, {"limits", amounts}}},
                            {"terminationMessagePolicy", "FallbackToLogsOnError"}};
    const Json ends = {
        {"action", "FailJob"},
        {"onExitCodes", {{"operator", "In"}, {"values", {ExitCode::failed, ExitCode::bad_input}}}}};
    return object(
        "batch/v1", "Job", name(),
        {{"spec",
          {{"backoffLimit", INT32_MAX},
           {"podFailurePolicy", {{"rules", Json::array({ends})}}},
           {"ttlSecondsAfterFinished", 3600},
           {"template", pod("watcher", container, helper_spec({{"restartPolicy", "Never"}}))}}}});
  }

  // For the pods beside the workers: they come from the same registries.
  Json helper_spec(Json spec) const {
    if (const Json secrets = member(workers_pod()["spec"], "imagePullSecrets"); !secrets.is_null())
      spec["imagePullSecrets"] = secrets;
    return spec;
  }

  // One member, with its data on the volume: training goes on while it is placed again.
  std::vector<Json> store() const {
    const Credentials credentials = make_credentials(std::array{"DNS:" + store_name()});
    const Command command = Command{"etcd",
                                    "--data-dir=" + (run_dir_ / "store").string(),
                                    "--logger=zap",
                                    "--log-level=warn",
                                    "--auto-compaction-retention=1",
                                    "--listen-client-urls=https://0.0.0.0:2379",
                                    "--advertise-client-urls=https://" + store_name() + ":2379"} +
                            etcd_security_options(kKeysFolder);
    const Json amounts = {{"cpu", "250m"}, {"memory", "512Mi"}};
    const Json container = {
        {"image", s_.etcd_image.empty() ? kEtcdImage : s_.etcd_image},
        {"command", literals(command)},
        {"resources", {{"requests", amounts}, {"limits", amounts}}},
        {"readinessProbe", {{"tcpSocket", {{"port", 2379}}}, {"periodSeconds", 2}}}};
    return {object("v1", "Secret", store_name(),
                   {{"stringData",
                     {{"store.crt", credentials.certificate}, {"store.key", credentials.key}}}}),
            object("v1", "Service", store_name(),
                   {{"spec",
                     {{"selector", labels("store")}, {"ports", Json::array({{{"port", 2379}}})}}}}),
            object("apps/v1", "Deployment", store_name(),
                   {{"spec",
                     {{"replicas", 1},
                      {"strategy", {{"type", "Recreate"}}},
                      {"selector", {{"matchLabels", labels("store")}}},
                      {"template", pod("store", container, helper_spec(Json::object()))}}}})};
  }

  const Submission& s_;
  int user_ = s_.user.value_or(::geteuid() == 0 ? kUserForRoot : static_cast<int>(::geteuid()));
  std::string claim_;
  Path mount_;
  Path folder_;  // these two as the pods see them
  Path run_dir_;
  bool is_volume_here_ = false;
  bool has_store_ = false;
  int min_workers_ = 0;  // where the run file has none
  std::string submission_id_ = random_hex(4);
};

}  // namespace

Json list_of(const Json& items) {
  return {{"apiVersion", "v1"}, {"kind", "List"}, {"items", items}};
}

std::string Manifests::text() const {
  Json items = others;
  items.push_back(job);
  return list_of(items).dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Manifests make_manifests(const Submission& submission, const RunConfig& config) {
  return Author(submission, config).write();
}

}  // namespace grappe::k8s
