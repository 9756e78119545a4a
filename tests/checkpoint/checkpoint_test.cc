// Tests reading and writing weights and checkpoints, including resharding, damaged files and the
// rollback of the run log.
#include "checkpoint/checkpoint.h"

#include <sys/fsuid.h>

#include <cmath>

#include "checkpoint/chunk_checksums.h"
#include "interop/model_folder.h"
#include "io/json_file.h"
#include "io/system.h"
#include "observe/run_log.h"
#include "support/expect.h"
#include "support/samples.h"

namespace grappe::test {
namespace {

std::vector<NamedTensor> tensors_of(const Json& changes = Json::object()) {
  return tiny_model(changes).tensors();
}

std::vector<float> read_box(const TensorSource& source, const std::string& name, const Box& box) {
  std::vector<float> values(box.size());
  source.read(name, box, values);
  return values;
}

class Stored : public testing::Test {
 protected:
  Path at(const std::string& name) const { return folder_.path() / name; }

  PretrainedWeights open(const std::vector<NamedTensor>& wanted) const {
    write_json_file(at("config.json"), Json::object());
    ModelFolder folder(at(""), ".", "config.json");
    const auto declare = [&](Builder& builder, const ModelConfig& /*config*/) {
      builder.parameter({.parts = wanted});
      return ModelOutput();
    };
    const bool has_head = std::ranges::count(wanted, "lm_head.weight", &NamedTensor::name) > 0;
    return open_pretrained(folder, {.tied_embeddings = !has_head, .forward = declare});
  }

  // Saves a 4 x 3 matrix whose values count up from `step`, sharded over two ranks.
  void save(int64_t step, float first = 0) const {
    const auto count = [=](int64_t offset, std::span<float> out) {
      for (float& value : out) value = first + static_cast<float>(step + offset++);
    };
    const std::vector<StatePart> parts = {
        {"weights", {{"w", {{0, 1}, {0, 3}}, 0}, {"w", {{1, 2}, {0, 1}}, 3}}, count},
        {"weights", {{"w", {{1, 2}, {1, 3}}, 4}, {"w", {{2, 4}, {0, 3}}, 6}}, count}};
    Manifest manifest = checkpoints().begin(step, {.data = {.batch = 7}}, 2, random_hex(8));
    for (const int shard : {0, 1})
      manifest.bytes += checkpoints().write_shard(manifest, shard, {&parts[shard], 1});
    checkpoints().commit(manifest);
  }
  Path folder_of(int64_t step) const { return RunDirectory(at("")).checkpoint_folder(step).path(); }

  CheckpointStore checkpoints() const {
    const WriteFence fence(at(""), 1);
    if (fence.take()) fence.secure();
    return RunDirectory(at("")).checkpoints(1);
  }

 private:
  TemporaryFolder folder_;
};

TEST_F(Stored, RandomWeightsDoNotDependOnTheBox) {
  const RandomTensors random(tensors_of(), 3, 0.1F);
  const std::vector<float> whole = read_box(random, "lm_head.weight", {{0, 101}, {0, 24}});
  EXPECT_THAT(read_box(random, "lm_head.weight", {{5, 7}, {3, 4}}),
              testing::ElementsAre(whole[5 * 24 + 3], whole[6 * 24 + 3]));
  EXPECT_NE(read_box(random, "model.embed_tokens.weight", {{0, 101}, {0, 24}}), whole);
}

TEST_F(Stored, AMissingUnknownOrMisshapenTensorIsAnError) {
  write_weights(at("model.safetensors"), tensors_of());
  EXPECT_REJECTED(open(tensors_of({{"attention_bias", true}})),
                  "lack the tensor model.layers.0.self_attn.q_proj.bias");
  EXPECT_REJECTED(open(tensors_of({{"num_hidden_layers", 1}})),
                  "have the tensor model.layers.1.input_layernorm.weight");
  EXPECT_REJECTED(open(tensors_of({{"vocab_size", 100}})),
                  "has the shape [101, 24], and the model's config needs [100, 24]");
  EXPECT_REJECTED(open(tensors_of({{"tie_word_embeddings", true}})), "lm_head.weight differs from");
}

TEST_F(Stored, ATruncatedFileIsNamedAtAnyLength) {
  for (const int64_t size : {60'000, 5000, 100, 3, 0}) {
    write_weights(at("model.safetensors"), tensors_of({{"vocab_size", 1000}}));
    std::filesystem::resize_file(at("model.safetensors"), size);
    EXPECT_REJECTED(open(tensors_of({{"vocab_size", 1000}})), "model.safetensors is truncated");
  }
}

TEST_F(Stored, OffsetsHoldPastTwoToThe31) {
  constexpr int64_t kSide = 70'000;
  File(at("sparse"), File::Mode::replace).truncate(kSide * kSide * 2 - 2);
  File(at("sparse"), File::Mode::append).write("\x80\x3f");
  StoredTensors stored;
  stored.add("w", {{{0, kSide}, {0, kSide}},
                   DType::bf16,
                   std::make_shared<File>(at("sparse"), File::Mode::read),
                   0});
  EXPECT_THAT(read_box(stored, "w", {{kSide - 2, kSide}, {kSide - 1, kSide}}),
              testing::ElementsAre(0, 1));
}

TEST_F(Stored, ACheckpointGivesAnyBoxWhateverWroteIt) {
  save(10);
  const Checkpoint checkpoint = checkpoints().open(10);
  save(20);
  checkpoints().prune(1);
  EXPECT_THAT(checkpoints().steps(), testing::ElementsAre(20));
  EXPECT_EQ(checkpoint.run().data.batch, 7);
  EXPECT_THAT(read_box(*checkpoint.weights(), "w", {{0, 3}, {0, 2}}),
              testing::ElementsAre(10, 11, 13, 14, 16, 17));
  EXPECT_REJECTED(read_box(*checkpoint.weights(), "w", {{3, 5}, {0, 2}}), "do not cover");
}

TEST_F(Stored, AChangeOfAnyByteIsDamage) {
  save(1);
  for (const char* name : {"shard-00001.safetensors", "shard-00001.json", "manifest.json"}) {
    const Path path = folder_of(1) / name;
    const std::string whole = read_file(path, 10'000);
    for (size_t i = 0; i < whole.size(); ++i) {
      std::string changed = whole;
      changed[i] ^= 1;
      File(path, File::Mode::replace).write(changed);
      EXPECT_THROW(checkpoints().open(1), DamagedCheckpoint) << name << " at " << i;
    }
    File(path, File::Mode::replace).write(whole);
  }
}

TEST_F(Stored, AReaderVerifiesTheChunksThatItReadsAndNoOthers) {
  constexpr int64_t kColumns = kChunkBytes / 4;  // a row is a chunk, shifted by the header
  const auto count = [](int64_t offset, std::span<float> out) {
    for (float& value : out) value = static_cast<float>(offset++);
  };
  const std::vector<StatePart> parts = {{"weights", {{"w", {{0, 3}, {0, kColumns}}, 0}}, count}};
  const Manifest manifest = checkpoints().begin(1, {}, 1, "id");
  checkpoints().write_shard(manifest, 0, parts);
  checkpoints().commit(manifest);
  const ShardIndex shard = decode_shard_index(
      read_file(folder_of(1) / manifest.index_file(0), INT32_MAX), "", manifest, 0);
  const Path file = folder_of(1) / shard.file;
  const std::string bytes = read_file(file, INT32_MAX);
  ASSERT_EQ(shard.chunk_hashes.size(), 4);
  for (size_t i = 0; i < 4; ++i)
    EXPECT_EQ(shard.chunk_hashes[i],
              to_hex(hash_of(std::string_view(bytes).substr(i * kChunkBytes, kChunkBytes))));

  File(file, File::Mode::update)
      .write_at(2 * kChunkBytes + kChunkBytes / 2, std::array{std::byte{1}});
  EXPECT_THROW(checkpoints().open(1), DamagedCheckpoint);
  const auto weights = checkpoints().open(1, Checkpoint::Verify::on_read).weights();
  EXPECT_THAT(read_box(*weights, "w", {{0, 2}, {5, 6}}), testing::ElementsAre(5, kColumns + 5));
  EXPECT_THROW(read_box(*weights, "w", {{2, 3}, {0, 1}}), DamagedCheckpoint);
}

TEST_F(Stored, AShardOfAnotherSaveIsDamage) {
  for (const int64_t step : {1, 2}) save(step);
  for (const char* name : {"shard-00001.safetensors", "shard-00001.json"})
    std::filesystem::rename(folder_of(1) / name, folder_of(2) / name);
  EXPECT_REJECTED(checkpoints().open(2), "belongs to another checkpoint");
}

TEST_F(Stored, ASecondCommitOfAStepLeavesTheFirst) {
  save(1);
  save(1, 100);
  EXPECT_THAT(read_box(*checkpoints().open(1).weights(), "w", {{0, 1}, {0, 1}}),
              testing::ElementsAre(1));
}

TEST_F(Stored, ACheckpointThatIsPrunedUnderItsReaderIsNoDamage) {
  for (const int64_t step : {1, 2}) save(step);
  File(folder_of(2) / "manifest.json", File::Mode::replace).write("torn");
  // The live run saves and prunes after the reader has listed the steps, and before it opens step
  // 1.
  const auto save_and_prune = [&](int64_t damaged_step, const std::string& /*why*/) {
    EXPECT_EQ(damaged_step, 2);
    save(3);
    checkpoints().prune(1);
  };
  EXPECT_EQ(checkpoints().open_newest(save_and_prune).value().step(), 3);
}

TEST_F(Stored, ACheckpointThatMayNotBeReadIsNoDamage) {
  save(1);
  std::filesystem::permissions(at(""), std::filesystem::perms::all);
  std::filesystem::permissions(folder_of(1) / "shard-00001.safetensors", {});
  const int user = ::setfsuid(65534);  // root may read anything
  EXPECT_THROW(checkpoints().open(1), DeniedError);
  ::setfsuid(user);
}

TEST_F(Stored, WritersOfOneFileWithOneProcessIdDoNotMeet) {
  AtomicFile first(at("file"));
  first.file().write("first");
  write_file_atomically(at("file"), "second");
  first.commit();
  EXPECT_EQ(read_file(at("file"), 100), "first");
}

TEST_F(Stored, ValuesThatAreNotFiniteAreNeverSaved) {
  EXPECT_THROW(save(1, INFINITY), std::runtime_error);
  EXPECT_TRUE(checkpoints().steps().empty());
}

TEST_F(Stored, TheLogRollsBackFromItsEnd) {
  // The start is not JSON, so it would be cut away if the log were read from the start.
  const std::string start = std::string(5000, '?') + "\n{\"step\":7}\n";
  write_file_atomically(at("metrics"), start + "{\"step\":8}\n{\"step\":9}\n{\"step\":1");
  write_file_atomically(at("events"), "{\"kind\":\"start\"}\n{\"kin");
  RunLog log(at("metrics"), at("events"));
  log.repair();
  EXPECT_EQ(last_metrics(at("metrics")).at("step"), 9);
  log.roll_back(7);
  EXPECT_EQ(read_file(at("metrics"), 10'000), start);
  EXPECT_EQ(read_file(at("events"), 10'000), "{\"kind\":\"start\"}\n");
}

}  // namespace
}  // namespace grappe::test
