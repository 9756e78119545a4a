#pragma once

#include <memory>

#include "base/background_thread.h"
#include "checkpoint/run_directory.h"
#include "observe/outage.h"

namespace grappe {

// Writes a byte to the run directory a few times in each timeout, on a thread of its own. So an
// agent knows that its mount fails or hangs without touching it. The byte takes no new space: a
// full disk is no one machine's fault, and is found by whoever needs the space.
class StorageProbe {
 public:
  StorageProbe(const RunDirectory& directory, double timeout_s);

  Problems problems() const;
  // The generation that held the directory at the last look.
  int64_t fence_holder() const;
  // A worker could not read it. It is a problem until this can, and for a while if that happens
  // again and again.
  void watch_file(const Path& path, const std::string& reason);
  // From any thread, also after this is gone: whether the mount does not answer.
  std::function<bool()> hang_detector() const;

 private:
  class Prober;

  std::shared_ptr<Prober> prober_;
  BackgroundThread thread_;
};

}  // namespace grappe
