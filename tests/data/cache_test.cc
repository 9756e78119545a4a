// Tests when the token cache is reused, resumed and refilled, also by several users at once.
#include <future>

#include "data/data_files.h"

namespace grappe::test {
namespace {

class TokenCache : public DataFiles {
 protected:
  std::vector<Path> entries(const std::string& extension = ".ids",
                            const std::string& folder = "cache") const {
    std::vector<Path> found;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(at(folder))) {
      if (entry.path().extension() == extension) found.push_back(entry);
    }
    return found;
  }

  // Marks an entry with a hard link. A rebuilt entry is a new file, and so lacks the link.
  static void mark(const Path& entry) {
    std::filesystem::create_hard_link(entry, Path(entry) += ".mark");
  }
  static bool is_marked(const Path& entry) { return std::filesystem::hard_link_count(entry) > 1; }
};

TEST_F(TokenCache, IsReusedUntilTheFileOrTheTokenizerChanges) {
  const uint64_t before = load(write("a.txt", "ab")).fingerprint;
  const Path entry = entries().at(0);
  mark(entry);
  EXPECT_EQ(ids_of("a.txt"), documents({"ab"}));
  EXPECT_TRUE(is_marked(entry));
  const auto written = std::filesystem::last_write_time(entry);
  File(entry, File::Mode::update).write("\7");
  std::filesystem::last_write_time(entry, written);
  EXPECT_EQ(ids_of("a.txt"), documents({"ab"}));
  std::filesystem::resize_file(entry, 3);
  EXPECT_EQ(ids_of("a.txt"), documents({"ab"}));

  Json swapped = Json::parse(encoding.tokenizer_json);
  std::swap(swapped["model"]["vocab"]["a"], swapped["model"]["vocab"]["b"]);
  encoding.tokenizer_json = swapped.dump();
  EXPECT_EQ(ids_of("a.txt"), documents({"ba"}));
  EXPECT_EQ(load(write("other.txt", "ba")).fingerprint, before);
  encoding.end_id = 0;
  EXPECT_EQ(ids_of("a.txt"), (Ids{'b', 'a', 0}));
  EXPECT_EQ(ids_of(write("a.txt", "abc")), (Ids{'b', 'a', 'c', 0}));
}

TEST_F(TokenCache, PreparationGoesOnFromWhereItEnded) {
  std::vector<std::string> texts;
  std::string lines;
  for (int i = 0; i < 1500; ++i) {
    texts.push_back(std::to_string(i) + std::string(900, 'x'));
    lines += fmt::format("{}\"{}\"\n", i == 1400 ? "broken\n" : "", texts.back());
  }
  EXPECT_REJECTED(load(write("a.jsonl", lines)), "a.jsonl:1401");
  File(entries(".partial").at(0), File::Mode::append).write("what a killed writer left");
  testing::internal::CaptureStderr();
  EXPECT_EQ(ids_of("a.jsonl", "skip_broken = true"), documents(texts));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("tokenizing goes on"));
  EXPECT_THAT(entries(".partial"), testing::IsEmpty());

  EXPECT_REJECTED(load(write("b.jsonl", lines)), "b.jsonl:1401");
  File(entries(".partial").at(0), File::Mode::update).write("damage");
  EXPECT_EQ(ids_of("b.jsonl", "skip_broken = true"), documents(texts));
}

TEST_F(TokenCache, ARefillLeavesALiveRunItsIds) {
  const Dataset live = load(write("a.txt", "abcdef"));
  const auto read = [&] {
    Ids ids(6);
    live.sources.at(0).parts.at(0).tokens.stream->read(0, ids);
    return ids;
  };
  const Ids before = read();
  for (const Path& record : entries(".json")) std::filesystem::remove(record);
  mark(entries().at(0));
  load("a.txt");
  EXPECT_FALSE(is_marked(entries().at(0)));
  EXPECT_EQ(read(), before);
  const Path its_file = entries(".mark").at(0);
  std::filesystem::last_write_time(its_file, {});
  EXPECT_EQ(read(), before);
  File(its_file, File::Mode::update).write("\7");
  EXPECT_REJECTED(read(), "has changed while it was in use");
}

TEST_F(TokenCache, ManyAtOnceShareTheWorkAndOneChangeRedoesOneEntry) {
  for (int i = 0; i < 6; ++i) write(fmt::format("d/{}.txt", i), std::string(20'000, "abcdef"[i]));
  const Dataset whole = load("d");
  cache = {at("shared"), 1};
  std::vector<std::future<uint64_t>> machines(4);
  for (auto& machine : machines)
    machine = std::async(std::launch::async, [&] { return load("d").fingerprint; });
  for (auto& machine : machines) EXPECT_EQ(machine.get(), whole.fingerprint);
  EXPECT_EQ(entries(".ids", "shared").size(), 6);
  for (const Path& entry : entries(".ids", "shared")) mark(entry);
  write("d/3.txt", "changed");
  load("d");
  EXPECT_EQ(entries(".ids", "shared").size(), 7);
  EXPECT_EQ(std::ranges::count_if(entries(".ids", "shared"), is_marked), 6);
}

}  // namespace
}  // namespace grappe::test
