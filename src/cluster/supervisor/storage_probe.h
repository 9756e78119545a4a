// Probes the run's storage from a background thread, so that an agent knows that a mount fails or
// hangs without touching it.
#pragma once

#include <memory>

#include "base/background_thread.h"
#include "checkpoint/run_directory.h"
#include "observe/outage.h"

namespace grappe {

// It writes a byte to the run directory a few times in each timeout. The byte needs no new space: a
// full disk is no single machine's fault, and is found by whoever needs the space.
class StorageProbe {
 public:
  StorageProbe(const RunDirectory& directory, double timeout_s);

  Problems problems() const;
  // The generation that held the directory at the last probe.
  int64_t fence_holder() const;
  // Reports a file that a worker could not read. That counts as an outage until the probe can read
  // the file, and for a while longer if it is reported repeatedly.
  void watch_file(const Path& path, const std::string& reason);
  // Returns a function that says whether the mount hangs. Any thread may call it, even after this
  // object is gone.
  std::function<bool()> hang_detector() const;

 private:
  class Prober;

  std::shared_ptr<Prober> prober_;
  BackgroundThread thread_;
};

}  // namespace grappe
