// Tests how tokens become training samples: shuffling, mixtures, held-out data, document masking,
// packing and loss masks.
#include "support/samples.h"

#include <algorithm>
#include <numeric>

#include "data/data_files.h"
#include "ir/step_values.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;
constexpr int32_t kNone = kNoTarget;

class Drawing : public DataFiles {
 protected:
  std::string counting(int first, int count) const {
    Ids ids(count);
    std::iota(ids.begin(), ids.end(), first);
    write_ids(at(fmt::format("{}.npy", first)), ids);
    return fmt::format("{}.npy", first);
  }
  static Batch batch_of(const Dataset& data, Range places, std::optional<uint64_t> seed = {}) {
    Batch batch;
    Sampler(data, seed).fill(places, places.size(), batch);
    return batch;
  }
};

TEST_F(Drawing, SamplesOverlapByOneTokenAndWrap) {
  const Dataset data = load(counting(0, 12), "seq_len = 3");
  Batch batch;
  Sampler(data, std::nullopt).fill({2, 4}, 3, batch);
  EXPECT_EQ(batch.tokens, (Ids{6, 7, 8, 0, 1, 2, 0, 0, 0}));
  EXPECT_EQ(batch.targets, (Ids{7, 8, 9, 1, 2, 3, kNone, kNone, kNone}));
  EXPECT_REJECTED(load("0.npy", "seq_len = 12").require_samples("data.train"),
                  "has 12 tokens, and one sample of length 12 needs 13");
}

TEST_F(Drawing, EachEpochIsAPermutationOfItsOwn) {
  const Dataset data = load(counting(0, 51), "seq_len = 1");
  std::set<Ids> orders;
  for (const uint64_t seed : {0, 1}) {
    for (const int64_t epoch : {int64_t{0}, int64_t{1}, int64_t{1} << 50}) {
      const Ids order = batch_of(data, Range{epoch, epoch + 1}.scaled(50), seed).tokens;
      EXPECT_EQ(std::set(order.begin(), order.end()).size(), 50);
      orders.insert(order);
    }
  }
  EXPECT_EQ(orders.size(), 6);
}

TEST_F(Drawing, AMixtureKeepsItsSharesInEveryStretch) {
  const Dataset data =
      load(fmt::format("[{{path = '{}', weight = 7}}, {{path = '{}', weight = 3}}]",
                       counting(0, 11), counting(100, 151)),
           "seq_len = 1");
  const Ids tokens = batch_of(data, Range{0, 500}.shifted(int64_t{100'000} << 20), 1).tokens;
  const auto is_of_first = [](int32_t id) { return id < 100; };
  for (auto from = tokens.begin(); from + 20 <= tokens.end(); ++from)
    EXPECT_EQ(std::count_if(from, from + 20, is_of_first), 14);
  const Ids start = batch_of(data, {0, 500}, 1).tokens;
  for (int id = 0; id < 250; ++id)
    EXPECT_EQ(std::ranges::count(start, id), id < 10 ? 35 : id >= 100 ? 1 : 0) << id;
}

TEST_F(Drawing, HeldOutSamplesAreNeverTrainedOn) {
  for (const auto& [size, share, count] : {std::tuple(100, 0.1, 10), std::tuple(37, 0.3, 11),
                                           std::tuple(2, 0.01, 1), std::tuple(7, 0.99, 6)}) {
    const auto [data, held_out] =
        split(counting(size, size + 1), fmt::format("seq_len = 1\nheld_out = {}", share));
    EXPECT_EQ(held_out.samples(), count);
    Batch all = batch_of(data, {0, data.samples()}, 5);
    all.append(batch_of(held_out, {0, count}));
    EXPECT_EQ(all.tokens.size(), size);
    EXPECT_EQ(std::set(all.tokens.begin(), all.tokens.end()).size(), size);
  }
}

TEST_F(Drawing, HeldOutDocumentsAreWhole) {
  Dice dice(3);
  for (const int count : {12, 40, 95}) {
    // Each document repeats a letter of its own.
    Json texts;
    for (int i = 0; i < count; ++i)
      texts.push_back(std::string(dice.between(10, 60), static_cast<char>(' ' + i)));
    const auto [data, held_out] =
        split(write(fmt::format("{}.json", count), texts.dump()), "seq_len = 16\nheld_out = 0.2");
    const Ids trained = batch_of(data, {0, data.samples()}).targets;
    for (const int32_t id : batch_of(held_out, {0, held_out.samples()}).targets)
      ASSERT_TRUE(id == kEnd || std::ranges::count(trained, id) == 0) << count;
    EXPECT_NEAR(static_cast<double>(held_out.samples()) / static_cast<double>(data.samples()), 0.25,
                1.5 / count);
  }
}

TEST_F(Drawing, DocumentMaskingStartsEachDocumentAtPositionZero) {
  const Batch batch =
      batch_of(load(write("a.json", R"(["ab", "cdef"])"), "seq_len = 6\nisolate = true"), {0, 1});
  EXPECT_EQ(batch.targets, (Ids{'b', kEnd, kNone, 'd', 'e', 'f'}));
  EXPECT_EQ(batch.positions, (Ids{0, 1, 2, 0, 1, 2}));
}

TEST_F(Drawing, RecordsArePackedWholeAndOnlyAnswersAreTargets) {
  write("a.jsonl", R"({"prompt": "pq", "completion": "a"}
                      {"prompt": "r", "completion": "bcde<|endoftext|>"}
                      {"input_ids": [1, 2, 3, 4], "labels": [1, -100, 3, -100]})");
  const Dataset data = load("a.jsonl", "seq_len = 6");
  ASSERT_EQ(data.samples(), 2);
  const Batch batch = batch_of(data, {0, 2});
  EXPECT_EQ(batch.tokens, (Ids{'p', 'q', 'a', 1, 2, 0, 'r', 'b', 'c', 'd', 'e', 0}));
  EXPECT_EQ(batch.targets,
            (Ids{kNone, 'a', kEnd, kNone, 3, kNone, 'b', 'c', 'd', 'e', kEnd, kNone}));
  EXPECT_EQ(batch.positions, (Ids{0, 1, 2, 0, 1, 0, 0, 1, 2, 3, 4, 0}));
}

TEST_F(Drawing, OverlongAndEmptyRecordsAreCountedAloud) {
  write("a.csv", "q,a\nab,c\nab,cdefgh\nabcdefg,h\nab,\n");
  const std::string settings = "seq_len = 4\nprompt_field = 'q'\ncompletion_field = 'a'\n";
  const std::string notes = notes_of("a.csv", settings);
  EXPECT_THAT(notes, HasSubstr("left out 1 empty answer of 4"));
  EXPECT_THAT(notes, HasSubstr("1 truncated, and 1 left out as no answer was left. All fit with "
                               "data.seq_len = 8"));
  EXPECT_EQ(batch_of(load("a.csv", settings), {1, 2}).targets, (Ids{kNone, 'c', 'd', 'e'}));
  EXPECT_THAT(notes_of("a.csv", settings + "overlong = 'skip'"),
              HasSubstr("0 truncated, and 2 left out."));
}

TEST_F(Drawing, BadAnswersSayWhatIsWrong) {
  const auto load_line = [&](const char* name, const char* line) { load(write(name, line)); };
  EXPECT_REJECTED(load_line("a.jsonl", R"({"input_ids": [1, 2], "labels": [2, 3]})"),
                  "Grappe shifts them");
  EXPECT_REJECTED(load_line("b.jsonl", R"({"input_ids": [1, 2], "labels": [1]})"),
                  "2 input_ids and 1 labels");
  EXPECT_REJECTED(load_line("c.jsonl", R"({"input_ids": [1, 300]})"),
                  "c.jsonl:1: the token id 300");
  EXPECT_REJECTED(
      load_line("e.jsonl", "{\"prompt\": \"a\", \"completion\": \"b\"}\n{\"text\": \"c\"}"),
      "e.jsonl:2: for fine-tuning a record needs");
  // None of these may turn into pretraining on the prompts.
  EXPECT_EQ(records_of(write("f.jsonl", R"({"prompt": "a", "completion": null, "text": "a"})")),
            "");
  const std::string wide =
      fmt::format(R"({{"text": "a", "{:x>201}": 1, "prompt": "a", "completion": 7}})", "");
  EXPECT_EQ(records_of(write("wide.jsonl", wide)), "a[7$]");
  write("g.jsonl", R"({"q": "a", "a": "b", "text": "ab"})");
  EXPECT_REJECTED(load("g.jsonl", "prompt_field = 'qq'\ncompletion_field = 'a'"),
                  "under \"qq\" and \"a\"");
  EXPECT_REJECTED(load("g.jsonl", "prompt_field = 'qq'\ncompletion_field = 'aa'"),
                  "Check their spelling");
  EXPECT_REJECTED(
      load_line("i.jsonl",
                R"({"text": "a"} {"text": "b", "messages": [{"role": "user", "content": "c"}]})"),
      "a conversation among records of plain text");
  EXPECT_THAT(notes_of(write("j.jsonl", R"({"prompt": "a", "context": "b", "completion": "c"})")),
              HasSubstr(R"(has "context", which is not read)"));
  EXPECT_THAT(notes_of(write("k.txt", "Prompt\tCompletion\r\na\tb\r\n")),
              HasSubstr("rename it to .tsv"));
  write("h/README.txt", "a");
  write("h/pairs.csv", "prompt,completion\na,b");
  EXPECT_REJECTED(load("h", "skip_broken = true"), "List them as separate sources");
}

TEST_F(Drawing, AMaskIsHonouredInAnyTypeOrRefused) {
  int count = 0;
  const auto record = [&](std::string_view fields) {
    return records_of(write(fmt::format("{}.jsonl", ++count),
                            fmt::format(R"({{"input_ids": [97, 98, 99, 100], {}}})", fields)));
  };
  for (const char* fields :
       {R"("completion_mask": [false, false, true, true])", R"("loss_mask": [0.0, 0.0, 1.0, 1.0])",
        R"("labels": [-100.0, -100.0, 99.0, 100.0])", R"("assistant_masks": "[0, 0, 1, 1]")"})
    EXPECT_EQ(record(fields), "ab[cd]") << fields;
  for (const char* fields : {R"("seq_lengths": [2, 2])", R"("position_ids": [0, 1, 0, 1])",
                             R"("attention_mask": [1, 1, 2, 2])"})
    EXPECT_EQ(record(fields), "a[b]\nc[d]") << fields;
  EXPECT_REJECTED(record(R"("loss_mask": [0, 0.5, 1, 1])"),
                  "loss_mask must be a list of whole numbers");
  EXPECT_REJECTED(record(R"("loss_mask": [0, 2, 1, 1])"), "must be 0 or 1");
  EXPECT_REJECTED(record(R"("seq_lengths": [2, 1])"), "add up to 3");
}

TEST_F(Drawing, MasksDropPaddingAndPrompts) {
  write(
      "a.jsonl",
      R"({"input_ids": [0, 5, 6, 7, 0], "attention_mask": [0, 1, 1, 1, 0], "completion_mask": [0, 0, 0, 1, 1]}
                      {"input_ids": [8, 9, 4], "assistant_masks": [0, 1, 0]})");
  Ids targets = batch_of(load("a.jsonl", "seq_len = 8"), {0, 1}).targets;
  std::erase(targets, kNone);
  EXPECT_EQ(targets, (Ids{7, 9}));
  EXPECT_EQ(load("a.jsonl").tokens, 6);
}

}  // namespace
}  // namespace grappe::test
