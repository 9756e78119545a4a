// Tests runs, data, models and exports in a real MinIO.
#include <csignal>
#include <thread>

#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/run_directory.h"
#include "data/read/corpus_files.h"
#include "e2e/cluster/testbed.h"
#include "io/s3/bucket_fence.h"
#include "io/system.h"
#include "support/expect.h"

namespace grappe::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Bucket : public Cluster {
 protected:
  // Each machine works in an empty file system of its own, which ends with it.
  Bucket() {
    settings = move_to_bucket() + Words{"checkpoint.every=40", "parallel.shard=all"};
    wrapper = {"sh", "-c",
               R"(text=$(cat run.toml) && mount -t tmpfs own "$PWD" && cd "$PWD" && touch crawl &&
                  echo "$text" >run.toml && TMPDIR=$PWD exec "$@")",
               "sh"};
  }

  void await_recoveries(size_t count) const {
    await([&] { return fetch_logs(), events("r", "recovery").size() >= count; }, 300);
  }

  static std::vector<std::string> names_below(const Location& folder) {
    std::vector<std::string> names;
    for (const S3Object::Entry& entry : folder.object().list(S3Object::Depth::all))
      names.push_back(entry.name);
    return names;
  }
};

TEST_F(Bucket, ARunOutlivesItsLeaderAndThenAllItsMachines) {
  start_run({1, 1, 1});
  await_training(3);
  EXPECT_EQ(Json::parse(succeed({"status", run_dir, "--json"}).out).at("machines").size(), 3);
  for (const int workers : {2, 3}) {
    succeed({"resize", run_dir, std::to_string(workers)});
    EXPECT_EQ(status()["workers"].size(), workers);
  }
  EXPECT_THAT(Location(replaced(succeed({"trace", run_dir}).out, "\n", "")).read(INT32_MAX),
              HasSubstr("worker 2 on m"));
  await_training(3);

  lose_machine("m1");
  await_recoveries(1);
  await_training(2);
  EXPECT_NE(events("r", "recovery").back().at("source"), "disk");

  for (const char* host : {"m2", "m3"}) lose_machine(host);
  const int64_t reached = step();
  for (const char* host : {"m1", "m2", "m3"}) {
    set_link(host, true);
    start(host, 1);
  }
  await([&] { return step() > reached; });
  await_training(3);
  stop_run();
  expect_undisturbed();
  EXPECT_GT(events("r", "start").back().at("step"), 0);

  // Other programs find whole logs, and nothing is left of earlier generations and saves.
  const Location run(run_dir);
  EXPECT_EQ((run / "metrics.jsonl").read(INT32_MAX), read_file(at("r/metrics.jsonl"), INT32_MAX));
  EXPECT_EQ((run / "generation").entries().size(), 2);
  EXPECT_EQ((run / "checkpoints").entries().size(), RunDirectory(run).checkpoints().steps().size());
  EXPECT_FALSE((run / "tensorboard").entries().empty());
}

// The server hangs for half a minute, and is gone for another half.
TEST_F(Bucket, ARunOutlivesAMinuteWithoutItsBucket) {
  start_run({1, 1, 1});
  await_training(3);
  const pid_t worker = pid_of(1);
  const int64_t before = step();
  ::kill(minio().pid(), SIGSTOP);
  std::this_thread::sleep_for(std::chrono::seconds(30));
  ::kill(minio().pid(), SIGKILL);
  ::kill(worker, SIGKILL);
  std::this_thread::sleep_for(std::chrono::seconds(30));
  start_minio();
  await_recoveries(1);
  await_training(3);
  stop_run();
  expect_undisturbed();
  EXPECT_EQ(events("r", "start").size(), 1);
  EXPECT_GE(events("r", "recovery").back().at("step"), before);
  EXPECT_THAT(events("r", "outage"), testing::Not(testing::IsEmpty()));
}

TEST_F(Bucket, AFrozenLeaderThatWakesUpChangesNothing) {
  start_run({1, 1, 1});
  await_training(3);
  signal_machine("m1", SIGSTOP);
  await_recoveries(1);
  await_training(2);
  signal_machine("m1", SIGCONT);
  await_training(3);
  stop_run();
  expect_undisturbed();
}

TEST_F(Bucket, WithoutTheStoreASignalSavesFromAllMachines) {
  settings.emplace_back("checkpoint.every=1h");
  start_run({1, 1, 1});
  await_training(3);
  const pid_t worker = pid_of(1);
  for (const int member : {1, 2, 3}) kill_etcd_member(member);
  ::kill(worker, SIGKILL);
  for (const char* host : {"m1", "m2", "m3"}) signal_machine(host, SIGTERM);
  for (const char* host : {"m1", "m2", "m3"}) EXPECT_EQ(await_exit(host).code, 75);
  expect_undisturbed();
}

TEST_F(Bucket, AStaleGenerationCannotWrite) {
  const RunDirectory run(run_dir);
  const std::vector<StatePart> parts = {
      {"weights", {{"w", {{0, 1}, {0, 1}}, 0}}, [](int64_t /*offset*/, std::span<float> out) {
         out[0] = 1;
       }}};
  const auto write = [&](int64_t generation, int64_t step) {
    const CheckpointStore store = run.checkpoints(generation);
    const Manifest manifest = store.begin(step, {}, 1, random_hex(8));
    store.write_shard(manifest, 0, parts);
    return manifest;
  };
  const CheckpointStore stale = run.checkpoints(3);
  ASSERT_EQ(run.fence(3).take(), 0);
  run.fence(3).secure();
  run.take_over_logs(3, false, true);
  run.fence(3).write(run.fence(3).folder() / "kept", "inherited");
  run.fence(3).write(run.status_file(), "before");
  for (const int64_t step : {1, 2}) stale.commit(write(3, step));
  const Manifest unfinished = write(3, 3);

  // This write has passed its check, and stalls while the next generation begins.
  const auto stall = [&](const Append& append) {
    ASSERT_EQ(run.fence(5).take(), 3);
    run.fence(5).secure();
    run.fence(5).write(run.status_file(), "after");
    append(std::as_bytes(std::span("stale")));
  };
  EXPECT_ANY_THROW(run.fence(3).write(run.status_file(), stall));
  const std::vector<std::string> names = names_below(run.location());
  File(run.metrics_file(), File::Mode::append).write("stale\n");
  EXPECT_ANY_THROW(run.upload_logs(3, true));
  EXPECT_ANY_THROW(stale.commit(unfinished));
  EXPECT_ANY_THROW(write(3, 4));
  EXPECT_ANY_THROW(stale.prune(1));
  EXPECT_ANY_THROW(stale.set_aside(2));
  EXPECT_ANY_THROW(stale.add_score({.step = 2}));
  EXPECT_ANY_THROW(run.fence(3).write(run.fence(3).folder() / "kept", "stale"));
  EXPECT_ANY_THROW(run.fence(3).secure());
  EXPECT_EQ(run.fence(4).take(), std::nullopt);
  EXPECT_EQ(names_below(run.location()), names);
  EXPECT_EQ(run.status_file().read(100), "after");
  EXPECT_EQ((run.fence(5).folder() / "kept").read(100), "inherited");
  EXPECT_THAT(stale.steps(), ElementsAre(1, 2));

  // A commit that was under way is completed by the next generation, and not after it has looked.
  const Manifest late = write(5, 6);
  run.fence(5).write(run.fence(5).folder() / "commit.json",
                     to_text(Json{{"file", "checkpoints/step-00000006/manifest.json"},
                                  {"contents", encode_manifest(late)}}));
  run.fence(6).take();
  run.fence(6).secure();
  EXPECT_EQ(run.checkpoints().open(6).step(), 6);
  run.checkpoints(6).commit(write(6, 7));
  EXPECT_FALSE(run.checkpoint_folder(3).exists());
}

TEST_F(Bucket, LogsFollowARollbackAndAreWholeForAReader) {
  const RunDirectory run(run_dir);
  run.fence(1).take();
  run.fence(1).secure();
  EXPECT_ANY_THROW(run.upload_logs(1, false));  // it has not fetched them, and would empty them
  run.take_over_logs(1, false, true);
  const RunDirectory reader = run.for_reading();
  File log(run.metrics_file(), File::Mode::append);
  Dice dice(1);
  for (int round = 0; round < 40; ++round) {
    const std::string before = read_file(log.path(), INT32_MAX);
    if (dice.between(0, 3) == 0)
      log.truncate(static_cast<int64_t>(before.rfind('\n', before.size() / 2) + 1));
    log.write(fmt::format("{}{}\n", round, std::string(dice.between(0, 9000), 'x')));
    const std::string whole = read_file(log.path(), INT32_MAX);
    log.write("unfinished");
    run.upload_logs(1, dice.between(0, 4) == 0);
    log.truncate(std::ssize(whole));
    reader.refresh_logs();
    ASSERT_TRUE(read_file(reader.metrics_file(), INT32_MAX) == whole) << round;
    ASSERT_TRUE(whole.ends_with(read_file(reader.end_of_metrics(), INT32_MAX)));
  }
}

TEST_F(Bucket, ObjectsOfAnySizeAndNameComeBack) {
  const Location folder = "s3://team/odd +&=?#%é<";
  std::string large(40'000'000, 0);  // three parts
  for (size_t i = 0; i < large.size(); ++i) large[i] = static_cast<char>(i * i >> 9U);
  for (const auto& [name, contents] :
       {std::pair<std::string, std::string>("a b+c&<", ""), {"large", large}}) {
    (folder / name).write(contents);
    EXPECT_TRUE((folder / name).read(INT32_MAX) == contents);
  }
  const auto file = (folder / "large").open(Location::ReadAhead::much);
  EXPECT_EQ(hash_of(*file), hash_of(large));
  EXPECT_FALSE(
      (folder / "large")
          .object()
          .upload([&](const Append& append) { append(std::as_bytes(std::span(large))); }, ""));
  (folder / "large").write(large.substr(1));
  EXPECT_REJECTED(file->read_text_at(5000, 10), "has changed while it was in use");
  EXPECT_THAT(names_below(folder), ElementsAre("a b+c&<", "large"));
  folder.remove_all();
  EXPECT_FALSE(folder.exists());
}

TEST_F(Bucket, FoldersAndPatternsMeanWhatTheyDoOnADisk) {
  for (const char* name : {"a/train.jsonl", "a/test.jsonl", "a/.hidden.jsonl", "b/x.txt",
                           "b/deep/y.txt", "b/run/run.json", "b/run/z.txt"}) {
    for (const Location& root : {Location(at("d")), Location("s3://team/d")}) {
      root.at((root.path() / name).parent_path()).make_folders();
      (root / name).write("{}");
    }
  }
  for (const std::string pattern :
       {"a", "a/", "a/*.jsonl", "b", "b/*.txt", "**/[xy].txt", "[ab]", "a/test.jsonl"}) {
    const auto names_in = [&](const std::string& root) {
      std::vector<std::string> names;
      for (const Path& file : find_corpus_files({}, std::array{root + pattern}, Purpose::training))
        names.push_back(file.string().substr(root.size()));
      return names;
    };
    EXPECT_EQ(names_in("s3://team/d/"), names_in(at("d/"))) << pattern;
  }
}

TEST_F(Bucket, ModelsTextAndExportsGiveWhatTheyDoOnADisk) {
  const Words text = {"data.eval=[]", "model.config.vocab_size=300", "train.steps=4"};
  std::string records;
  for (int i = 0; i < 200; ++i)
    records += to_text(Json{{"text", fmt::format("record {}", i * i)}}) + "\n";
  for (const Location& file : {Location(at("a.jsonl")), Location("s3://team/text/a.jsonl")})
    file.write(records);
  succeed(train("local", text + Words{"data.train=a.jsonl"}));
  succeed(train("s3://team/first", text + Words{"data.train=s3://team/text"}, 1));
  EXPECT_EQ(hash("s3://team/first"), hash("local"));
  succeed(Words{"prepare", "run.toml", "--out", "s3://team/ids/a.npy"} +
          set(text + Words{"data.train=a.jsonl"}));
  succeed(
      train("prepared", text + Words{"data.train=s3://team/ids/*.npy", "data.tokenizer=bytes"}));
  EXPECT_EQ(hash("prepared"), hash("local"));

  for (const std::string place : {"s3://team/", ""}) {
    succeed({"export", "s3://team/first", place + "model"});
    succeed({"export", "s3://team/first", place + "model.gguf"});
    succeed(train(place + "tuned", text + Words{"data.train=a.jsonl", "lora.rank=2",
                                                "model.from=" + place + "model"}));
    succeed({"export", place + "tuned", place + "adapter", "--adapter"});
  }
  for (const char* name : {"model/model.safetensors", "model/config.json", "model.gguf",
                           "adapter/adapter_model.safetensors"})
    EXPECT_TRUE((Location("s3://team") / name).read(INT32_MAX) == read_file(at(name), INT32_MAX))
        << name;
  const auto loss_of = [&](const std::string& model) {
    return succeed({"eval", model, "--data", "s3://team/text/a.jsonl", "--seq-len", "16"}).out;
  };
  EXPECT_EQ(loss_of("s3://team/adapter"), loss_of("adapter"));
  expect_refusal({"export", "local", "s3://team/model"}, "this run did not export");
  expect_refusal({"export", "local", "s3://team/text"}, "is not an earlier export");
  expect_refusal(train("s3://team"), "is not part of a Grappe run");

  succeed({"branch", "local", "s3://team/branch"});
  succeed({"branch", "s3://team/branch", "back"});
  EXPECT_EQ(hash("back"), hash("local"));
  EXPECT_EQ(losses("back"), losses("local"));
  EXPECT_EQ(succeed({"report", "s3://team/first"}).out, "s3://team/first/report.html\n");
}

// The first step needs a few blocks, whatever lies in the rest.
TEST_F(Bucket, TokensAreFetchedAsNeededIntoABoundedCache) {
  std::vector<int32_t> ids = learnable_ids(3'000'000, 101);
  ids.back() = 500;
  write_ids("s3://team/large.npy", ids);
  const Words large = {"data.train=s3://team/large.npy", "train.steps=40"};
  succeed(train("r", large), {.environment = {"GRAPPE_BLOCK_CACHE_MB=1"}});
  EXPECT_LE(std::filesystem::file_size(at("cache/blocks-0/blocks.bin")), 1'000'000);
  ids.back() = 0;
  write_ids(at("large.npy"), ids);
  succeed(train("local", large + Words{"data.train=large.npy"}));
  EXPECT_EQ(hash("r"), hash("local"));

  ids[20] = 500;
  write_ids("s3://team/large.npy", ids);
  expect_refusal(train("r", large + Words{"train.steps=50"}), "with other data");
  expect_refusal(train("bad", large + Words{"data.shuffle=false"}),
                 "the token id 500 at position 20");
}

TEST_F(Bucket, KeysComeFromProfilesAndMistakesAreNamed) {
  const Words plan = Words{"prepare", "run.toml"} + set({"data.train=s3://team/data/train.npy"});
  const Words bare = {"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="};
  expect_refusal(plan, "No credentials were found", {bare});
  expect_refusal(plan, "SignatureDoesNotMatch", {{"AWS_SECRET_ACCESS_KEY=wrong"}});
  expect_refusal(plan, "which override any profile", {{"AWS_ACCESS_KEY_ID=old"}});
  expect_refusal(train("s3://Team/r"), "InvalidBucketName");
  expect_refusal(train("s3://absent/r"), "has no bucket absent");
  expect_refusal(train("r", {"data.train=s3://team/absent"}),
                 "no data file matches s3://team/absent");

  write_file_atomically(at("keys.json"), to_text(Json{{"AccessKeyId", kBucketUser},
                                                      {"SecretAccessKey", kBucketPassword}}));
  write_file_atomically(
      at("credentials"),
      fmt::format("\xEF\xBB\xBF[plain]\r\naws_access_key_id={}\r\naws_secret_access_key = {}\r\n",
                  kBucketUser, kBucketPassword));
  write_file_atomically(at("config"), R"(
[profile plain]
endpoint_url = http://10.77.0.250:9000/
[profile process]
credential_process = cat keys.json
services = own
[services own]
s3 =
  endpoint_url = http://10.77.0.250:9000
[profile role]
role_arn = arn:aws:iam::1:role/r
)");
  const Words files = bare + Words{"AWS_ENDPOINT_URL=", "AWS_CONFIG_FILE=config",
                                   "AWS_SHARED_CREDENTIALS_FILE=credentials"};
  for (const std::string profile : {"plain", "process"})
    succeed(plan, {files + Words{"AWS_PROFILE=" + profile}});
  expect_refusal(plan, "has role_arn", {files + Words{"AWS_PROFILE=role"}});
  expect_refusal(plan, "AWS_PROFILE is absent", {files + Words{"AWS_PROFILE=absent"}});
}

}  // namespace
}  // namespace grappe::test
