// Carries the owner's requests to a live run through control/, a folder of the run directory that
// only the owner can enter. So `grappe stop` works wherever the directory is mounted or its bucket
// answers, without a network route to the cluster.
#pragma once

#include "checkpoint/run_directory.h"
#include "cluster/coordinator/leader.h"

namespace grappe {

// The folder also holds the secret of the agents' servers.
class ControlFolder {
 public:
  struct Keys {
    std::string directory_id;  // not secret; the same on all machines that share the directory
    std::string secret;
  };

  explicit ControlFolder(const RunDirectory& directory)
      : directory_(directory), folder_(directory.location() / "control") {}

  // How often it may be read for requests.
  double poll_every_s() const { return folder_.is_in_bucket() ? 1 : 0; }
  // Creates the folder if it is missing. The caller must have claimed the run directory.
  Keys open() const;
  struct Request {
    OwnerRequest request;
    Location refusal_file;  // where the leader may write why it refuses
  };
  // Called by the leader. Returns the pending requests, and removes their files.
  std::vector<Request> take_requests() const;

  // Repeats the request until `is_done` returns true. Throws InputError if the leader refuses it,
  // or if the caller does not own the run.
  void ask(const OwnerRequest& request, const std::function<bool()>& is_done) const;
  // Requests a trace of `step`, or of the next step if that is 0. Returns the step that was traced,
  // or nullopt if `keep_waiting` returns false first.
  std::optional<int64_t> ask_for_trace(int64_t step,
                                       const std::function<bool()>& keep_waiting) const;
  // Called by rank 0. Returns the steps for which a trace is requested.
  std::vector<int64_t> wanted_traces() const;
  // Called by rank 0 once `step` is traced. Answers all requests for that step or an earlier one.
  void answer_traces(int64_t step) const;

 private:
  void require_owner() const;
  void make_secret() const;
  void pause() const;

  RunDirectory directory_;
  Location folder_;
};

}  // namespace grappe
