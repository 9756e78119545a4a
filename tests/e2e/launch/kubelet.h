// Declares a fake kubelet, with which the Kubernetes tests run pods without a container runtime.
#pragma once

#include <set>

#include "e2e/project.h"

namespace grappe::test {

// Does a kubelet's work for one namespace, with local processes in place of containers. It runs
// each scheduled pod's own command, environment and mounts as its user on the testbed's machine of
// that name, and reports how it ended. Images play no part.
class Kubelet {
 public:
  using Kubectl = std::function<std::string(const Words&)>;

  // `volume` holds the files of the persistent volume claim. `testbed` runs scripts/testbed.
  Kubelet(Kubectl kubectl, Words testbed, Path folder, Path volume)
      : kubectl_(std::move(kubectl)),
        testbed_(std::move(testbed)),
        folder_(std::move(folder)),
        volume_(std::move(volume)) {}

  // Starts new pods, stops deleted ones, and reports those that have exited.
  void turn();
  // Reports the pod as if its container had exited with `code`.
  void report_exit(const Json& pod, int code);
  // Runs a trainer's probe in its pod, and returns the exit code.
  int probe(const char* which);

  std::vector<int> exit_codes;  // of trainers

 private:
  struct Running {
    Json pod;
    std::unique_ptr<Process> process;
    bool is_signalled = false;
  };

  void start(const Json& pod, const std::string& store_node);
  Words mounts_of(const Json& pod, const Path& scratch);

  Kubectl kubectl_;
  Words testbed_;
  Path folder_;
  Path volume_;
  std::map<std::string, Running> running_;
  std::set<std::string> started_;
};

}  // namespace grappe::test
