// Declares the fixture for end-to-end tests that disturb a run while it trains.
#pragma once

#include "e2e/project.h"

namespace grappe::test {

// An endless run in exact mode, in the directory "r", on a slow disk.
class LiveRun : public Project {
 protected:
  static Words endless(const Words& settings, int workers);
  static ProcessOptions on_slow_disk();

  Json status() const;
  pid_t pid_of(int rank) const;
  int64_t step() const;
  // Waits until the run trains on that many workers, and has taken some more steps.
  void await_training(size_t workers) const;
  // Waits for an event of that kind whose cause or reason matches `pattern`, and returns the first.
  Json await_event(const std::string& kind, const std::string& pattern) const;

  // Waits until the status lists an outage of `of`, or, if `is_there` is false, until it does not.
  void await_outage(const std::string& of, bool is_there = true) const;
  // Limits the run to ten steps a second, so that a finite run does not end too soon.
  void set_crawling(bool crawls) const;
  // Blocks every file sync until release_disk().
  void hold_disk() const;
  void await_held_sync() const;
  void release_disk() const;

  // Expects the stopped run's weights and losses to equal those of an undisturbed run.
  void expect_undisturbed(const Words& settings = {}, int workers = 1) const;
  // For a run in a bucket: copies its logs to "r", where events() and losses() read them.
  void fetch_logs() const;

  std::string run_dir = "r";
};

}  // namespace grappe::test
