// Declares the base fixture of the end-to-end tests, which run the real program in a temporary
// folder.
#pragma once

#include <gmock/gmock.h>
#include <sys/types.h>

#include <functional>
#include <source_location>

#include "io/file.h"
#include "support/samples.h"

namespace grappe::test {

using Words = std::vector<std::string>;
Words operator+(Words first, const Words& second);
// Returns each KEY=VALUE with --set before it.
Words set(const Words& settings);
// Returns each KEY=VALUE as a setting of [model.config].
Words model_config(const Words& keys);
// Makes the tiny model a mixture of 12 experts, balanced by a bias and a loss. Its first layer is
// dense, and the others also have a shared expert.
Words sparse_model();

struct Outcome {
  int code;  // 128 + the signal, where one ended it
  std::string out;
  std::string err;
};

// Returns this build's grappe, or $GRAPPE_UNDER_TEST if that is set.
std::string program_under_test();

struct ProcessOptions {
  Words environment{};
  int64_t data_limit_bytes = 0;  // ulimit -d
  Words program = {program_under_test()};
};

// The real program, in a process group of its own. It does not outlive the test.
class Process {
 public:
  Process(const Path& folder, const Words& arguments, const ProcessOptions& options = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  std::vector<pid_t> children() const;
  // Returns what the process has written to standard error so far.
  std::string errors() const;
  void await_error(const std::string& text) const;
  Outcome wait();

 private:
  TemporaryFolder logs_;
  pid_t pid_;
};

// Polls until `condition` holds. Fails the test after five minutes, which means a hang even on a
// busy machine.
void await(const std::function<bool()>& condition, int every_ms = 3,
           const std::source_location& where = std::source_location::current());

constexpr const char* kBucketUser = "tester";
constexpr const char* kBucketPassword = "not/a+secret";
// Sends all requests for s3:// there, from this process and its children, and hides the user's
// keys.
void use_bucket_server(const std::string& url);

// A folder with token ids and a run.toml for a tiny model. Commands run in it.
class Project : public testing::Test {
 protected:
  Project();

  Path at(const std::string& name) const { return folder_.path() / name; }
  Outcome grappe(const Words& arguments, const ProcessOptions& options = {}) const;
  // Expects exit code 0.
  Outcome succeed(const Words& arguments, const ProcessOptions& options = {}) const;
  void expect_refusal(const Words& arguments, const std::string& message,
                      const ProcessOptions& options = {}) const;
  static Words train(const std::string& run, const Words& settings = {}, int workers = 1);

  // Parses a JSON Lines file, without an unfinished last line.
  std::vector<Json> lines(const std::string& file) const;
  std::vector<Json> events(const std::string& run, const std::string& kind) const;
  // Also checks that each step appears once and in order.
  std::vector<double> losses(const std::string& run) const;
  void await_step(const std::string& run, int64_t step) const;
  // Exports the run, and returns the hash of its weights.
  std::string hash(const std::string& run) const;

 private:
  TemporaryFolder folder_;
};

}  // namespace grappe::test
