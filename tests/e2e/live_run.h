#pragma once

#include "e2e/project.h"

namespace grappe::test {

// An exact run without end in the directory "r", on a slow disk, for tests to disturb.
class LiveRun : public Project {
 protected:
  static Words endless(const Words& settings, int workers);
  static ProcessOptions on_slow_disk();

  Json status() const;
  pid_t pid_of(int rank) const;
  int64_t step() const;
  // Until it trains on that many workers, and has taken some more steps.
  void await_training(size_t workers) const;
  // Until there is an event of the kind whose cause or reason matches. Returns the first such.
  Json await_event(const std::string& kind, const std::string& pattern) const;

  // Until the status names one, or with false until it does not.
  void await_outage(const std::string& of, bool is_there = true) const;
  // Ten steps a second at most, so that a run with an end does not reach it too soon.
  void set_crawling(bool crawls) const;
  // Every sync waits from now on.
  void hold_disk() const;
  void await_held_sync() const;
  void release_disk() const;

  // Of the stopped run: weights and metrics equal those of a run that nothing disturbed.
  void expect_undisturbed(const Words& settings = {}, int workers = 1) const;
};

}  // namespace grappe::test
