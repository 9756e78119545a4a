// Tests `grappe submit k8s` against a real Kubernetes control plane and a fake kubelet.
#include <unistd.h>

#include "e2e/cluster/testbed.h"
#include "e2e/launch/kubelet.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;

// A real control plane. Its namespace "team" enforces the restricted Pod Security level and a quota
// of three GPUs. The four nodes have one GPU each.
class Kubernetes : public Cluster {
 protected:
  Kubernetes() : plane_(at(""), {at("net")}, {.program = {GRAPPE_SOURCE "/scripts/testbed-k8s"}}) {
    await([&] { return std::filesystem::exists(at("net/k8s-ready")); }, 50);
    std::string objects = R"(
{apiVersion: v1, kind: Namespace, metadata: {name: team, labels: {pod-security.kubernetes.io/enforce: restricted}}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: gpus}, spec: {hard: {requests.nvidia.com/gpu: 3}}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: low}, value: 1}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk},
 spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], nfs: {server: nowhere, path: /}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: shared},
 spec: {resources: {requests: {storage: 1Gi}}, accessModes: [ReadWriteMany]}}
)";
    for (int i = 1; i <= 4; ++i) {
      objects += fmt::format(
          "---\n{{apiVersion: v1, kind: Node, metadata: {{name: m{}}}, status: {{capacity: "
          "{{cpu: 4, memory: 8Gi, pods: 9, nvidia.com/gpu: 1}}}}}}\n",
          i);
    }
    write_file_atomically(at("objects.yaml"), "---" + objects);
    kubectl({"create", "-f", "objects.yaml"});
    kubectl({"taint", "nodes", "--all", "node.kubernetes.io/not-ready-"});
    if (::chown(at("").c_str(), 1000, 1000) != 0) fail("cannot give the volume to the pods' user");
  }

  ProcessOptions at_reporter(const Words& program = {GRAPPE_PROGRAM}) const {
    return {.environment = {"KUBECONFIG=" + at("net/kubeconfig").string(),
                            "KUBECACHEDIR=" + at("net/cache").string()},
            .program = testbed({"on", "store"}) + program};
  }
  std::string kubectl(const Words& arguments) const {
    return succeed(arguments, at_reporter({"kubectl", "--namespace=team"})).out;
  }

  // The GPUs are only requested: the pods train on the CPU.
  static Words submit(const std::string& run, const Words& options, const Words& more = {}) {
    return Words{"submit", "k8s",         "run.toml", "--image", "grappe", "--volume",
                 "shared", "--namespace", "team",     "--gpus",  "1",      "--priority-class",
                 "low"} +
           options +
           set(Words{"run.dir=" + run, "train.exact=true", "optimizer.schedule=constant"} + more);
  }

  // Index 0 is the run's own Job, and index 1 is the workers' Job.
  Json job(size_t index = 0) const {
    return Json::parse(kubectl({"get", "jobs", "-ojson"})).at("items").at(index);
  }
  std::string conditions() const { return to_text(member(job()["status"], "conditions")); }
  std::vector<Json> placed_trainers() const {
    std::vector<Json> pods =
        Json::parse(kubectl({"get", "pods", "-ojson", "-l", "app.kubernetes.io/component=trainer"}))
            .at("items");
    std::erase_if(pods, [](const Json& pod) {
      return !pod["spec"].contains("nodeName") || pod["status"]["phase"] != "Pending" ||
             pod["metadata"].contains("deletionTimestamp");
    });
    return pods;
  }

  void turn_until(const std::function<bool()>& condition) {
    await(
        [&] {
          kubelet.turn();
          return condition();
        },
        200);
  }
  bool trains_on(size_t workers) const {
    const Json now = status();
    return now["state"] == "training" && now["workers"].size() == workers;
  }

 private:
  Process plane_;

 protected:
  Kubelet kubelet{[this](const Words& words) { return kubectl(words); }, testbed({}), at("net"),
                  at("")};
};

TEST_F(Kubernetes, ScheduledPodsTrainToTheEndWithinTheQuotaAndResize) {
  succeed(submit("r", {"--nodes", "1:4"}, {"train.steps=900"}), at_reporter());
  set_crawling(true);
  EXPECT_THAT(succeed({"status", "r"}, at_reporter()).out,
              testing::ContainsRegex("queued.*job +k8s grappe-r-"));
  turn_until([&] { return trains_on(3); });
  EXPECT_THAT(kubectl({"get", "events"}), HasSubstr("exceeded quota: gpus"));
  EXPECT_EQ(kubelet.probe("readinessProbe"), 0);
  expect_refusal(submit("r", {"--nodes", "1"}), "still has the job", at_reporter());

  for (const int workers : {2, 3}) {
    Process resize(at(""), {"resize", "r", std::to_string(workers)}, at_reporter());
    turn_until([&] { return trains_on(workers) && status()["wanted_workers"] == workers; });
    EXPECT_EQ(resize.wait().code, 0);
    EXPECT_EQ(job(1)["spec"]["parallelism"], workers);
  }
  set_crawling(false);
  // Polls the status instead of kubectl: each kubectl call takes much of a core from the run, and
  // no pod ends before the run does.
  await([&] { return status()["state"] == "finished"; }, 200);
  turn_until([&] { return conditions().find(R"("type":"Complete")") != std::string::npos; });
  EXPECT_THAT(kubelet.exit_codes, testing::IsSupersetOf({75, 0}));
  EXPECT_EQ(status()["state"], "finished");
  EXPECT_THAT(succeed({"-r", "done: step 900", "r/jobs"}, {.program = {"grep"}}).out,
              HasSubstr("-workers-"));
  for (const Json& event : events("r", "resize")) EXPECT_EQ(event.at("steps_lost"), 0);
  expect_undisturbed();
}

TEST_F(Kubernetes, PodsAreReplacedAtOnceHoweverOftenAndAlsoOnADeadNode) {
  write_file_atomically(at("site.yaml"), R"(
spec:
  nodeSelector: {pool: gpu}
  imagePullSecrets: [{name: registry}]
  containers:
  - name: trainer
    env: [{name: HF_TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}]
)");
  kubectl({"label", "node", "m2", "m3", "pool=gpu"});
  const Words one = {"--nodes", "1", "--store", "etcd://elsewhere", "--pod-patch"};
  expect_refusal(submit("r", one + Words{"site.yaml", "--memory", "much"}), "quantities must match",
                 at_reporter());
  expect_refusal(submit("r", one + Words{"run.toml"}), "--pod-patch run.toml does not apply",
                 at_reporter());
  for (const auto& [patch, message] : {std::pair("nodeSelector: {a: b}", "put that under spec"),
                                       {"spec: {nodeSelecter: {a: b}}", "unknown field"}}) {
    write_file_atomically(at("slip.yaml"), patch);
    expect_refusal(submit("r", one + Words{"slip.yaml"}), message, at_reporter());
  }
  EXPECT_FALSE(std::filesystem::exists(at("r")));
  succeed(submit("r", one + Words{"site.yaml"}), at_reporter());
  EXPECT_EQ(job()["spec"]["template"]["spec"]["imagePullSecrets"][0]["name"], "registry");

  // With Kubernetes' own back-off, these would take over ten minutes.
  for (const int code : {1, 69, 75, 137, 1, 69, 75, 0}) {
    std::vector<Json> pods;
    await([&] { return !(pods = placed_trainers()).empty(); }, 300);
    EXPECT_THAT(pods[0]["spec"]["nodeName"], testing::AnyOf("m2", "m3"));
    EXPECT_THAT(to_text(pods[0]["spec"]["containers"][0]["env"]),
                testing::ContainsRegex("HF_TOKEN.*GRAPPE_HEARTBEAT"));
    if (code != 0) kubelet.report_exit(pods[0], code);
    // No kubelet confirms this, as on a dead node.
    if (code == 0) kubectl({"delete", "pod", pods[0]["metadata"]["name"], "--wait=false"});
  }
  await([&] { return !placed_trainers().empty(); }, 300);
  await(
      [&] {
        return kubectl({"get", "pods", "--field-selector=status.phase=Failed",
                        "-ojsonpath={..finalizers}"})
            .empty();
      },
      300);
}

TEST_F(Kubernetes, ARunInABucketNeedsNoVolume) {
  write_file_atomically(
      at("keys.json"),
      to_text({{"spec",
                {{"containers",
                  {{{"name", "trainer"},
                    {"env",
                     {{{"name", "AWS_ACCESS_KEY_ID"}, {"value", kBucketUser}},
                      {{"name", "AWS_SECRET_ACCESS_KEY"}, {"value", kBucketPassword}}}}}}}}}}));
  Words command = submit("r", {"--nodes", "2", "--pod-patch", "keys.json"},
                         move_to_bucket() + Words{"train.steps=100"});
  command.erase(std::ranges::find(command, "--volume"), std::ranges::find(command, "--namespace"));
  succeed(command, at_reporter());
  turn_until([&] { return conditions().find(R"("type":"Complete")") != std::string::npos; });
  EXPECT_EQ(status()["state"], "finished");
  expect_undisturbed();
  EXPECT_EQ(lines("r/metrics.jsonl").back().at("workers"), 2);
}

TEST_F(Kubernetes, BadInputFailsTheJobOnlyIfASecondNodeAgrees) {
  succeed(submit("r", {"--nodes", "2"}, {"data.train=absent.npy"}), at_reporter());
  turn_until([&] { return conditions().find(R"("type":"Failed")") != std::string::npos; });
  EXPECT_THAT(conditions(), HasSubstr("exit code 2"));
  EXPECT_THAT(kubelet.exit_codes, testing::Contains(0));
  EXPECT_THAT(succeed({"status", "r"}, at_reporter()).out, HasSubstr("failed: its pods exited 2"));
}

TEST_F(Kubernetes, OddNamesStayTextAndAQueuedRunIsResizedWithinItsPods) {
  const std::string run = "it's \"$(HOME)\"\n$$";
  succeed(submit(to_text(run), {"--nodes", "1", "--queue", "q"}, {"train.steps=1000000"}),
          at_reporter());
  kubectl({"patch", "job", job(1)["metadata"]["name"], "-p",
           R"({"spec": {"suspend": false}})"});  // as Kueue admits it
  turn_until([&] { return !lines(run + "/metrics.jsonl").empty(); });
  expect_refusal({"resize", run, "2"}, "its machines can run 1 worker", at_reporter());
  EXPECT_EQ(job(1)["spec"]["parallelism"], 1);
  EXPECT_THAT(succeed({"stop", run}, at_reporter()).err, HasSubstr("is cancelled"));
  turn_until([&] {
    return kubectl({"get", "jobs,deployments,services,secrets", "-oname"}).empty();
  });
  EXPECT_EQ(events(run, "stop").size(), 1);
}

}  // namespace
}  // namespace grappe::test
