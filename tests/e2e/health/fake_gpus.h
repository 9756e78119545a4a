// Declares the fixture for end-to-end tests on fake GPUs, whose faults and sensors a test controls.
#pragma once

#include "e2e/live_run.h"

namespace grappe::test {

// Runs the real program with test doubles of the GPU back end and of NVML, on up to four GPUs.
class FakeGpus : public LiveRun {
 protected:
  FakeGpus();

  ProcessOptions on_gpus() const;
  static Words on_gpus_without_end(const Words& settings, int workers);
  // tests/e2e/doubles describes the files.
  void set_file(int gpu, const std::string& file, int64_t value) const;
  void remove_file(int gpu, const std::string& file) const;
  std::string file_of(int gpu, const std::string& file) const;

  // Waits until that rank's value of `key` in the status satisfies `holds`.
  Json await_figure(int rank, const std::string& key,
                    const std::function<bool(const Json&)>& holds) const;
  std::vector<std::string> quarantined() const;
};

}  // namespace grappe::test
