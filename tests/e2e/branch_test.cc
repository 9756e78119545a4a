// Tests `grappe branch`: a branch keeps its parent's state and continues from its positions in the
// data.
#include <numeric>

#include "e2e/project.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;

// Every token of a.npy, b.npy and c.npy has a unique id, so a sample shows where it is from.
class Branches : public Project {
 protected:
  Branches() {
    for (const auto& [name, first] :
         {std::pair("a.npy", 0), std::pair("b.npy", 1000), std::pair("c.npy", 2000)}) {
      std::vector<int32_t> ids(961);
      std::iota(ids.begin(), ids.end(), first);
      write_ids(at(name), ids);
    }
  }

  static Words with_ids(const Words& settings) {
    return Words{"model.config.vocab_size=3000", "data.eval=[]"} + settings;
  }

  // Returns the targets of the steps `first` to `last`, in order.
  std::vector<int> targets(const std::string& run, const Words& settings, int first,
                           int last) const {
    std::vector<int> all;
    for (int step = first; step <= last; ++step) {
      std::istringstream lines(
          succeed(Words{"prepare", "run.toml", "--json", "--step", std::to_string(step)} +
                  set(with_ids(settings + Words{"run.dir=" + run})))
              .out);
      for (std::string line; std::getline(lines, line);) {
        const std::vector<int> labels = Json::parse(line).at("labels");
        std::ranges::copy_if(labels, std::back_inserter(all), [](int label) { return label >= 0; });
      }
    }
    return all;
  }

  static void expect_no_repeat(std::vector<int> ids, const std::vector<int>& more) {
    ids.insert(ids.end(), more.begin(), more.end());
    std::ranges::sort(ids);
    EXPECT_EQ(std::ranges::adjacent_find(ids), ids.end());
  }
};

TEST_F(Project, AnUnchangedBranchEndsWithItsParentsBits) {
  const Words exact = {"train.exact=true", "parallel.tensor=1"};
  succeed(train("parent", exact));
  succeed({"branch", "parent", "child", "--step", "8"});
  expect_refusal({"branch", "parent", "child"}, "child exists");
  const std::string parents = hash("parent");
  const std::vector<double> parents_losses = losses("parent");
  std::filesystem::remove_all(at("parent"));
  expect_refusal(train("child", exact + Words{"model.config.num_hidden_layers=2"}),
                 "another model");
  succeed(train("child", exact, 3));
  EXPECT_EQ(hash("child"), parents);
  EXPECT_EQ(losses("child"), parents_losses);
  expect_refusal(train("child", {"train.batch=3"}), "`grappe branch child child-2`");
}

// The bits are equal only if the moments and the step carry over. The data differs only in how the
// RunSpec describes it.
TEST_F(Branches, ABranchWithOtherDataKeepsTheMoments) {
  const Words plain =
      with_ids({"train.exact=true", "data.shuffle=false", "optimizer.schedule=constant"});
  succeed(train("parent", plain + Words{"data.train=a.npy", "train.steps=8"}));
  succeed({"branch", "parent", "child", "--step", "4"});
  succeed(train("child", plain + Words{"data.train=['a.npy', 'b.npy']", "train.steps=8"}));
  EXPECT_EQ(hash("child"), hash("parent"));
}

TEST_F(Branches, ANewMixtureAndBatchGoOnWhereEachSourceWas) {
  const Words before = {"data.train=[{path='a.npy', weight=1}, {path='b.npy', weight=1}]",
                        "train.batch=6", "train.steps=8"};
  const Words after = {"data.train=[{path='c.npy', weight=1}, {path='a.npy', weight=3}]",
                       "train.batch=4", "train.steps=20"};
  succeed(train("parent", with_ids(before)));
  succeed({"branch", "parent", "child"});
  succeed(train("child", with_ids(after + Words{"train.stop_at=10"})));
  succeed(train("child", with_ids(after), 2));
  std::vector<int> all = targets("parent", before, 1, 8);
  const std::vector<int> later = targets("child", after, 9, 20);
  expect_no_repeat(all, later);
  all.insert(all.end(), later.begin(), later.end());
  EXPECT_EQ(std::ranges::count_if(all, [](int id) { return id < 1000; }), 960);
  EXPECT_EQ(lines("child/metrics.jsonl").back().at("tokens"), (8 * 6 + 12 * 4) * 16);
}

TEST_F(Branches, ANewLengthRepeatsNothingThroughTwoBranches) {
  const Words first = {"data.train=['a.npy', 'b.npy']", "train.batch=4", "train.steps=6"};
  const Words second = {"data.train=[{path='b.npy', weight=1}, {path='a.npy', weight=1}]",
                        "data.seq_len=24", "train.batch=2", "train.steps=12"};
  const Words third = {"data.train=a.npy", "data.seq_len=8", "train.batch=5", "train.steps=22"};
  succeed(train("first", with_ids(first)));
  succeed({"branch", "first", "second"});
  succeed(train("second", with_ids(second)));
  succeed({"branch", "second", "third"});
  succeed(train("third", with_ids(third)));
  std::vector<int> all = targets("first", first, 1, 6);
  std::ranges::copy(targets("second", second, 7, 12), std::back_inserter(all));
  expect_no_repeat(all, targets("third", third, 13, 22));
}

TEST_F(Branches, RecordsThatWereNotSeenArePackedAnew) {
  std::string records;
  for (int i = 0; i < 96; ++i) records += Json{{"input_ids", {0, 1 + i}}}.dump() + "\n";
  write_file_atomically(at("a.jsonl"), records);
  const Words before = {"data.train=a.jsonl", "data.seq_len=4", "train.batch=2", "train.steps=6"};
  const Words after = {"data.train=a.jsonl", "data.seq_len=6", "train.batch=1", "train.epochs=1"};
  succeed(train("parent", with_ids(before)));
  succeed({"branch", "parent", "child"});
  succeed(train("child", with_ids(after)));
  ASSERT_EQ(losses("child").size(), 14);
  const std::vector<int> later = targets("child", after, 7, 14);
  EXPECT_EQ(later.size(), 48);
  expect_no_repeat(targets("parent", before, 1, 6), later);
}

TEST_F(Project, AReleasedRunThatIsNowReadOtherwiseIsToldHowToGoOn) {
  std::filesystem::copy(Path(GRAPPE_SOURCE) / "tests/fixtures/format-1", at("old"),
                        std::filesystem::copy_options::recursive);
  // Changes the token ids, as a corrected data reader would.
  File(at("old/text.txt"), File::Mode::append).write("more");
  const Words resume = {"train", "old/run.toml", "--set", "train.steps=6"};
  const Outcome refusal = grappe(resume);
  EXPECT_EQ(refusal.code, 2);
  EXPECT_THAT(refusal.err, HasSubstr("has corrected how they are read"));
  EXPECT_THAT(refusal.err, HasSubstr("`grappe branch old/run old/run-2`"));
  succeed({"branch", "old/run", "old/run-2"});
  succeed(resume + set({"run.dir=run-2"}));
  EXPECT_EQ(losses("old/run-2").size(), 6);
}

}  // namespace
}  // namespace grappe::test
