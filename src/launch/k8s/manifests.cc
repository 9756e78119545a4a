// A run has a watcher Job, a workers' Job, a ConfigMap with its run file, and perhaps an etcd.
#include "launch/k8s/manifests.h"

#include <unistd.h>

#include <algorithm>

#include "base/hash.h"
#include "base/text.h"
#include "cluster/supervisor/admission.h"
#include "cluster/supervisor/agent_loop.h"
#include "cluster/supervisor/liveness_file.h"
#include "config/run_file.h"
#include "io/location.h"
#include "io/system.h"
#include "launch/credentials.h"
#include "launch/k8s/roles.h"

namespace grappe::k8s {
namespace {

constexpr const char* kRunFileFolder = "/mnt/grappe-run";
constexpr const char* kKeysFolder = "/mnt/grappe-store";
constexpr const char* kEtcdImage = "registry.k8s.io/etcd:3.5.21-0";
constexpr int kUserForRoot = 1000;
// Each pod that ends uses up one index. Kubernetes allows no more without a limit on failures.
constexpr int kMaxIndexes = 100'000;

bool is_inside(const Path& path, const Path& folder) {
  const Path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

// In commands and environment values, the kubelet expands $(NAME) and reads $$ as $.
std::string escaped(const std::string& text) {
  if (find_invalid_utf8(text))
    reject("Kubernetes cannot be given {}: it is not UTF-8", to_text(text));
  return replaced(text, "$", "$$");
}

Json all_escaped(const Command& words) {
  Json all = Json::array();
  for (const std::string& word : words) all.push_back(escaped(word));
  return all;
}

class ManifestBuilder {
 public:
  ManifestBuilder(const Submission& submission, const RunConfig& config)
      : submission_(submission),
        uses_bucket_(
            is_in_bucket(config.run.dir) ||
            (read_file(submission.file, kMaxRunFileBytes) + join(submission.overrides, " "))
                    .find(kBucketPrefix) != std::string::npos) {
    if (submission_.image.empty())
      reject("--image is needed: one with grappe, as deploy/ builds it");
    has_store_ = submission_.needs_own_store(config);
    if (!config.common.contains("cluster.min_workers"))
      min_workers_ =
          suitable_workers(config, submission_.min_nodes * submission_.workers_per_machine());
    if (!submission_.volume.empty()) {
      place_on_volume(config);
    } else if (is_in_bucket(config.run.dir)) {
      run_dir_ = config.run.dir;
      reject_local_inputs(config);
    } else {
      reject(
          "--volume CLAIM[:PATH] is needed: a claim that all pods can write, for the data and the "
          "run. Or put both in a bucket");
    }
  }

  Manifests build() const {
    const std::string text = read_file(submission_.file, kMaxRunFileBytes);
    Json others =
        Json::array({object("v1", "ConfigMap", name(), {{"data", {{"run.toml", text}}}})});
    if (has_store_) {
      for (const Json& part : store()) others.push_back(part);
    }
    others.push_back(workers_job());
    return {.job = watcher_job(),
            .others = others,
            .user = user_,
            .is_directory_here = is_volume_here_ || is_in_bucket(run_dir_)};
  }

 private:
  void place_on_volume(const RunConfig& config) {
    const size_t colon = submission_.volume.find(':');
    const Path local_folder =
        std::filesystem::absolute(submission_.file).lexically_normal().parent_path();
    claim_ = submission_.volume.substr(0, colon);
    mount_ = colon == std::string::npos
                 ? local_folder
                 : Path(submission_.volume.substr(colon + 1)).lexically_normal();
    if (!mount_.has_filename()) mount_ = mount_.parent_path();
    const bool is_below_root = mount_.is_absolute() && mount_.has_relative_path();
    const bool has_colon = mount_.native().find(':') != std::string::npos;
    if (!is_below_root || has_colon)
      reject("the volume's path, {}, must be an absolute folder below /, with no colon",
             to_text(mount_.string()));
    is_volume_here_ = is_inside(local_folder, mount_);
    folder_ = is_volume_here_ ? local_folder : mount_;
    if (is_volume_here_ || is_in_bucket(config.run.dir)) {
      run_dir_ = config.run.dir;
    } else {
      const RunConfig in_pod = load_run_file(submission_.file, submission_.overrides, mount_);
      run_dir_ = in_pod.run.dir.lexically_normal();
    }
    if (!is_in_bucket(run_dir_) && !is_inside(run_dir_, mount_)) {
      reject("run.dir, {}, is not on the volume at {}, and would be lost with its pod",
             run_dir_.string(), mount_.string());
    }
  }

  static void reject_local_inputs(const RunConfig& config) {
    std::vector<std::string> paths;
    for (const auto* sources : {&config.data.train, &config.data.eval}) {
      for (const DataSource& source : *sources)
        paths.insert(paths.end(), source.paths.begin(), source.paths.end());
    }
    if (!config.model.from.empty() && std::filesystem::exists(config.folder / config.model.from))
      paths.push_back(config.model.from);
    for (const std::string& path : paths) {
      if (path.find("://") == std::string::npos)
        reject("the pods cannot read {}. Put it in a bucket, or on a claim that --volume names",
               path);
    }
  }

  // The name must be a valid host name, with room for a pod's index.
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
    if (!submission_.name_space.empty()) body["metadata"]["namespace"] = submission_.name_space;
    return body;
  }

  // Meets the "restricted" Pod Security Standard. It sets no fsGroup, which would change the owner
  // of every file on a volume that others use too.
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
    mount("shared", mount_,
          claim_.empty() ? Json{{"emptyDir", Json::object()}}
                         : Json{{"persistentVolumeClaim", {{"claimName", claim_}}}});
    if (has_store_ && component != std::string_view("watcher"))
      mount("keys", kKeysFolder,
            {{"secret", {{"secretName", store_name()}, {"defaultMode", 0444}}}});
    if (component != std::string_view("store")) {
      const Json file = {{"key", "run.toml"}, {"path", Path(submission_.file).filename().string()}};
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
    if (!submission_.priority_class.empty()) spec["priorityClassName"] = submission_.priority_class;
    // By default, a pod stays on a lost node for five minutes.
    for (const char* taint : {"node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"}) {
      spec["tolerations"].push_back({{"key", taint},
                                     {"operator", "Exists"},
                                     {"effect", "NoExecute"},
                                     {"tolerationSeconds", 30}});
    }
    return {{"metadata", {{"labels", labels(component)}}}, {"spec", spec}};
  }

  Command command_for(const std::string& role) const {
    Command words =
        Command{"grappe",
                "submit",
                "k8s",
                Path(kRunFileFolder) / Path(submission_.file).filename(),
                "--role=" + role,
                fmt::format("--nodes={}:{}", submission_.min_nodes, submission_.max_nodes),
                "--relative-to=" + folder_.string()} +
        submission_.train_options();
    if (min_workers_ > 1)
      words.push_back(fmt::format("--set=cluster.min_workers={}", min_workers_));
    if (!has_store_ || role == "watcher") return words;
    return words + set_options(store_settings("etcds://" + store_name(), kKeysFolder));
  }

  static Json variable(const char* key, const std::string& value) {
    return {{"name", key}, {"value", escaped(value)}};
  }

  // The keys are not passed on: they belong in a Secret, which --pod-patch names.
  static void add_bucket_variables(Json& variables) {
    for (const char* name :
         {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION"}) {
      if (const std::string value = environment(name); !value.empty())
        variables.push_back(variable(name, value));
    }
  }

  // The watcher reads the run directory, and so gets the trainer's way into the bucket.
  void share_bucket_access(Json& watcher) const {
    const Json pod = workers_pod();
    for (const Json& container : pod["spec"]["containers"]) {
      if (container["name"] != "trainer") continue;
      if (container.contains("envFrom")) watcher["envFrom"] = container["envFrom"];
      for (const Json& each : container["env"]) {
        if (each["name"].get<std::string>().starts_with("AWS_")) watcher["env"].push_back(each);
      }
    }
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
    if (submission_.cpus) resources["requests"]["cpu"] = std::to_string(*submission_.cpus);
    if (!submission_.memory.empty()) resources["requests"]["memory"] = submission_.memory;
    if (submission_.gpus)
      resources["requests"]["nvidia.com/gpu"] = std::to_string(*submission_.gpus);
    resources["limits"] = resources["requests"];
    Json variables = {
        variable("XDG_CACHE_HOME", mount_ / ".cache"),
        variable("HOME", "/tmp"),
        variable(kLivenessVariable, "/tmp/grappe-heartbeat"),
        variable(kGraceVariable, std::to_string(submission_.grace_s)),
        variable(kSubmissionVariable, submission_id_),
        {{"name", kNodeVariable}, {"valueFrom", {{"fieldRef", {{"fieldPath", "spec.nodeName"}}}}}}};
    if (has_store_) variables.push_back(variable(kStoreStartsVariable, "1"));
    if (uses_bucket_) add_bucket_variables(variables);
    return {{"image", submission_.image},
            {"command", all_escaped(command_for("worker"))},
            {"env", variables},
            {"resources", resources},
            {"terminationMessagePolicy", "FallbackToLogsOnError"},
            // Tokenizing may take a day, and a leader may verify a checkpoint for many minutes.
            {"startupProbe", probe(1800, 8640)},
            {"readinessProbe", probe(30, 3)},
            {"livenessProbe", probe(1800, 3)}};
  }

  Json patched(Json pod) const {
    if (submission_.pod_patch.empty()) return pod;
    require_program("kubectl", "--pod-patch needs it");
    pod.update({{"apiVersion", "v1"}, {"kind", "Pod"}});
    pod["metadata"]["name"] = name();
    const Reply reply = run_command({"kubectl", "patch", "--local", "--filename=-", "--output=json",
                                     "--patch-file=" + submission_.pod_patch},
                                    to_text(pod));
    if (reply.code != 0)
      reject("--pod-patch {} does not apply: {}", submission_.pod_patch, reply.errors);
    pod = parse_json(reply.out, "kubectl's answer");
    for (const auto& [key, value] : pod.items()) {
      if (key != "apiVersion" && key != "kind" && key != "metadata" && key != "spec" &&
          key != "status")
        reject("--pod-patch {} has {} at its top. It patches a Pod, so put that under spec",
               submission_.pod_patch, key);
    }
    pod["metadata"].erase("name");
    for (const Json& container : member(pod["spec"], "containers")) {
      if (!container.contains("image")) {
        reject("--pod-patch {} adds a container without an image. Grappe's own is named trainer",
               submission_.pod_patch);
      }
    }
    return {{"metadata", pod["metadata"]}, {"spec", pod["spec"]}};
  }

  Json workers_pod() const {
    Json spec = {{"restartPolicy", "Never"},
                 {"terminationGracePeriodSeconds", submission_.grace_s}};
    if (submission_.gpus)
      spec["tolerations"].push_back({{"key", "nvidia.com/gpu"}, {"operator", "Exists"}});
    return patched(pod("trainer", trainer(), spec));
  }

  // A new index has no earlier failures, so its pod starts without a backoff delay.
  Json workers_job() const {
    Json job = object("batch/v1", "Job", name() + "-workers",
                      {{"spec",
                        {{"completionMode", "Indexed"},
                         {"completions", kMaxIndexes},
                         {"parallelism", submission_.max_nodes},
                         {"backoffLimitPerIndex", 0},
                         {"podReplacementPolicy", "TerminatingOrFailed"},
                         {"successPolicy", {{"rules", Json::array({{{"succeededCount", 1}}})}}},
                         {"template", workers_pod()}}}});
    if (submission_.queue.empty()) return job;
    job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = submission_.queue;
    job["spec"]["suspend"] = true;
    if (submission_.min_nodes < submission_.max_nodes)
      job["metadata"]["annotations"]["kueue.x-k8s.io/job-min-parallelism"] =
          std::to_string(submission_.min_nodes);
    return job;
  }

  Json watcher_job() const {
    const Json amounts = {{"cpu", "100m"}, {"memory", "256Mi"}};
    Json container = {{"image", submission_.image},
                      {"command", all_escaped(command_for("watcher"))},
                      {"env", Json::array({variable(kSubmissionVariable, submission_id_)})},
                      {"resources", {{"requests", amounts}, {"limits", amounts}}},
                      {"terminationMessagePolicy", "FallbackToLogsOnError"}};
    if (is_in_bucket(run_dir_)) share_bucket_access(container);
    const Json fail_rule = {
        {"action", "FailJob"},
        {"onExitCodes", {{"operator", "In"}, {"values", {ExitCode::failed, ExitCode::bad_input}}}}};
    return object(
        "batch/v1", "Job", name(),
        {{"spec",
          {{"backoffLimit", INT32_MAX},
           {"podFailurePolicy", {{"rules", Json::array({fail_rule})}}},
           {"ttlSecondsAfterFinished", 3600},
           {"template", pod("watcher", container, helper_spec({{"restartPolicy", "Never"}}))}}}});
  }

  // Gives the watcher and etcd pods the workers' pull secrets, since they use the same registries.
  Json helper_spec(Json spec) const {
    if (const Json secrets = member(workers_pod()["spec"], "imagePullSecrets"); !secrets.is_null())
      spec["imagePullSecrets"] = secrets;
    return spec;
  }

  // A single etcd member with its data on the volume, if there is one. Training continues while it
  // is rescheduled.
  std::vector<Json> store() const {
    const Credentials credentials = make_credentials(std::array{"DNS:" + store_name()});
    const Command command =
        Command{"etcd",
                "--data-dir=" +
                    (is_in_bucket(run_dir_) ? mount_ / (name() + "-store") : run_dir_ / "store")
                        .string(),
                "--logger=zap",
                "--log-level=warn",
                "--auto-compaction-retention=1",
                "--listen-client-urls=https://0.0.0.0:2379",
                "--advertise-client-urls=https://" + store_name() + ":2379"} +
        etcd_security_options(kKeysFolder);
    const Json amounts = {{"cpu", "250m"}, {"memory", "512Mi"}};
    const Json container = {
        {"image", submission_.etcd_image.empty() ? kEtcdImage : submission_.etcd_image},
        {"command", all_escaped(command)},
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

  const Submission& submission_;
  int user_ =
      submission_.user.value_or(::geteuid() == 0 ? kUserForRoot : static_cast<int>(::geteuid()));
  std::string claim_;
  Path mount_ = "/mnt/grappe";
  // These two are paths as the pods see them.
  Path folder_ = mount_;
  Path run_dir_;
  bool is_volume_here_ = false;
  bool has_store_ = false;
  bool uses_bucket_;
  int min_workers_ = 0;  // used if the run file sets no cluster.min_workers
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
  return ManifestBuilder(submission, config).build();
}

}  // namespace grappe::k8s
