// Starts each command as a child process, with its own caches and with the hub offline.
#include "e2e/project.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include <cstdlib>
#include "base/hash.h"
#include "io/system.h"

namespace grappe::test {

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words set(const Words& settings) {
  Words words;
  for (const std::string& setting : settings) words = words + Words{"--set", setting};
  return words;
}

Words model_config(const Words& keys) {
  Words settings;
  for (const std::string& key : keys) settings.push_back("model.config." + key);
  return settings;
}

Words sparse_model() {
  return model_config({"model_type=glm4_moe", "n_routed_experts=12", "num_experts_per_tok=3",
                       "moe_intermediate_size=11", "head_dim=8"}) +
         Words{"moe.balance=bias", "moe.balance_weight=0.01"};
}

std::string program_under_test() {
  const std::string other = environment("GRAPPE_UNDER_TEST");
  return other.empty() ? GRAPPE_PROGRAM : other;
}

Process::Process(const Path& folder, const Words& arguments, const ProcessOptions& options) {
  const File out(logs_.path() / "out", File::Mode::replace);
  const File err(logs_.path() / "err", File::Mode::replace);
  pid_ = ::fork();
  if (pid_ < 0) fail("cannot fork");
  if (pid_ > 0) return;
  // No test may reach the real hub, or the user's caches. The default precision is fp32 on any
  // processor.
  Words words = Words{"env",
                      "GRAPPE_CACHE=cache",
                      "HF_HOME=hf",
                      "HF_HUB_CACHE=hf",
                      "HF_HUB_OFFLINE=1",
                      "ONEDNN_MAX_CPU_ISA=AVX512_CORE"} +
                options.environment + options.program + arguments;
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  const rlimit limit{static_cast<rlim_t>(options.data_limit_bytes),
                     static_cast<rlim_t>(options.data_limit_bytes)};
  if (options.data_limit_bytes > 0) ::setrlimit(RLIMIT_DATA, &limit);
  (void)std::signal(SIGHUP, SIG_DFL);
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::dup2(out.descriptor(), STDOUT_FILENO);
  ::dup2(err.descriptor(), STDERR_FILENO);
  if (::chdir(folder.c_str()) == 0) ::execvp(argv[0], argv.data());
  ::_exit(127);
}

Process::~Process() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

std::vector<pid_t> Process::children() const {
  std::vector<pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    pid_t pid = 0;
    pid_t parent = 0;
    std::string name;
    std::string state;
    if (std::ifstream(entry.path() / "stat") >> pid >> name >> state >> parent && parent == pid_)
      children.push_back(pid);
  }
  return children;
}

Outcome Process::wait() {
  int status = 0;
  ::waitpid(std::exchange(pid_, 0), &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          read_file(logs_.path() / "out", kMaxJsonBytes), errors()};
}

std::string Process::errors() const { return read_file(logs_.path() / "err", kMaxJsonBytes); }

void Process::await_error(const std::string& text) const {
  await([&] { return errors().find(text) != std::string::npos; }, 10);
}

void await(const std::function<bool()>& condition, int every_ms,
           const std::source_location& where) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(5);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline)
      fail("what {}:{} waited for did not happen", where.file_name(), where.line());
    std::this_thread::sleep_for(std::chrono::milliseconds(every_ms));
  }
}

void use_bucket_server(const std::string& url) {
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs yet
  for (const char* name :
       {"AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN",
        "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CA_BUNDLE"})
    ::unsetenv(name);
  for (const auto& [name, value] : {std::pair("AWS_ENDPOINT_URL", url.c_str()),
                                    {"AWS_ACCESS_KEY_ID", kBucketUser},
                                    {"AWS_SECRET_ACCESS_KEY", kBucketPassword},
                                    {"AWS_CONFIG_FILE", "/dev/null"},
                                    {"AWS_SHARED_CREDENTIALS_FILE", "/dev/null"},
                                    {"no_proxy", "*"}})
    ::setenv(name, value, 1);
  // NOLINTEND(concurrency-mt-unsafe)
}

Project::Project() {
  use_bucket_server("http://127.0.0.1:1");
  write_ids(at("train.npy"), learnable_ids(16 * 30 + 5, 101));
  write_ids(at("eval.npy"), learnable_ids(16 * 5 + 1, 101, 2));
  std::string text = "[model.config]\n";
  const Json model = tiny_model_json({{"num_hidden_layers", 4}, {"tie_word_embeddings", true}});
  for (const auto& [key, value] : model.items())
    text += fmt::format("{} = {}\n", key, value.dump());
  write_file_atomically(at("run.toml"), text + R"(
[run]
device = "cpu"
threads = 1
[data]
train = ["train.npy"]
eval = ["eval.npy"]
seq_len = 16
[train]
steps = 12
batch = 7
micro_batch = 2
[optimizer]
lr = 0.01
warmup_steps = 2
[checkpoint]
every = 4
)");
}

Outcome Project::grappe(const Words& arguments, const ProcessOptions& options) const {
  return Process(at(""), arguments, options).wait();
}

Outcome Project::succeed(const Words& arguments, const ProcessOptions& options) const {
  Outcome outcome = grappe(arguments, options);
  EXPECT_EQ(outcome.code, 0) << testing::PrintToString(arguments) << "\n" << outcome.err;
  return outcome;
}

void Project::expect_refusal(const Words& arguments, const std::string& message,
                             const ProcessOptions& options) const {
  const Outcome outcome = grappe(arguments, options);
  EXPECT_EQ(outcome.code, 2) << testing::PrintToString(arguments);
  EXPECT_THAT(outcome.err, testing::HasSubstr(message));
  EXPECT_EQ(outcome.out, "");
}

Words Project::train(const std::string& run, const Words& settings, int workers) {
  return Words{"train", "run.toml", "--workers", std::to_string(workers)} +
         set(Words{"run.dir=" + run} + settings);
}

std::vector<Json> Project::lines(const std::string& file) const {
  std::vector<Json> records;
  std::ifstream in(at(file));
  for (std::string line; std::getline(in, line) && !in.eof();) records.push_back(Json::parse(line));
  return records;
}

std::vector<Json> Project::events(const std::string& run, const std::string& kind) const {
  std::vector<Json> found = lines(run + "/events.jsonl");
  std::erase_if(found, [&](const Json& event) { return event.at("kind") != kind; });
  return found;
}

std::vector<double> Project::losses(const std::string& run) const {
  std::vector<double> values;
  for (const Json& line : lines(run + "/metrics.jsonl")) {
    values.push_back(line.at("loss"));
    EXPECT_EQ(line.at("step"), values.size());
  }
  return values;
}

void Project::await_step(const std::string& run, int64_t step) const {
  await([&] {
    std::ifstream in(at(run + "/metrics.jsonl"));
    return std::count(std::istreambuf_iterator(in), {}, '\n') >= step;
  });
}

std::string Project::hash(const std::string& run) const {
  succeed({"export", run, "export", "--force"});
  return to_hex(hash_of(read_file(at("export/model.safetensors"), kMaxJsonBytes)));
}

}  // namespace grappe::test
