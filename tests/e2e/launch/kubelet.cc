// Runs each pod as a local process in a private mount namespace.
#include "e2e/launch/kubelet.h"

#include <csignal>

#include "cluster/store/etcd_client.h"
#include "io/system.h"

namespace grappe::test {
namespace {

// Bind-mounts the pairs of paths before "--" in a private namespace, and runs the remaining
// arguments. Sources in /tmp are opened first, since a pod has its own /tmp.
constexpr const char* kEnterPod = R"sh(set -e
hostname "$1"; mount --bind "$2" /etc/hosts; mount -t tmpfs pod /mnt; mkdir /mnt/bin /mnt/held
cp "$3" "$4" "$(command -v etcd)" /mnt/bin; shift 4
n=0; targets=()
while [[ $1 != -- ]]; do mkdir /mnt/held/$n; mount --bind "$1" /mnt/held/$n; targets+=("$2"); n=$((n + 1)); shift 2; done
for ((n--; n >= 0; n--)); do mkdir -p "${targets[n]}"; mount --bind /mnt/held/$n "${targets[n]}"; done
cd "${targets[0]}"; shift; exec "$@")sh";

// Expands text as the kubelet does: $$ is $, and $(NAME) would be a variable.
std::string expanded(const std::string& text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    EXPECT_NE(text.substr(i, 2), "$(") << text;
    result += text[i];
    i += text.substr(i, 2) == "$$" ? 1 : 0;
  }
  return result;
}

Words as_in_pod(const Json& pod, const Json& command) {
  const Json& spec = pod.at("spec");
  const std::string user = to_text(spec.at("securityContext").at("runAsUser"));
  Words words = {"setpriv",
                 "--reuid",
                 user,
                 "--regid",
                 user,
                 "--clear-groups",
                 "--no-new-privs",
                 "--pdeathsig",
                 "KILL",
                 "env",
                 "-i",
                 "PATH=/mnt/bin",
                 "ONEDNN_MAX_CPU_ISA=AVX512_CORE",
                 "LD_PRELOAD=/mnt/bin/libslow_disk.so"};
  for (const Json& variable : member(spec.at("containers").at(0), "env"))
    words.push_back(
        variable.at("name").get<std::string>() + "=" +
        expanded(variable.value("value", spec.at("nodeName"))));  // the one field that is used
  for (const Json& word : command) words.push_back(expanded(word));
  return words;
}

Json kind_of(const Json& pod) { return pod.at("spec").at("containers").at(0).at("name"); }
bool is_trainer(const Json& pod) { return kind_of(pod) == "trainer"; }

}  // namespace

Words Kubelet::mounts_of(const Json& pod, const Path& scratch) {
  Words pairs;
  const Json& volumes = pod.at("spec").at("volumes");
  for (const Json& mount : pod["spec"]["containers"][0].at("volumeMounts")) {
    const Json volume =
        *std::ranges::find_if(volumes, [&](const Json& v) { return v["name"] == mount["name"]; });
    const Path source = volume.contains("persistentVolumeClaim")
                            ? volume_
                            : scratch / mount["name"].get<std::string>();
    make_folders(source);
    if (volume.contains("emptyDir"))
      std::filesystem::permissions(source, std::filesystem::perms::all);
    if (volume.contains("secret")) {
      const Json data =
          Json::parse(kubectl_({"get", "secret", volume["secret"]["secretName"], "-ojson"}))
              .at("data");
      for (const auto& [name, value] : data.items())
        write_file_atomically(source / name, bytes_in(data, name));
    }
    if (volume.contains("configMap")) {
      const Json data =
          Json::parse(kubectl_({"get", "configmap", volume["configMap"]["name"], "-ojson"}))
              .at("data");
      for (const Json& item : volume["configMap"].at("items"))
        write_file_atomically(source / item.at("path").get<std::string>(),
                              data.at(item.at("key")).get<std::string>());
    }
    pairs = pairs + Words{source, mount.at("mountPath")};
  }
  return pairs;
}

void Kubelet::start(const Json& pod, const std::string& store_node) {
  const std::string name = pod["metadata"]["name"];
  const Path scratch = folder_ / name;
  const Words mounts = mounts_of(pod, scratch);
  // A hosts file stands in for the cluster's DNS and its proxy.
  const std::string service = kubectl_({"get", "services", "-ojsonpath={.items[0].metadata.name}"});
  write_file_atomically(scratch / "hosts", fmt::format("127.0.0.1 localhost\n10.77.0.{} {}\n",
                                                       store_node.back(), service));
  const Words enter = {"on",
                       pod["spec"]["nodeName"],
                       "bash",
                       "-c",
                       kEnterPod,
                       "pod",
                       pod["spec"].value("hostname", name),
                       scratch / "hosts",
                       GRAPPE_PROGRAM,
                       GRAPPE_SLOW_DISK};
  running_[name] = {
      pod, std::make_unique<Process>(folder_,
                                     enter + mounts + Words{"--"} +
                                         as_in_pod(pod, pod["spec"]["containers"][0]["command"]),
                                     ProcessOptions{.program = testbed_})};
  kubectl_(
      {"patch", "pod", name, "--subresource=status", "-p", R"({"status": {"phase": "Running"}})"});
}

void Kubelet::report_exit(const Json& pod, int code) {
  const std::string name = pod["metadata"]["name"];
  const Json& container = pod["spec"]["containers"][0];
  const Json ended = {{"name", container["name"]},
                      {"image", container["image"]},
                      {"imageID", ""},
                      {"ready", false},
                      {"restartCount", 0},
                      {"state", {{"terminated", {{"exitCode", code}}}}}};
  const Json status = {{"phase", code == 0 ? "Succeeded" : "Failed"},
                       {"containerStatuses", Json::array({ended})}};
  kubectl_({"patch", "pod", name, "--subresource=status", "-p", to_text({{"status", status}})});
  if (pod["metadata"].contains("deletionTimestamp"))
    kubectl_({"delete", "pod", name, "--force", "--grace-period=0", "--wait=false",
              "--ignore-not-found"});
}

void Kubelet::turn() {
  const Json pods = Json::parse(kubectl_({"get", "pods", "-ojson"})).at("items");
  std::string store_node;
  for (const Json& pod : pods) {
    if (kind_of(pod) == "store") store_node = pod["spec"].value("nodeName", "");
  }
  for (const Json& pod : pods) {
    const std::string name = pod["metadata"]["name"];
    if (store_node.empty() || !pod["spec"].contains("nodeName")) continue;
    if (pod["status"]["phase"] == "Pending" && started_.insert(name).second) start(pod, store_node);
    const auto found = running_.find(name);
    if (found == running_.end()) continue;
    Process& process = *found->second.process;
    if (pod["metadata"].contains("deletionTimestamp") &&
        !std::exchange(found->second.is_signalled, true))
      ::kill(process.pid(), SIGTERM);
    if (first_line(fmt::format("/proc/{}/stat", process.pid())).find(") Z ") == std::string::npos)
      continue;
    const Outcome outcome = process.wait();
    std::cerr << "== " << name << " exits " << outcome.code << "\n" << outcome.err;
    running_.erase(found);
    if (is_trainer(pod)) exit_codes.push_back(outcome.code);
    report_exit(pod, outcome.code);
  }
}

int Kubelet::probe(const char* which) {
  const Running& trainer = std::ranges::find_if(running_, [](const auto& entry) {
                             return is_trainer(entry.second.pod);
                           })->second;
  const Json& command = trainer.pod["spec"]["containers"][0].at(which).at("exec").at("command");
  return Process(folder_, as_in_pod(trainer.pod, command),
                 {.program = {"nsenter", "--mount", "--target",
                              std::to_string(trainer.process->pid())}})
      .wait()
      .code;
}

}  // namespace grappe::test
