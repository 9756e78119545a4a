// Runs Slurm's own programs: sbatch, squeue, scontrol and scancel.
#include "launch/slurm/slurm.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <sstream>

#include <set>

#include "base/hash.h"
#include "base/text.h"
#include "io/console.h"
#include "launch/job_record.h"

namespace grappe::slurm {
namespace {

std::string shell_word(const std::string& text) {
  return "'" + replaced(text, "'", R"('\'')") + "'";
}

// sbatch parses #SBATCH lines itself, and knows only double quotes and backslashes.
std::string directive(const std::string& option) {
  if (std::ranges::any_of(option,
                          [](unsigned char c) { return c < ' ' || c == '"' || c == '\\'; })) {
    reject(
        "Slurm cannot be given {}: it has a line break, a double quote or a backslash. Choose "
        "another name, or another run.dir",
        to_text(option));
  }
  const size_t equals = option.find('=');
  if (!option.starts_with('-') ||
      option.substr(0, equals).find_first_of(" '#") != std::string::npos)
    reject("--option {} is not one of sbatch's. Write it as --option=--NAME=VALUE", option);
  const bool needs_no_quotes = option.find_first_of(" '#") == std::string::npos;
  if (needs_no_quotes) return fmt::format("#SBATCH {}\n", option);
  return fmt::format("#SBATCH {}=\"{}\"\n", option.substr(0, equals), option.substr(equals + 1));
}

// The suffix, a hash of the run directory's path, tells this run's jobs from those of other runs.
std::string job_name(const Path& directory) {
  const Path path = canonical_location(directory);
  std::string name = path.filename().string().substr(0, 30);
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-'; }, '_');
  return name + "." + to_hex(hash_of(path.native())).substr(0, 6);
}

void add_if(Command& words, const std::string& option, const std::string& value) {
  if (!value.empty()) words.push_back(option + "=" + value);
}

void add_if(Command& words, const std::string& option, std::optional<int> value) {
  if (value) add_if(words, option, std::to_string(*value));
}

// Parses MINUTES[:SECONDS] or HOURS:MINUTES:SECONDS. Returns nullopt for DAYS-..., which is a day
// or more, and for any other text, which Slurm validates itself.
std::optional<int64_t> limit_seconds(const std::string& time) {
  int64_t seconds = 0;
  int parts = 0;
  std::istringstream words(time);
  for (std::string word; std::getline(words, word, ':'); ++parts) {
    const std::optional<int64_t> number = parse_integer(word);
    if (!number || *number < 0 || *number > 1'000'000 || parts == 3) return std::nullopt;
    seconds = 60 * seconds + *number;
  }
  if (seconds <= 0) return std::nullopt;
  return parts == 1 ? 60 * seconds : seconds;
}

// A job's SLURM_* variables would mislead any job that it submits.
CommandOptions without_job_variables() {
  CommandOptions options;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name = std::string(*entry).substr(0, std::string_view(*entry).find('='));
    if (name.starts_with("SLURM_") && !name.starts_with("SLURM_CONF"))
      options.environment.emplace(name, std::nullopt);
  }
  return options;
}

Command in_cluster_of(const Job& job, Command command) {
  add_if(command, "--clusters", job.cluster);
  return command;
}

// With --export=NONE a job has only a login PATH or none, so the script adds the folders it needs.
std::string path_line(const Submission& s) {
  std::set<std::string> folders;
  for (const char* name : {"sbatch", "etcd", s.image.empty() ? "srun" : "apptainer"}) {
    if (const Path path = find_program(name); !path.empty()) folders.insert(path.parent_path());
  }
  std::string line = R"(export PATH="${PATH:-/usr/bin:/bin}")";
  for (const std::string& folder : folders) line += ":" + shell_word(folder);
  return line + "\n";
}

std::string call_sbatch(const std::string& mode, const Script& script) {
  const Reply reply =
      run_command(Command{"sbatch", mode} + script.options, script.text, without_job_variables());
  if (reply.code == 0) return reply.out;
  if (reply.errors.find("Unable to contact") != std::string::npos ||
      reply.errors.find("does not answer") != std::string::npos)
    fail("Slurm does not answer:\n{}", reply.errors);
  reject("Slurm refuses the job:\n{}", reply.errors);
}

}  // namespace

Path local_folder(const RunConfig& config) {
  if (!is_in_bucket(config.run.dir)) return config.run.dir;
  return absolute_location(config.folder / "grappe-jobs" / job_name(config.run.dir));
}

std::string log_pattern(const RunConfig& config, const char* name) {
  return replaced((local_folder(config) / "jobs").string(), "%", "%%") + "/" + name;
}

Command command_for(const Submission& s, Role role) {
  constexpr std::array kRoles = {"batch", "node", "extra-batch", "extra-node"};
  Command words = {own_program(),
                   "submit",
                   "slurm",
                   std::filesystem::absolute(s.file),
                   fmt::format("--role={}", kRoles.at(static_cast<size_t>(role))),
                   fmt::format("--nodes={}:{}", s.min_nodes, s.max_nodes),
                   fmt::format("--grace={}", s.grace_s)};
  add_if(words, "--gpus", s.gpus);
  add_if(words, "--cpus", s.cpus);
  const bool is_image_file = !s.image.empty() && std::filesystem::exists(s.image);
  add_if(words, "--image", is_image_file ? std::filesystem::absolute(s.image).string() : s.image);
  if (role == Role::batch) {  // the base job writes the extra jobs' script
    add_if(words, "--memory", s.memory);
    add_if(words, "--partition", s.partition);
    add_if(words, "--account", s.account);
    add_if(words, "--qos", s.qos);
    add_if(words, "--time", s.time);
    add_if(words, "--extra-partition", s.extra_partition);
    add_if(words, "--extra-qos", s.extra_qos);
    for (const std::string& option : s.options) add_if(words, "--option", option);
  }
  return words + s.train_options();
}

Script script(const Submission& s, const RunConfig& config, Role role, const Variables& variables) {
  if (!s.image.empty() && s.image.find("://") == std::string::npos &&
      !std::filesystem::exists(s.image))
    reject("--image {} is neither an Apptainer image on this machine nor a URL", s.image);
  const bool is_extra = role == Role::extra_batch;
  // Slurm may send its warning up to a minute early.
  if (const auto limit_s = limit_seconds(s.time); limit_s && *limit_s < s.grace_s + 60)
    reject(
        "--time {} leaves no time to train before the {} s of --grace. Raise the one, or lower the "
        "other",
        s.time, s.grace_s);
  Command options = {"--job-name=" + job_name(config.run.dir),
                     fmt::format("--nodes={}", is_extra ? 1 : s.min_nodes), "--ntasks-per-node=1",
                     "--no-kill", "--requeue",
                     // The base job's signal goes to its tasks, which may outlive its batch host.
                     fmt::format("--signal={}USR1@{}", is_extra ? "B:" : "", s.grace_s),
                     "--open-mode=append",
                     "--output=" + log_pattern(config, is_extra ? "%A_%a.log" : "%j.log")};
  if (is_extra) options.push_back(fmt::format("--array=1-{}", s.max_nodes - s.min_nodes));
  add_if(options, "--gpus-per-node", s.gpus);
  add_if(options, "--cpus-per-task", s.cpus);
  add_if(options, "--mem", s.memory);
  add_if(options, "--partition",
         is_extra && !s.extra_partition.empty() ? s.extra_partition : s.partition);
  add_if(options, "--qos", is_extra && !s.extra_qos.empty() ? s.extra_qos : s.qos);
  add_if(options, "--account", s.account);
  add_if(options, "--time", s.time);

  std::string text = "#!/bin/sh\n";
  for (const std::string& option : s.options) {
    if (option.starts_with("--job-name") || option.starts_with("-J"))
      reject("--option {}: a run knows its jobs by their name, so that cannot change", option);
  }
  options = options + s.options;
  for (const std::string& option : options) text += directive(option);
  text += path_line(s);
  for (const auto& [name, value] : variables)
    text += fmt::format("export {}={}\n", name, shell_word(value));
  text += "exec";
  for (const std::string& word : command_for(s, role)) {
    if (word.find_first_of("\r\n") != std::string::npos)
      reject("Slurm cannot be given {}: it has a line break", to_text(word));
    text += " " + shell_word(word);
  }
  return {options, text + "\n"};
}

void try_script(const Script& script) { call_sbatch("--test-only", script); }

Job submit_script(const Script& script) {
  const std::string answer = call_sbatch("--parsable", script);
  std::istringstream last_line(answer.substr(answer.rfind('\n') + 1));
  Job job;
  std::getline(last_line, job.id, ';');
  std::getline(last_line, job.cluster);
  return job;
}

std::optional<std::string> job_state(const Job& job, const RunDirectory& directory) {
  const Reply reply = run_command(
      in_cluster_of(job, {"squeue", "--noheader", "--jobs=" + job.id, "--format=%T %j"}));
  if (reply.code != 0 && reply.errors.find("Invalid job id") == std::string::npos)
    return std::nullopt;
  std::string state;
  std::string name;
  std::istringstream words(reply.out);
  // With --clusters, squeue prints a "CLUSTER: name" line first.
  while (words >> state >> name && state == "CLUSTER:") continue;
  return name == job_name(directory.path()) ? state : "";
}

void requeue(const std::string& id, const RunDirectory& directory, const std::string& reason) {
  if (job_state({id}, directory) != "RUNNING") return;
  note("requeueing the job, since {}", reason);
  const Reply reply = run_command({"scontrol", "requeue", id});
  if (reply.code != 0 && !reply.errors.empty())
    note("warning: Slurm refuses that: {}", reply.errors);
}

void cancel(const Job& job, const RunDirectory& directory) {
  if (job.id.empty() || job_state(job, directory) == "") return;
  const Reply reply = run_command(in_cluster_of(job, {"scancel", "--quiet"}) + Command{job.id});
  if (reply.code != 0 && job_state(job, directory) != "")
    fail("Slurm does not cancel the job {}:\n{}", job.id, reply.errors);
}

}  // namespace grappe::slurm
