#pragma once

#include "checkpoint/run_directory.h"
#include "cluster/coordinator/leader.h"

namespace grappe {

// The folder control/ of a run directory, which only the run's owner can enter. It holds the secret
// of the agents' servers, and carries the owner's requests to the leader: so `stop` works wherever
// the directory is mounted, with no route to the cluster.
class ControlFolder {
 public:
  struct Keys {
    std::string directory_id;  // may be shown; machines that share the directory see the same
    std::string secret;
  };

  explicit ControlFolder(const RunDirectory& directory)
      : directory_(directory), path_(directory.path() / "control") {}

  const Path& path() const { return path_; }
  // For an agent that has claimed the directory. Makes the folder where it is missing.
  Keys open() const;
  struct Request {
    OwnerRequest request;
    Path refusal_file;  // into which the leader may write why not
  };
  // For the leader. It takes them away.
  std::vector<Request> take_requests() const;

  // Asks again and again until `is_done`. Rejects a request that is refused, or is not the owner's.
  void ask(const OwnerRequest& request, const std::function<bool()>& is_done) const;
  // For a trace of `step`, or with 0 of the next. Returns the step that was traced; nothing once
  // `goes_on` has been false.
  std::optional<int64_t> ask_for_trace(int64_t step, const std::function<bool()>& goes_on) const;
  // For rank 0: the steps that are asked for, and the answer to all who asked for `step` or less.
  std::vector<int64_t> wanted_traces() const;
  void answer_traces(int64_t step) const;

 private:
  void require_owner() const;

  RunDirectory directory_;
  Path path_;
};

}  // namespace grappe
