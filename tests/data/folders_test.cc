// Tests how data files are found in folders, and how they are assigned to train and evaluation
// splits.
#include "data/data_files.h"

namespace grappe::test {
namespace {

using Names = std::vector<std::string>;
using testing::ElementsAre;
using testing::HasSubstr;
using Folders = DataFiles;

Names chosen(const Names& names, Purpose purpose = Purpose::training, std::string_view card = "") {
  std::vector<ListedFile> files;
  files.reserve(names.size());
  for (const std::string& name : names)
    files.push_back({name, name.starts_with("large") ? 9000 : 10});
  Names found = data_files_among(files, card, purpose, "d");
  std::ranges::sort(found);
  return found;
}

TEST_F(Folders, FilesAreFoundByPatternAndFolder) {
  for (const char* name :
       {"b.txt", "a.jsonl", "sub/c.npy", ".hidden/e.txt", "notes.md", "photo.png",
        "dataset_info.json", "r/run.json", "r/events.jsonl", "node_modules/f.txt"})
    write(std::string("[x]/d/") + name, "");
  const auto find = [&](const Names& patterns) {
    return find_corpus_files({at("[x]")}, patterns, Purpose::training);
  };
  EXPECT_THAT(find({"d"}),
              ElementsAre(at("[x]/d/a.jsonl"), at("[x]/d/b.txt"), at("[x]/d/sub/c.npy")));
  EXPECT_THAT(find({"d\\*.txt", "d/notes.md"}),
              ElementsAre(at("[x]/d/b.txt"), at("[x]/d/notes.md")));
  EXPECT_THAT(find({"d/**/*.txt", "**/c.npy"}),
              ElementsAre(at("[x]/d/b.txt"), at("[x]/./d/sub/c.npy")));
  EXPECT_REJECTED(find({"d/*.npy"}), "data.train: no data file matches");
  EXPECT_REJECTED(find({"d/photo.png"}), "photo.png: Grappe reads");
  EXPECT_REJECTED(find({"gs://bucket/x"}), "is a URL");
}

TEST(Splits, AreToldApartAsByDatasets) {
  const Names files = {"README.md", "my_test.jsonl", "train-1.jsonl", "train-2.jsonl",
                       "valid.jsonl"};
  EXPECT_THAT(chosen(files), ElementsAre("train-1.jsonl", "train-2.jsonl"));
  EXPECT_THAT(chosen(files, Purpose::evaluation), ElementsAre("valid.jsonl"));
  const Names saved = {"dataset_dict.json", "test/data-00000-of-00001.arrow",
                       "train/cache-1f.arrow", "train/data-00000-of-00001.arrow",
                       "train/state.json"};
  EXPECT_THAT(chosen(saved), ElementsAre("train/data-00000-of-00001.arrow"));
  EXPECT_THAT(chosen(saved, Purpose::evaluation), ElementsAre("test/data-00000-of-00001.arrow"));
  EXPECT_THAT(chosen({"train/unit-test.txt", "test/a.txt"}), ElementsAre("train/unit-test.txt"));
  EXPECT_THAT(chosen({"a.csv", "contest.csv", "test.csv"}), ElementsAre("a.csv", "contest.csv"));
  EXPECT_THAT(chosen({"a.csv", "train.csv"}, Purpose::evaluation), ElementsAre("train.csv"));
  EXPECT_THAT(chosen({"a.csv", "LICENSE.txt"}), ElementsAre("a.csv"));
  EXPECT_REJECTED(chosen({"test.csv", "dev.csv"}), "only data for evaluation");
}

TEST(Splits, SeveralOfAKindMustBeChosenFrom) {
  EXPECT_REJECTED(
      chosen({"data/train_gen-00000-of-00001.parquet", "data/train_sft-00000-of-00001.parquet"}),
      "data/train_gen, data/train_sft");
  const std::string card = "---\nconfigs:\n- config_name: main\n- config_name: socratic\n---\n";
  EXPECT_REJECTED(chosen({"main/train.parquet", "socratic/train.parquet"}, Purpose::training, card),
                  "several configurations: main, socratic");
}

TEST(Splits, BooksAndCodeHaveSuchWordsByChance) {
  EXPECT_THAT(chosen({"a.txt", "b.md", "c.txt", "night-train.txt", "test.txt"}),
              ElementsAre("a.txt", "b.md", "c.txt", "night-train.txt"));
  const Names code = {"README.md", "requirements.txt", "src/model.py", "test/model_test.py",
                      "train.py"};
  Names repository = code;
  repository.insert(repository.end(), {"package.json", "test/fixture.json"});
  EXPECT_EQ(chosen(repository), code);
  EXPECT_THAT(chosen({"large.jsonl", "clean.py", "fetch.sh"}), ElementsAre("large.jsonl"));
  EXPECT_THAT(chosen({"train.txt", "clean.py", "fetch.sh"}), ElementsAre("train.txt"));
}

TEST_F(Folders, EvaluationDataIsNeverTrainedOn) {
  write("d/a.txt", "a");
  write("d/b.txt", "b");
  for (const char* train : {"d", "d/*.txt", "['d/a.txt', 'd/b.txt']"})
    EXPECT_EQ(ids_of(train, "eval = './d/../d/b.txt'"), documents({"a"}));
  EXPECT_THAT(notes_of("d", "eval = 'd'"), HasSubstr("which is trained on"));
}

}  // namespace
}  // namespace grappe::test
