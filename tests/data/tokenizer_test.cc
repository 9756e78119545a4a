// Tests the BPE tokenizer: merges, normalization, byte fallback, long inputs and unsupported
// settings.
#include "data/tokenizer/tokenizer.h"

#include "data/tokenizer/byte_level.h"
#include "support/expect.h"

namespace grappe {
namespace {

using testing::ElementsAre;

// The byte tokenizer, with ab = 257, bc = 258, abc = 259, aa = 260 and " a" = 261.
Json with_merges(const Json& merges) {
  Json json = Json::parse(byte_tokenizer_json());
  json["model"]["vocab"].update({{"ab", 257}, {"bc", 258}, {"abc", 259}, {"aa", 260}, {"Ġa", 261}});
  json["model"]["merges"] = merges;
  json["pre_tokenizer"]["use_regex"] = true;
  return json;
}

std::vector<int32_t> encode(const Json& json, std::string_view text) {
  std::vector<int32_t> ids;
  Tokenizer::parse(json.dump(), "tokenizer.json").encode(text, ids);
  return ids;
}

TEST(Tokenizer, BytesAreTheirOwnIds) {
  const Json json = Json::parse(byte_tokenizer_json());
  EXPECT_THAT(encode(json, "a é\n<|endoftext|>"), ElementsAre('a', ' ', 0xc3, 0xa9, '\n', 256));
  const Tokenizer tokenizer = Tokenizer::parse(json.dump(), "bytes");
  for (int byte = 0; byte < 256; ++byte)
    EXPECT_EQ(tokenizer.bytes_of(byte), std::string(1, static_cast<char>(byte)));
  EXPECT_EQ(tokenizer.size(), 257);
}

TEST(Tokenizer, MergesComeAsStringsOrPairsAndApplyByRank) {
  for (const char* merges :
       {R"(["b c", "a b", "a a", "Ġ a"])", R"([["b", "c"], ["a", "b"], ["a", "a"], ["Ġ", "a"]])"}) {
    EXPECT_THAT(encode(with_merges(Json::parse(merges)), "abc,aaa a"),
                ElementsAre('a', 258, ',', 260, 'a', 261));
  }
}

TEST(Tokenizer, IgnoreMergesTakesAWholeWordFirst) {
  Json json = with_merges({"b c"});
  EXPECT_THAT(encode(json, "abc"), ElementsAre('a', 258));
  json["model"]["ignore_merges"] = true;
  EXPECT_THAT(encode(json, "abc,abcd"), ElementsAre(259, ',', 'a', 258, 'd'));
}

TEST(Tokenizer, NormalizesAndPostProcesses) {
  Json json = with_merges(Json::array());
  json["normalizer"] = {{"type", "NFC"}};
  json["post_processor"] =
      Json::parse(R"({"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [256]}},
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]})");
  EXPECT_THAT(encode(json, "e\xCC\x81"), ElementsAre(256, 0xc3, 0xa9));
  EXPECT_THAT(encode(json, "<|endoftext|>a"), ElementsAre(256, 'a')) << "it is not doubled";
}

TEST(Tokenizer, CharactersWithoutATokenFallBackToBytes) {
  const Json json = Json::parse(R"({
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
      "added_tokens": [{"id": 6, "content": "<s>", "rstrip": true}],
      "model": {"vocab": {"a": 0, "▁": 1, "▁a": 2, "<0xC3>": 3, "<0xA9>": 4, "?": 5}, "merges": ["▁ a"],
                "byte_fallback": true, "unk_token": "?", "fuse_unk": true}})");
  EXPECT_THAT(encode(json, "a é<s>  axy"), ElementsAre(2, 1, 3, 4, 6, 0, 5));
  const Tokenizer tokenizer = Tokenizer::parse(json.dump(), "tokenizer.json");
  EXPECT_EQ(tokenizer.bytes_of(2), " a");
  EXPECT_EQ(tokenizer.bytes_of(3), "\xC3");
}

TEST(Tokenizer, ALongTextIsCutOnlyWhereItsIdsStayTheSame) {
  std::string text;
  for (int i = 0; i < 400; ++i) text += i == 200 ? "b b " : "a a ";
  Json json = with_merges(Json::array());
  json["pre_tokenizer"]["use_regex"] = false;
  json["model"]["vocab"]["aĠ"] = 262;
  EXPECT_GT(Tokenizer::parse(json.dump(), "").find_cut(text), 1300);
  json["model"]["merges"] = {"a Ġ"};
  EXPECT_EQ(Tokenizer::parse(json.dump(), "").find_cut(text), 0);
  EXPECT_EQ(Tokenizer::parse(json.dump(), "").find_cut(text.substr(0, 1100)), 803);
}

TEST(Tokenizer, ALongWordTakesNoQuadraticTime) {
  EXPECT_EQ(encode(with_merges({"a a"}), std::string(300'000, 'a')),
            std::vector<int32_t>(150'000, 260));
}

TEST(Tokenizer, RefusesWhatItDoesNotComputeByName) {
  const std::vector<std::tuple<std::string, Json, std::string>> cases = {
      {"/normalizer", {{"type", "Lowercase"}}, "normalizer Lowercase"},
      {"/pre_tokenizer", {{"type", "Whitespace"}}, "pre-tokenizer Whitespace"},
      {"/pre_tokenizer", nullptr, "has neither"},
      {"/post_processor", {{"type", "BertProcessing"}}, "post-processor BertProcessing"},
      {"/decoder", {{"type", "WordPiece"}}, "decoder WordPiece"},
      {"/model/type", "Unigram", "model Unigram"},
      {"/model/byte_fallback", true, "byte_fallback"},
      {"/model/dropout", 0.1, "dropout"},
      {"/model/merges", {"x yz"}, "not of tokens in the vocabulary"},
      {"/model/vocab/a", 1'000'000'000, "not a token id"},
      {"/model", 3, "malformed"}};
  for (const auto& [place, value, message] : cases) {
    Json json = with_merges(Json::array());
    json[Json::json_pointer(place)] = value;
    EXPECT_REJECTED(encode(json, "a"), message);
  }
}

}  // namespace
}  // namespace grappe
