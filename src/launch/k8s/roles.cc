// The pods coordinate through small files in the run's jobs/ folder: logs, exits and the result.
#include "launch/k8s/roles.h"

#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <set>

#include "base/background_thread.h"
#include "base/backoff.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "cluster/control/status.h"
#include "io/console.h"
#include "io/signals.h"
#include "io/system.h"
#include "launch/job_record.h"
#include "observe/lines.h"

namespace grappe::k8s {
namespace {

constexpr double kMaxBackoffSeconds = 60;
constexpr int kStoppedCode = static_cast<int>(ExitCode::stopped);

// The files of one submission.
class PodFiles {
 public:
  explicit PodFiles(const RunConfig& config) : directory_(config.run.dir) {
    if (id_.empty()) reject("--role is for the jobs that `grappe submit` makes");
  }

  const RunDirectory& directory() const { return directory_; }
  void make_folder() const {
    if (!jobs_folder(directory_).exists()) jobs_folder(directory_).make_folders();
  }
  Location path(const std::string& name) const {
    return jobs_folder(directory_) / (id_ + "-" + name);
  }
  std::vector<Location> all(const std::string& extension) const {
    std::vector<Location> found = jobs_folder(directory_).entries();
    std::erase_if(found, [&](const Location& each) {
      return !each.path().filename().string().starts_with(id_) ||
             each.path().extension() != extension;
    });
    return found;
  }
  std::optional<int64_t> result() const { return parse_integer(path("result").first_line()); }

 private:
  RunDirectory directory_;
  std::string id_ = environment(kSubmissionVariable);
};

// Returns false if a stop signal ends the sleep early.
bool sleep_unless_signalled(const HeldSignals& signals, double seconds) {
  for (const Stopwatch waited; waited.seconds() < seconds;
       std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    if (signals.take_stop() != 0) return false;
  }
  return true;
}

// If the log cannot be written, it misses those lines. The pod's own log still has them, and a
// bucket gets none.
void copy_output(const File& pipe, const Location& log) {
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = ::read(pipe.descriptor(), buffer.data(), buffer.size())) > 0;) {
    std::ignore = ::write(STDERR_FILENO, buffer.data(), count);
    if (!log.is_in_bucket()) std::ofstream(log.path(), std::ios::app).write(buffer.data(), count);
  }
}

class WorkerPod {
 public:
  explicit WorkerPod(const Submission& submission)
      : submission_(submission), config_(submission.load()), files_(config_) {}

  int run() {
    if (files_.result()) return 0;
    const int code = train();
    if (code == 0) return end_run(0) ? 0 : kStoppedCode;
    // A signal that comes before the agent handles signals kills it, which also counts as a stop.
    if (code == kStoppedCode || code == 128 + SIGTERM) return kStoppedCode;
    if (was_signalled_) return code;
    const Exits exits = record_exit(code);
    const bool is_bad_input = code == static_cast<int>(ExitCode::bad_input);
    const int limit = config_.cluster.max_restarts * submission_.max_nodes;
    // Bad input on one node may be that node's own problem, such as a missing mount.
    const bool is_bad_input_confirmed =
        is_bad_input && std::ssize(exits.nodes) >= std::min(2, submission_.max_nodes);
    const bool is_unfit = code == static_cast<int>(ExitCode::unfit);
    const bool is_final = !is_unfit && (exits.count > limit || is_bad_input_confirmed);
    if (is_final && !are_others_live()) {
      const int run_code = is_bad_input ? code : 1;
      return end_run(run_code) ? 0 : code;
    }
    // Back off, since the next pod may be scheduled on this node again.
    sleep_unless_signalled(signals_, backoff_seconds(exits.on_this_node - 1, kMaxBackoffSeconds));
    return is_bad_input ? static_cast<int>(ExitCode::unfit) : code;
  }

 private:
  // Counts the pods that have exited with the same code since the run last took a step.
  struct Exits {
    int count = 0;
    int on_this_node = 0;
    std::set<std::string> nodes;
  };

  int train() {
    try {
      files_.make_folder();
    } catch (const std::exception& error) {
      note("warning: {}", error.what());
    }
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe");
    const auto output = std::make_shared<const File>("pipe", ends[0]);
    std::optional<File> input(std::in_place, "pipe", ends[1]);
    ChildProcess agent = start_command(
        Command{own_program(), "train", submission_.file} + submission_.train_options(),
        {.errors = &*input});
    input.reset();
    const BackgroundThread copying([output, log = files_.path(host_name() + ".log")](
                                       const std::stop_token&) { copy_output(*output, log); });
    while (!agent.status()) {
      if (sleep_unless_signalled(signals_, 0.01)) continue;
      was_signalled_ = true;
      agent.kill(SIGTERM);
    }
    return exit_code_of(*agent.status());
  }

  Exits record_exit(int code) const {
    const std::optional<RunStatus> status = try_read_status(files_.directory());
    const std::string kind = fmt::format("{} at step {} on ", code, status ? status->step : 0);
    const std::string node = environment(kNodeVariable);
    Exits exits;
    try {
      files_.path(random_hex(4) + ".exit").write(fmt::format("{}{}\n", kind, node));
      for (const Location& record : files_.all(".exit")) {
        const std::string line = record.first_line();
        if (!line.starts_with(kind)) continue;
        ++exits.count;
        exits.on_this_node += line == kind + node ? 1 : 0;
        exits.nodes.insert(line.substr(kind.size()));
      }
    } catch (const std::exception& error) {
      if (!is_storage_error(error)) throw;
    }
    if (exits.count == 0) exits.on_this_node = INT32_MAX;  // this pod cannot write the volume
    return exits;
  }

  bool are_others_live() const {
    const std::optional<RunStatus> status = try_read_status(files_.directory());
    return !status || std::ranges::any_of(status->machines, [](const MachineStatus& machine) {
      return machine.host != host_name() && machine.role != MachineRole::leaving;
    });
  }

  // Records the run's exit code, and retries until that works. Returns false at a stop signal.
  bool end_run(int code) const {
    for (int failures = 1;; ++failures) {
      try {
        if (!files_.result()) files_.path("result").write(std::to_string(code));
        if (code != 0) {
          set_job_failure(files_.directory(), fmt::format("its pods exited {}. {} say why", code,
                                                          files_.directory().is_in_bucket()
                                                              ? "Their logs"
                                                              : files_.path("*.log").string()));
        }
        return true;
      } catch (const std::exception& error) {
        note("warning: {}", error.what());
      }
      if (!sleep_unless_signalled(signals_, backoff_seconds(failures, kMaxBackoffSeconds)))
        return false;
    }
  }

  const Submission& submission_;
  RunConfig config_;
  PodFiles files_;
  HeldSignals signals_;
  bool was_signalled_ = false;
};

void print_new_lines(const PodFiles& files, std::map<Path, int64_t>& ends) {
  const size_t id_size = files.path("").path().filename().string().size();
  try {
    for (const Location& location : files.all(".log")) {
      const Path& log = location.path();
      const File file(log, File::Mode::read);
      read_lines(file, ends[log], file.size(), [&](std::string_view line, int64_t end) {
        note("{}: {}", log.stem().string().substr(id_size), line);
        ends[log] = end;
      });
    }
  } catch (const std::exception& error) {
    if (!is_storage_error(error)) throw;
  }
}

}  // namespace

int run_worker_pod(const Submission& submission) { return WorkerPod(submission).run(); }

ExitCode run_watcher_pod(const Submission& submission) {
  const PodFiles files(submission.load());
  const HeldSignals signals;
  try {
    files.make_folder();
  } catch (const DeniedError& error) {
    reject("{}. The pods' user must be able to write there; --user chooses it", error.what());
  } catch (const std::exception& error) {
    note("warning: {}", error.what());
  }
  std::map<Path, int64_t> ends;
  do {
    const std::optional<int64_t> result = files.result();
    print_new_lines(files, ends);
    if (result) return static_cast<ExitCode>(*result);
  } while (sleep_unless_signalled(signals, 1));
  return ExitCode::stopped;
}

}  // namespace grappe::k8s
