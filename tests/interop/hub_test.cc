// Tests downloads of models and datasets against a local fake of the Hugging Face hub.
#include "interop/hub/repository.h"

#include <httplib.h>

#include <atomic>
#include <thread>

#include "base/json.h"
#include "base/stopwatch.h"
#include "interop/hub/datasets.h"
#include "io/console.h"
#include "support/expect.h"

namespace grappe {
namespace {

constexpr std::string_view kCommit = "0123456789abcdef0123456789abcdef01234567";

// Computed with `git hash-object` and `sha256sum`.
constexpr std::string_view kConfigTag = "9e26dfeeb6e641a33dae4961196235bdb965b21b";
constexpr std::string_view kWeightsTag =
    "e67fac109469833c630d23e5ce3e27a3b18157f90296072bc934dc6b7aa0bb1d";

class Server {
 public:
  explicit Server(httplib::Server::Handler handler) {
    server_.Get(".*", std::move(handler));
    port_ = server_.bind_to_any_port("127.0.0.1");
    thread_ = std::jthread([this] { server_.listen_after_bind(); });
    while (!server_.is_running()) std::this_thread::yield();
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() { server_.stop(); }

  std::string url() const { return fmt::format("http://127.0.0.1:{}", port_); }

 private:
  httplib::Server server_;
  int port_;
  std::jthread thread_;
};

// A gated repository whose weights redirect to a second server, which drops its first download.
class Hub : public testing::Test {
 protected:
  HubSettings settings() const {
    return {hub.url(), "secret", cache.path(), false, std::chrono::milliseconds(1)};
  }

  void answer_as_hub(const httplib::Request& request, httplib::Response& response) {
    response.set_header("X-Repo-Commit", std::string(kCommit));
    if (failures-- > 0) {
      response.status = failure_status;
      if (failure_status == 429) response.set_header("Retry-After", "1");
    } else if (request.get_header_value("Authorization") != "Bearer secret") {
      response.status = 401;
    } else if (request.path.starts_with("/org/model/resolve/") &&
               request.path.ends_with("/config.json")) {
      response.set_header("ETag", fmt::format("W/\"{}\"", kConfigTag));
      response.set_content("{}", "text/plain");
    } else if (request.path == fmt::format("/org/model/resolve/{}/model.safetensors", kCommit)) {
      response.set_header("X-Linked-ETag", fmt::format("\"{}\"", kWeightsTag));
      response.set_header("X-Linked-Size", std::to_string(weights.size()));
      response.set_redirect(storage.url() + "/blob");
    } else {
      response.status = 404;
    }
  }

  void answer_as_storage(const httplib::Request& request, httplib::Response& response) {
    EXPECT_FALSE(request.has_header("Authorization")) << "the token left the hub";
    response.set_header("ETag", "\"the storage's own\"");
    const bool drops = request.method == "GET" && downloads++ == 0;
    if (request.has_header("Range")) ++resumed;
    response.set_content_provider(
        weights.size(), "application/octet-stream",
        [this, drops](size_t offset, size_t length, httplib::DataSink& sink) {
          sink.write(weights.data() + offset, drops ? length / 2 : length);
          return !drops;
        });
  }

  std::atomic<int> failure_status = 503;
  std::string weights = std::string(30'000, 'a') + std::string(30'000, 'b');
  std::atomic<int> failures = 0;
  std::atomic<int> downloads = 0;
  std::atomic<int> resumed = 0;
  TemporaryFolder cache;
  Server storage{
      [this](const auto& request, auto& response) { answer_as_storage(request, response); }};
  Server hub{[this](const auto& request, auto& response) { answer_as_hub(request, response); }};
};

TEST(HubData, OnlyTheWantedSplitIsFetchedAndItsCommitIsPinned) {
  std::atomic<bool> is_down = false;
  const std::string files = fmt::format("/datasets/org/set/resolve/{}/", kCommit);
  const Server hub([&](const httplib::Request& request, httplib::Response& response) {
    EXPECT_FALSE(is_down) << request.path;
    const Json listing = {{"sha", kCommit},
                          {"siblings",
                           {{{"rfilename", "data/train a#.jsonl"}},
                            {{"rfilename", "data/test.jsonl"}},
                            {{"rfilename", "../escape.txt"}}}}};
    response.set_header("ETag", "\"tag\"");
    if (request.path == "/api/datasets/org/set/revision/main")
      return response.set_content(listing.dump(), "application/json");
    EXPECT_EQ(request.path, files + "data/train a#.jsonl");
    response.set_content("\"words\"", "text/plain");
  });
  const TemporaryFolder cache;
  ::setenv("HF_ENDPOINT", hub.url().c_str(), 1);
  ::setenv("HF_HUB_CACHE", cache.path().c_str(), 1);
  HubPins pins;
  const auto find = [&](const std::string& address) {
    return find_corpus_files(data_locations("", pins), std::vector{address}, Purpose::training);
  };
  const std::vector<Path> found = find("hf://datasets/org/set");
  EXPECT_THAT(found, testing::ElementsAre(cache.path() / "datasets--org--set/snapshots" / kCommit /
                                          "data/train a#.jsonl"));
  EXPECT_EQ(read_file(found.at(0), 99), "\"words\"");
  is_down = true;
  EXPECT_EQ(find("hf://datasets/org/set/data/train*"), found);
  EXPECT_REJECTED(find("hf://datasets/org/set/*.txt"), "cannot be fetched");
  EXPECT_REJECTED(find("hf://datasets/org/set/absent"), "no data file matches");
  ::unsetenv("HF_ENDPOINT");
  ::unsetenv("HF_HUB_CACHE");
}

TEST_F(Hub, RetriesResumesAndFillsTheStandardCache) {
  failures = 2;
  HubRepository repository("org/model", "config.json", settings());
  EXPECT_FALSE(repository.fetch("merges.txt"));
  ASSERT_TRUE(repository.fetch("model.safetensors"));
  EXPECT_EQ(resumed, 1);

  const Path root = cache.path() / "models--org--model";
  EXPECT_EQ(repository.folder(), root / "snapshots" / kCommit);
  EXPECT_EQ(read_file(root / "refs/main", 100), kCommit);
  EXPECT_EQ(std::filesystem::read_symlink(repository.folder() / "model.safetensors"),
            Path("../../blobs") / kWeightsTag);
  EXPECT_EQ(read_file(repository.folder() / "model.safetensors", 100'000), weights);
  EXPECT_TRUE(HubRepository("org/model", "config.json", settings()).fetch("model.safetensors"));
  EXPECT_EQ(downloads, 2);
}

TEST_F(Hub, TheCacheServesWhenTheHubDoesNot) {
  HubSettings offline = settings();
  offline.offline = true;
  EXPECT_REJECTED(HubRepository("org/model", "config.json", offline), "HF_HUB_OFFLINE");
  ASSERT_TRUE(HubRepository("org/model", "config.json", settings()).fetch("config.json"));
  failures = 1000;
  EXPECT_TRUE(HubRepository("org/model", "config.json", offline).fetch("config.json"));
  EXPECT_EQ(failures, 1000);
  EXPECT_TRUE(HubRepository("org/model", "config.json", settings()).fetch("config.json"));
  EXPECT_THAT([&] { HubRepository("org/other", "config.json", settings()); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("cannot be reached")));
}

TEST_F(Hub, NoFileIsTrustedWithoutItsHash) {
  const Path blob = cache.path() / "models--org--model/blobs" / kWeightsTag;
  const auto fetch = [&](const HubSettings& with) {
    HubRepository repository("org/model", "config.json", with);
    EXPECT_TRUE(repository.fetch("config.json") && repository.fetch("model.safetensors"));
    return read_file(repository.folder() / "model.safetensors", 100'000);
  };
  make_folders(blob.parent_path());
  for (const char* exit_reason : {".incomplete", ".0123abcd.partial"})
    File(Path(blob) += exit_reason, File::Mode::replace).truncate(15'000);
  EXPECT_EQ(fetch(settings()), weights);
  EXPECT_THAT(partial_files(blob), testing::IsEmpty());

  File(blob, File::Mode::update).write("damage");
  std::filesystem::last_write_time(blob, {});
  HubSettings offline = settings();
  offline.offline = true;
  EXPECT_REJECTED(fetch(offline), "does not match its hash");
  EXPECT_EQ(fetch(settings()), weights);

  std::filesystem::remove(blob);
  weights[0] = 'c';
  EXPECT_THAT([&] { fetch(settings()); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("has come twice")));
  EXPECT_FALSE(std::filesystem::exists(blob));
}

TEST_F(Hub, ABusyHubIsWaitedForAndARefusalLeavesTheCacheInUse) {
  ASSERT_TRUE(HubRepository("org/model", "config.json", settings()).fetch("config.json"));
  failure_status = 429;
  failures = 2;
  const Stopwatch waited;
  EXPECT_TRUE(HubRepository("org/model", "config.json", settings()).fetch("model.safetensors"));
  EXPECT_GE(waited.seconds(), 1);

  HubSettings anonymous = settings();
  anonymous.token = "";
  HubRepository cached("org/model", "config.json", anonymous);
  EXPECT_TRUE(cached.fetch("model.safetensors"));
  EXPECT_FALSE(cached.fetch("merges.txt"));
}

TEST_F(Hub, RefusalsNameTheRemedy) {
  HubSettings anonymous = settings();
  anonymous.token = "";
  EXPECT_REJECTED(HubRepository("org/model", "config.json", anonymous), "set HF_TOKEN");
  EXPECT_REJECTED(HubRepository("org/typo", "config.json", settings()), "answers 404");
  EXPECT_REJECTED(HubRepository("org/model", "config.json", settings()).fetch("../x"),
                  "cannot be fetched");
  for (const char* path : {"../model", "./model", "/model", "a/b/c", "a b"})
    EXPECT_FALSE(looks_like_hub_id(path)) << path;
}

TEST(HubSettings, ComeFromTheEnvironment) {
  const TemporaryFolder home;
  write_file_atomically(home.path() / "token", "stored\n");
  for (const char* name : {"HF_TOKEN", "HF_HUB_CACHE"}) ::unsetenv(name);
  ::setenv("HF_HOME", home.path().c_str(), 1);
  ::setenv("HF_ENDPOINT", "http://127.0.0.1:1/", 1);
  EXPECT_EQ(HubSettings::from_environment().cache, home.path() / "hub");
  EXPECT_EQ(HubSettings::from_environment().endpoint, "http://127.0.0.1:1");
  EXPECT_EQ(HubSettings::from_environment().token, "stored");
  ::setenv("HF_TOKEN", "given", 1);
  EXPECT_EQ(HubSettings::from_environment().token, "given");
}

}  // namespace
}  // namespace grappe
