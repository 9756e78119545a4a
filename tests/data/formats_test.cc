// Tests the readers of each data format, compression and encoding, and their errors on broken
// input.
#include <zlib.h>
#include <zstd.h>

#include <fstream>

#include "base/text.h"
#include "data/data_files.h"
#include "data/read/npy.h"

namespace grappe::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Formats = DataFiles;

std::string npy(std::string_view type, std::string_view shape, std::string_view data) {
  const std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}\n", type, shape);
  return fmt::format("\x93NUMPY\1{}{}{}{}{}", '\0', static_cast<char>(header.size()), '\0', header,
                     data);
}

template <class... Numbers>
std::string bytes_of(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

std::string gzipped(std::string text) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  std::string out(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = out.size();
  deflate(&stream, Z_FINISH);
  deflateEnd(&stream);
  return out.substr(0, stream.total_out);
}

std::string zstd_packed(const std::string& text) {
  std::string out(ZSTD_compressBound(text.size()), '\0');
  return out.substr(0, ZSTD_compress(out.data(), out.size(), text.data(), text.size(), 1));
}

// Encodes a text that is ASCII except for é.
std::string utf16(const std::string& text, bool is_big_endian) {
  std::string out;
  for (const char letter : replaced(text, "é", "\xE9"))
    out += is_big_endian ? std::string{'\0', letter} : std::string{letter, '\0'};
  return out;
}

TEST_F(Formats, EveryWayOfSavingGivesTheSameTokens) {
  const Ids expected = documents({"é, \"b\";\nc", "d"});
  const std::string lines =
      "{\"id\": 1, \"text\": \"\\u00e9, \\\"b\\\";\\nc\"}\n{\"text\": \"d\"}\n";
  const std::vector<std::pair<std::string, std::string>> files = {
      {"jsonl", lines},
      {"json", lines},
      {"jsonl", "\n \n" + replaced(lines, "}\n", "}\n\n")},
      {"json", "[\n " + replaced(lines, "}\n{", "},\n {") + "]\n"},
      {"json", replaced(lines, "{", "{\n  ")},
      {"json", R"(["é, \"b\";\nc", "d"])"},
      {"csv", "id,text\n1,\"é, \"\"b\"\";\nc\"\n2,d\n"},
      {"csv", "\nid; Text \n\n1;\"é, \"\"b\"\";\nc\"\n;\n2;d;\n"},
      {"csv", "sep=;\ntext;a,b,c\n\"é, \"\"b\"\";\nc\";1,5\nd;2\n"},
      {"csv", "Sayings of 2031,\n,\nid,text\n  \n1,\"é, \"\"b\"\";\nc\"\n2,d\n"},
      {"json", "{\"version\": 1, \"data\": [" + replaced(lines, "}\n{", "},\n {") + "]}\n"},
      {"jsonl", replaced(lines, "}\n{", "}{")},
      {"jsonl",
       replaced(lines, "\"id\": 1",
                R"("a": NaN, "b": -Infinity, "c": 123456789012345678901234567890, "d": "\ud83d")")},
      {"jsonl", replaced(lines, "}\n{", "}\n{\"text\": null}\n{")},
      {"csv", "text\n\"é, \"\"b\"\";\nc\"\nd\n"},
      {"tsv", "text\tid\n\"é, \"\"b\"\";\nc\"\t1\nd\t2\n"}};
  int count = 0;
  for (const auto& [extension, clean] : files) {
    const std::string windows = replaced(clean, "\n", "\r\n");
    const size_t half = clean.size() / 2;
    for (const std::string& contents :
         {clean, "\xEF\xBB\xBF" + windows, clean.substr(0, clean.find_last_not_of('\n') + 1),
          "\xFF\xFE" + utf16(windows, false), "\xFE\xFF" + utf16(clean, true), utf16(clean, false),
          gzipped(clean.substr(0, half)) + gzipped("") + gzipped(clean.substr(half)),
          zstd_packed(clean.substr(0, half)) + zstd_packed(clean.substr(half)),
          gzipped("\xFF\xFE" + utf16(clean, false)) + std::string(9, '\0')}) {
      EXPECT_EQ(ids_of(write(fmt::format("{}.{}", ++count, extension), contents)), expected)
          << count << clean;
    }
  }
  EXPECT_EQ(ids_of(write("A.JSONL.GZ", gzipped(lines))), expected);
  EXPECT_EQ(ids_of(write("b.txt.zst", zstd_packed("\xEF\xBB\xBFx\r\ny\r"))), documents({"x\ny\r"}));
  EXPECT_EQ(ids_of(write("raw.tsv", "id\ttext\n1\t\"a\" b\n2\t\"c\n")),
            documents({"\"a\" b", "\"c"}));
  EXPECT_EQ(ids_of(write("lines.tsv", "id\ttext\n1\t\"def f():\n\treturn 1\"\n")),
            documents({"def f():\n\treturn 1"}));
  EXPECT_REJECTED(load(write("stray.tsv", "text\tid\n\"a\t1\nb\t2\n6 ft 2\"\t3\n")), "stray.tsv:2");
}

TEST_F(Formats, RecordsAndLineEndsCrossBlocksAndFrames) {
  std::vector<std::string> texts;
  std::string table = "text,id\r\n";
  for (int i = 0; i < 3000; ++i) {
    texts.push_back(fmt::format("é{}\n{}", i, std::string(i * 7 % 400, 'x')));
    table += fmt::format("\"{}\",\r\n", replaced(texts.back(), "\n", "\r\n"));
  }
  const std::string wide = utf16(table, false);
  EXPECT_EQ(
      ids_of(write("a.csv.gz", gzipped(wide.substr(0, 70'001)) + gzipped(wide.substr(70'001)))),
      documents(texts));
  EXPECT_EQ(ids_of(write("a.txt",
                         zstd_packed(table.substr(0, 65'536)) + zstd_packed(table.substr(65'536)))),
            documents({replaced(table, "\r\n", "\n")}));
}

TEST_F(Formats, XzBzip2AndOtherEncodingsAreRead) {
  using namespace std::string_literals;
  // The text "ab", compressed by xz and by bzip2.
  write("a.txt.xz",
        "\xfd\x37\x7a\x58\x5a\x00\x00\x04\xe6\xd6\xb4\x46\x02\x00\x21\x01\x16\x00\x00\x00"
        "\x74\x2f\xe5\xa3\x01\x00\x01\x61\x62\x00\x00\x00\x46\xb0\x84\x0e\x20\x73\x65\xbc"
        "\x00\x01\x1a\x02\xdc\x2e\xa5\x7e\x1f\xb6\xf3\x7d\x01\x00\x00\x00\x00\x04\x59\x5a"s);
  write("b.txt.bz2",
        "\x42\x5a\x68\x39\x31\x41\x59\x26\x53\x59\xe9\x93\xfd\xcd\x00\x00\x00\x01\x00\x30"
        "\x00\x20\x00\x21\x00\x82\xb1\x77\x24\x53\x85\x09\x0e\x99\x3f\xdc\xd0"s);
  EXPECT_EQ(ids_of("['a.txt.xz', 'b.txt.bz2']"), documents({"ab", "ab"}));
  EXPECT_REJECTED(load(write("c.csv", "text\nd\xE9j\xE0 \x80\n")), "data.encoding");
  EXPECT_EQ(ids_of("c.csv", "encoding = 'windows-1252'"), documents({"déjà €"}));
  EXPECT_EQ(ids_of(write("d.txt", "\xEF\xBB\xBFé"), "encoding = 'windows-1252'"), documents({"é"}));
  EXPECT_REJECTED(load("c.csv", "encoding = 'klingon'"), "klingon");
}

TEST_F(Formats, TheEndTokenComesOnce) {
  write("a.jsonl", R"(["a<|endoftext|>", "b<|endoftext|>\n", "c\n"])");
  EXPECT_EQ(ids_of("a.jsonl"), documents({"a", "b", "c\n"}));
  Json adding = Json::parse(encoding.tokenizer_json);
  adding["post_processor"] = Json::parse(R"({"type": "TemplateProcessing",
      "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "e"}}], "special_tokens": {"e": {"ids": [256]}}})");
  encoding.tokenizer_json = adding.dump();
  EXPECT_EQ(ids_of("a.jsonl"), documents({"a", "b", "c\n"}));
}

TEST_F(Formats, MegatronsIndexAndLlmcsBeginTokenIsolateDocuments) {
  const auto positions = [&](const char* file) {
    Batch batch;
    const Dataset data = load(file, "seq_len = 4\nisolate = true");
    Sampler(data, std::nullopt).fill({0, 1}, 1, batch);
    return batch.positions;
  };
  // Three sequences, of which the first two are one document.
  write("a.bin", bytes_of(5, 6, 7, 8, 9));
  write("a.idx", std::string("MMIDIDX\0\0", 9) +
                     bytes_of(1L, '\4', 3L, 3L, 1, 1, 3, 0L, 4L, 8L, 0L, 2L, 3L));
  EXPECT_EQ(positions("a"), (Ids{0, 1, 0, 1}));
  write("b.bin",
        bytes_of(20240801, 7, 5) + std::string(1012, '\0') + bytes_of(kBegin, 1, 2, kBegin, 3));
  EXPECT_EQ(positions("b.bin"), (Ids{0, 1, 2, 0}));
  write("c.npy", npy("|u1", "(5,)", "abcde"));
  EXPECT_REJECTED(positions("c.npy"), "c.npy has no 256. Set eos_token_id");
}

TEST_F(Formats, MappingsDoNotGrowWithTheFiles) {
  constexpr int kFiles = 6000;
  for (int i = 0; i < kFiles; ++i)
    write(fmt::format("d/{:05}.npy", i), npy("|u1", "(1,)", std::string(1, static_cast<char>(i))));
  const Dataset data = load("d");
  std::ifstream maps("/proc/self/maps");
  int mapped = 0;
  for (std::string line; std::getline(maps, line);) mapped += line.ends_with(".npy") ? 1 : 0;
  EXPECT_LE(mapped, 4096);
  Ids ids(kFiles);
  data.tokenized()[0].stream->read(0, ids);
  for (int i = 0; i < kFiles; ++i) ASSERT_EQ(ids[i], i % 256);
}

TEST_F(Formats, TheTextFieldCanBeChosen) {
  write("a.jsonl",
        R"({"text": "t", "body": "b", "meta": {"title": "n"}, "prompt": "p", "completion": "c"})");
  write("b.csv", "body,text\nB,T");
  EXPECT_EQ(ids_of("['a.jsonl', 'b.csv']", "field = 'body'"), documents({"b", "B"}));
  EXPECT_EQ(ids_of("[{path = 'a.jsonl', field = 'meta.title'}, 'b.csv']"), documents({"n", "T"}));
}

TEST_F(Formats, IdsComeFromNumpyLlmcAndMegatron) {
  const auto shard = [](int32_t magic, int32_t version, const std::string& ids) {
    return bytes_of(magic, version, 2) + std::string(1012, '\0') + ids;
  };
  write("d/a.txt", "x");
  write("d/b.npy", npy("<u2", "(2,)", {"\1\1\7\0", 4}));
  write("d/c.bin", shard(20240520, 1, {"\1\0\2\0", 4}));
  write("d/d.bin", shard(20240801, 7, bytes_of(3, 4)));
  write("d/e.bin", bytes_of(5, 6, 7));
  write("d/e.idx",
        std::string("MMIDIDX\0\0", 9) + bytes_of(1L, '\4', 2L, 3L, 1, 2, 0L, 4L, 0L, 1L, 2L));
  EXPECT_THAT(ids_of("d"), ElementsAre('x', kEnd, 257, 7, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_THAT(ids_of("d/e"), ElementsAre(5, 6, 7));
  EXPECT_REJECTED(load(write("d/e.bin", bytes_of(5, 6))), "it has 8 bytes, and the index says 12");
  EXPECT_REJECTED(load(write("f.bin", shard(20240520, 1, "ab"))), "f.bin is truncated");
  EXPECT_REJECTED(load(write("g.bin", "abcd")), "numpy.fromfile");
  EXPECT_REJECTED(load(write("e.npy", npy("<f4", "(1,)", "abcd"))), "little-endian integers");
  EXPECT_REJECTED(load(write("f.npy", npy("|u1", "(2, 2)", "abcd"))), "must be flat");
  EXPECT_REJECTED(load(write("g.npy", npy("<i4", "(2,)", "abcd"))), "g.npy is truncated");
  EXPECT_REJECTED(load(write("h.npy", npy("|i1", "(2,)", "a\xff"))), "token id -1 at position 1");
  EXPECT_REJECTED(load(write("i.npy", npy("<u2", "(1,)", "\x2c\1"))), "token id 300 at position 0");
}

TEST_F(Formats, IndicesHoldPastTwoToThe31) {
  constexpr int64_t kCount = (int64_t{1} << 32) + 5;
  const std::string header = npy("|u1", fmt::format("({},)", kCount), "");
  std::filesystem::resize_file(at(write("sparse.npy", header)), header.size() + kCount - 1);
  File(at("sparse.npy"), File::Mode::append).write("\7");
  const MappedFile file(at("sparse.npy"));
  const IdLayout ids = npy_ids(File(at("sparse.npy"), File::Mode::read));
  ASSERT_EQ(ids.count, kCount);
  std::vector<int64_t> last(2);
  IdArray(file.text().substr(ids.first_byte), ids.width, ids.is_signed).read(kCount - 2, last);
  EXPECT_THAT(last, ElementsAre(0, 7));
}

TEST_F(Formats, ABrokenRecordIsNamedOrElseSkippedAndCounted) {
  const std::string deep = std::string(99, '[') + std::string(99, ']');
  const std::vector<std::array<std::string, 3>> cases = {
      {"a.jsonl", "\"a\"\n\n{\"text\": \n\"b\"", "a.jsonl:3: not valid JSON"},
      {"b.jsonl", "{\"body\": \"x\"}\n\"a\"\n\"b\"",
       "b.jsonl:1: the record has no string under \"text\". It has: body"},
      {"c.jsonl", "\"a\"\n{\"text\": " + deep + "}\n\"b\"", "c.jsonl:2: \"text\" must be a string"},
      {"d.json", "[\"a\",\n{\"body\": 1}, \"b\"]", "d.json:2, record 2: the record has no string"},
      {"e.csv", "text,n\na,\"1\n\"\nx,y,z\nb,2", "e.csv:4: the row has 3 cells"},
      {"f.csv", "text,n\na,1\n\"x\"y,2\nb,3", "f.csv:3: a quoted cell does not end"},
      {"g.csv", "text\na\n\xE9\nb", "g.csv:3: not valid UTF-8"}};
  for (const auto& [name, contents, message] : cases) {
    write(name, contents);
    EXPECT_REJECTED(load(name), message);
    EXPECT_THAT(notes_of(name, "skip_broken = true"),
                testing::AllOf(HasSubstr("skipped 1 broken record."), HasSubstr(message)));
    EXPECT_EQ(ids_of(name, "skip_broken = true"), documents({"a", "b"}));
    EXPECT_REJECTED(load(name), message);  // though it is now in the cache
  }
  EXPECT_REJECTED(load(write("h.txt", "a\n\xE9\nb")), "h.txt:2: not valid UTF-8");
  EXPECT_EQ(ids_of("h.txt", "skip_broken = true"), documents({"a\nb"}));
  EXPECT_THAT(notes_of(write("i.jsonl", "\"a\"\n\"\"")), HasSubstr("found 1 empty text of 2"));
}

TEST_F(Formats, ADamagedFileIsNeverSkipped) {
  const std::string text(200'000, 'a');
  const auto cut = [](const std::string& whole) { return whole.substr(0, whole.size() - 3); };
  const std::vector<std::array<std::string, 3>> cases = {
      {"a.txt.gz", cut(gzipped(text)), "a.txt.gz is truncated or damaged"},
      {"b.txt.gz", gzipped(text) + "junk", "b.txt.gz is truncated or damaged"},
      {"c.txt.zst", cut(zstd_packed(text)), "c.txt.zst is truncated or damaged"},
      {"d.txt", cut(utf16(text, false)), "d.txt is truncated or damaged"},
      {"e.json", "[\"a\",\n\"b\"", "e.json:2: not valid JSON: the file ends"},
      {"f.json", "[{}\n{}]", "f.json:2: not valid JSON: a comma is missing"},
      {"g.json", std::string(100'000, '['), "the file ends within this record"},
      {"h.csv", std::string(20'000, ','), "over 10000 columns"},
      {"i.jsonl", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"j.csv", "PK\3\4", "packed with zip"}};
  for (const auto& [name, contents, message] : cases)
    EXPECT_REJECTED(load(write(name, contents), "skip_broken = true"), message);
}

TEST_F(Formats, AnEndlessRecordIsRefusedAtItsLimit) {
  const std::string frame = zstd_packed(std::string(10'000'000, 'a'));
  std::string endless = zstd_packed("\"a\"\n");
  for (int i = 0; i < 1000; ++i) endless += frame;
  EXPECT_REJECTED(load(write("a.jsonl.zst", endless)),
                  ":2: the record is over the limit of 128 MB");
}

}  // namespace
}  // namespace grappe::test
