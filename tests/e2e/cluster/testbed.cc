// Creates and controls the machines through scripts/testbed.
#include "e2e/cluster/testbed.h"

#include <sched.h>
#include <csignal>
#include <iostream>
#include "io/location.h"
#include "io/system.h"

namespace grappe::test {

Cluster::Cluster() {
  make_folders(at("net"));
  network_ =
      std::make_unique<Process>(at(""), Words(), ProcessOptions{.program = testbed({"up", "4"})});
  await([&] { return std::filesystem::exists(at("net/ready")); });
}

void Cluster::TearDown() {
  if (!HasFailure()) return;
  std::cerr << output_of_exited_;
  for (const auto& [host, process] : agents_)
    std::cerr << "== " << host << "\n" << process->errors();
  std::cerr << "== status\n" << status() << "\n";
}

Words Cluster::testbed(const Words& arguments) const {
  return Words{GRAPPE_SOURCE "/scripts/testbed", at("net")} + arguments;
}

ProcessOptions Cluster::on(const std::string& host) const {
  return {.program = testbed({"on", host, "env"}) + on_slow_disk().environment +
                     Words{"GRAPPE_SYSFS=sys"} + wrapper + Words{GRAPPE_PROGRAM}};
}

std::string Cluster::run_on(const std::string& host, const Words& command) const {
  return succeed(command, {.program = testbed({"on", host})}).out;
}

void Cluster::set_link(const std::string& host, bool is_up) const {
  succeed({"link", host, is_up ? "up" : "down"}, {.program = testbed({})});
}

void Cluster::start_etcd_member(int index, const Words& options) {
  etcd_[index] = std::make_unique<Process>(
      at(""), options, ProcessOptions{.program = testbed({"etcd", std::to_string(index)})});
}

Outcome Cluster::etcdctl(const Words& arguments) const {
  return grappe(Words{"--endpoints", kEndpoints} + arguments,
                {.program = testbed({"on", "store", "etcdctl"})});
}

void Cluster::start_etcd(const Words& options, const Words& client_options) {
  for (const int index : {1, 2, 3}) start_etcd_member(index, options);
  await([&] { return etcdctl(client_options + Words{"endpoint", "health"}).code == 0; });
}

void Cluster::wipe_etcd() {
  etcd_.clear();
  for (const char* member : {"net/e1", "net/e2", "net/e3"}) std::filesystem::remove_all(at(member));
  start_etcd();
}

void Cluster::start_minio() {
  const File network(fmt::format("/proc/{}/ns/net", first_line(at("net/store.pid"))),
                     File::Mode::read);
  if (::setns(network.descriptor(), CLONE_NEWNET) != 0) fail("cannot enter the testbed");
  use_bucket_server("http://10.77.0.250:9000");
  minio_.reset();
  minio_ = std::make_unique<Process>(
      at("net"), Words{"server", "--quiet", "--address", ":9000", "objects"},
      ProcessOptions{.environment = {"MINIO_UPDATE=off", "MINIO_BROWSER=off", "HOME=.",
                                     fmt::format("MINIO_ROOT_USER={}", kBucketUser),
                                     fmt::format("MINIO_ROOT_PASSWORD={}", kBucketPassword)},
                     .program = {"minio"}});
  await([] {
    try {
      S3Client().send({.method = "PUT", .name = {"team", ""}, .body = "", .expected = {409}});
      return true;
    } catch (const StorageFault&) {
      return false;
    }
  });
}

Words Cluster::move_to_bucket() {
  start_minio();
  for (const char* name : {"train.npy", "eval.npy"})
    (Location("s3://team/data") / name).write(read_file(at(name), INT32_MAX));
  run_dir = "s3://team/runs/r";
  return {"run.dir=" + run_dir, "data.train=s3://team/data/train.npy",
          "data.eval=s3://team/data/eval.npy"};
}

Words Cluster::command(int workers) const {
  return endless(Words{"cluster.timeout_s=2"} + settings, workers) + Words{"--store", store};
}

Process& Cluster::start(const std::string& host, int workers) {
  return *(agents_[host] = std::make_unique<Process>(at(""), command(workers), on(host)));
}

void Cluster::start_run(const std::vector<int>& workers) {
  start_etcd();
  for (size_t i = 0; i < workers.size(); ++i) {
    start(fmt::format("m{}", i + 1), workers[i]);
    if (i == 0) await_machines(1);
  }
  await_machines(workers.size());
}

void Cluster::await_machines(size_t count) const {
  await([&] { return status()["machines"].size() == count; });
}

void Cluster::signal_machine(const std::string& host, int signal) {
  ::kill(-agent(host).pid(), signal);
}

void Cluster::lose_machine(const std::string& host) {
  set_link(host, false);
  signal_machine(host, SIGKILL);
  agents_.erase(host);
}

Outcome Cluster::await_exit(const std::string& host) {
  Outcome outcome = agent(host).wait();
  output_of_exited_ += fmt::format("== {}, exit code {}\n{}", host, outcome.code, outcome.err);
  agents_.erase(host);
  return outcome;
}

void Cluster::stop_run() {
  succeed({"stop", run_dir});
  while (!agents_.empty()) {
    const Outcome outcome = await_exit(std::string(agents_.begin()->first));
    EXPECT_EQ(outcome.code, 75) << outcome.err;
  }
}

}  // namespace grappe::test
