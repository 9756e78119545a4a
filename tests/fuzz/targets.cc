// Wraps each reader in a function that takes raw bytes, and gives it one valid example.
#include "fuzz/targets.h"

#include "base/hash.h"
#include "checkpoint/manifest.h"
#include "checkpoint/safetensors.h"
#include "config/cluster_file.h"
#include "config/run_file.h"
#include "config/store_url.h"
#include "data/read/file_kind.h"
#include "data/read/npy.h"
#include "data/record_encoder.h"
#include "data/tokenizer/byte_level.h"
#include "infer/serve/api_request.h"
#include "interop/tokenizer_files.h"
#include "io/s3/aws_profile.h"
#include "launch/sweep/space.h"
#include "models/config_json.h"
#include "models/wrapper_config.h"
#include "plan/workload.h"

namespace grappe::test {
namespace {

void read_run_file(std::string_view bytes) {
  const size_t newline = std::min(bytes.find('\n'), bytes.size());
  parse_run_file(bytes.substr(newline), "run.toml",
                 std::vector{std::string(bytes.substr(0, newline))});
}

void read_store_url(std::string_view bytes) {
  if (!parse_store_url(bytes)) reject("no URL");
}

class BytesAsFile : public Readable {
 public:
  explicit BytesAsFile(std::string_view bytes) : bytes_(bytes) {}
  std::string name() const override { return "corpus"; }
  int64_t size() const override { return std::ssize(bytes_); }
  void read_at(int64_t offset, std::span<std::byte> out) const override {
    std::ranges::copy(std::as_bytes(std::span(bytes_.substr(offset, out.size()))), out.begin());
  }

 private:
  std::string_view bytes_;
};

void read_all(std::string_view file, const IdLayout& layout) {
  std::vector<int64_t> ids(layout.count);
  IdArray(file.substr(layout.first_byte), layout.width, layout.is_signed).read(0, ids);
}

void read_npy(std::string_view bytes) { read_all(bytes, npy_ids(BytesAsFile(bytes))); }

void read_aws_config(std::string_view bytes) {
  if (aws_section(bytes, "profile a")["s3.endpoint_url"] != "b") reject("no endpoint");
}

// The bytes are either Megatron's index for six bytes of ids, or the start of an llm.c shard's
// header, which is then padded.
void read_shards(std::string_view bytes) {
  if (bytes.starts_with('M')) {
    const BytesAsFile index(bytes);
    read_all("abcdef", megatron_ids(BytesAsFile("abcdef"), index));
    megatron_document_starts(index, {0, 3});
    return;
  }
  std::string shard(bytes);
  shard.resize(std::max<size_t>(shard.size(), 1030));
  read_all(shard, llmc_ids(BytesAsFile(shard)));
}

// Adds a matching checksum, or no input would get past that check.
std::string with_checksum(std::string_view text) {
  Json json = parse_json(text, "manifest.json");
  if (json.is_object()) json["checksum"] = to_hex(hash_of(to_text(json)));
  return to_text(json);
}

std::string without_checksum(std::string_view text) {
  Json json = Json::parse(text);
  json.erase("checksum");
  return to_text(json);
}

void read_manifest_text(std::string_view text) {
  decode_manifest(with_checksum(text), "manifest.json", {});
}

void read_shard_index(std::string_view text) {
  decode_shard_index(with_checksum(text), "shard.json", {}, 0);
}

constexpr const char* kFormat1Manifest = R"({"format_version": 1, "step": 3,
  "shards": [{"bytes": 9, "file": "shard", "xxh3": "00"}],
  "run": {"data": {"data.seq_len": 8, "data.shuffle": true, "run.seed": 0, "train.batch": 4,
                   "data.train": "78 tokens with the hash 8f"},
    "model": {"model_type": "llama", "rms_norm_eps": "1e-06",
      "rope_scaling": "kind 3, factor 4, from 8 positions, turns 1 to 32 untruncated, magnitude 1.1",
      "the initial weights": "random, from seed 0 with deviation 0.02"},
    "numerics": {"parallel.tensor": 1, "the build": "", "the device": "", "train.exact": false,
                 "train.micro_batch": 2, "train.precision": "fp32"}}})";

std::string shard_index() {
  const ShardSlice slice{
      .set = "weights", .tensor = "w", .box = {{0, 2}, {1, 3}}, .file_offset = 8};
  return without_checksum(encode_shard_index({.file = Manifest().shard_file(0),
                                              .bytes = 24,
                                              .chunk_bytes = 16,
                                              .chunk_hashes = {"0", "1"},
                                              .slices = {slice}},
                                             {}));
}

void read_safetensors(std::string_view bytes) {
  parse_safetensors_header(bytes, 4096, "model.safetensors");
}

void read_corpus(std::string_view bytes, const Path& name) {
  static const Tokenizer kBytes = Tokenizer::parse(byte_tokenizer_json(), "bytes");
  const BytesAsFile file(bytes);
  const RecordFile source{name, {}, read_options({}, true, "utf-8")};
  const auto reader =
      read_records(file, corpus_format(name), source.options,
                   [](std::string_view text) { return Tokenizer(kBytes).find_cut(text); });
  const TokenizerSetup encoding{.end_id = 256,
                                .chat = {"{% for m in messages %}{{ m }}{% endfor %}"}};
  RecordEncoder texts(kBytes, encoding, {.skips_broken = true, .vocabulary = 257});
  RecordEncoder answers(kBytes, encoding,
                        {.has_answers = true, .skips_broken = true, .vocabulary = 257});
  RecordEncoder pairs(
      kBytes, encoding,
      {.has_answers = true, .has_pairs = true, .skips_broken = true, .vocabulary = 257});
  RecordStats tally;
  RecordStats of_answers;
  RecordStats of_pairs;
  std::vector<int32_t> ids;
  // A few compressed bytes can expand to gigabytes.
  for (int count = 0; count < 1000 && ids.size() < 1'000'000; ++count) {
    std::optional<Record> record = reader->next();
    if (!record || record->bytes() > 1'000'000) break;
    Record copy = *record;
    Record as_pair = *record;
    texts.encode(*record, source, ids, tally);
    answers.encode(copy, source, ids, of_answers);
    pairs.encode(as_pair, source, ids, of_pairs);
  }
  if (tally.broken > 0 && of_answers.broken > 0 && of_pairs.broken > 0)
    reject_broken(tally.first_broken);
}

void read_template(std::string_view bytes) {
  const std::vector<Message> messages = {{.role = "user", .content = "q"},
                                         {.role = "assistant",
                                          .content = "<think>t</think>a",
                                          .calls = {{.name = "f"}},
                                          .is_trained = true}};
  trained_texts({messages}, ChatTemplate({std::string(bytes)}), {"$", {"$"}});
}

void read_tokenizer(std::string_view bytes) {
  std::vector<int32_t> ids;
  Tokenizer::parse(bytes, "tokenizer.json").encode("ab<s> a1 e\xCC\x81 <s>", ids);
}

void read_config(std::string_view bytes) {
  const Json json = parse_json(bytes, "config.json");
  if (!json.is_object()) return;
  const ModelConfig config = read_model_config(
      merge_model_json(unwrap_config(json).text, Json::object(), "config.json"), "config.json");
  loss_graph({config});
  rope_table(config.attention().rope, config.attention().rotated(), 2);
}

void read_request(std::string_view bytes) {
  static const ModelDescription kModel = [] {
    HubPins pins;
    ModelDescription model = describe_model(
        parse_run_file("data.train = 'a'\nmodel.config = {hidden_size = 8, intermediate_size = 8, "
                       "num_hidden_layers = 1, num_attention_heads = 2}",
                       "run.toml", {}),
        true, pins);
    set_chat_template(model.files,
                      {.source = "{% for m in messages %}{{ m.content }}{% endfor %}"});
    return model;
  }();
  Prompter prompter(kModel);
  read_api_request(bytes, bytes.find("messages") != std::string_view::npos, prompter, 100);
}

void read_sweep(std::string_view bytes) {
  const size_t line_end = bytes.find('\n');
  sweep::trials_of(
      {{std::string(bytes.substr(0, line_end))}, {std::string(bytes.substr(line_end + 1))}});
}

}  // namespace

std::vector<FuzzTarget> fuzz_targets() {
  using namespace std::string_literals;
  return {
      {"run_file", read_run_file,
       "checkpoint.every=1h5m\n[model.config]\nrope_scaling = {factor = 2.0}\n[data]\ntrain = "
       "['a']\n"
       "[optimizer]\nbetas = [0.9, 0.95]\n[train]\nmicro_batch = 'auto'\n"
       "[[phase]]\nstart = '8%'\ndata.seq_len = 4\n"},
      {"completion_request", read_request,
       R"({"prompt":[[1,2],"é"],"n":2,"echo":true,"logprobs":1,"stop":["a"],"seed":-1,"logit_bias":{"3":1.5},"max_tokens":0})"},
      {"chat_request", read_request,
       R"({"messages":[{"role":"user","content":[{"type":"text","text":"q"}]}],"top_p":0.5,"stream":true,)"
       R"("stream_options":{"include_usage":true},"chat_template_kwargs":{"a":[1]}})"},
      {"cluster_file", [](std::string_view bytes) { parse_cluster_file(bytes, "cluster.toml"); },
       "preset = 'h100'\nnodes = 4\npeak_tflops = 500.5\nmemory_gb = 40\n"},
      {"store_url", read_store_url, "etcds://a.example,10.0.0.2:99,[::1]:7/team/run"},
      {"sweep", read_sweep,
       R"(a=[1,{b='2,'}],"x\",y")"
       "\nb=log:1e-3:5"},
      {"npy", read_npy, "\x93NUMPY\1\0\x20\0{'descr': '<u2', 'shape': (2,)}\nabcd"s},
      {"manifest", read_manifest_text, without_checksum(encode_manifest({.shards = 1}))},
      {"shard_index", read_shard_index, shard_index()},
      {"aws_config", read_aws_config, "[x]\r\n#c\n[profile a]\ns3 =\n  endpoint_url = b\n"},
      {"manifest_format_1", read_manifest_text, kFormat1Manifest},
      {"safetensors", read_safetensors,
       R"({"__metadata__": {}, "w": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]}})"},
      {"shards", read_shards,
       "MMIDIDX\0\0\1\0\0\0\0\0\0\0\x08\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0\0\0\0\0"s},
      {"text", [](std::string_view bytes) { read_corpus(bytes, "a.txt"); },
       "\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\xfb\xff\x2f\x91\x81"
       "\x97\x81\x8b\x01\x00\xa3\x74\x05\xbc\x08\x00\x00\x00"s},
      {"json", [](std::string_view bytes) { read_corpus(bytes, "a.json"); },
       "[{\"text\": \"a\\u00e9\", \"n\": [1, {}], \"prompt\": \"p\", \"completion\": \"c\"},\r\n\n"
       "{\"text\": \"é\", \"input_ids\": [1, 2], \"labels\": [-100, 2]}]"},
      {"conversation", [](std::string_view bytes) { read_corpus(bytes, "a.jsonl"); },
       R"({"tools":"[{}]","messages":[{"role":"user","content":[{"text":"q"}]},{"from":"gpt","weight":1,)"
       R"("tool_calls":[{"name":"f","arguments":"{\"a\":NaN}"}]}]})"},
      {"pairs", [](std::string_view bytes) { read_corpus(bytes, "a.jsonl"); },
       R"({"chosen":"é a","rejected":"é è"})"
       "\n"
       R"({"prompt":"q","chosen":[{"role":"user","content":"q"},{"role":"assistant","content":"a"}],)"
       R"("rejected":{"from":"gpt","value":"b"}})"},
      {"template", read_template,
       "{% set ns = namespace(a=[1.5, {'k': none}]) %}{% macro f(x, y=2) %}{{ x | tojson(indent=y) "
       "}}{% endmacro %}"
       "{%- for m in messages[::1] if m.role is string %}{{ '%s' % m.role[:2] | upper ~ loop.index "
       "* 2 }}"
       "{% generation %}{{ m.content.split('x') | join('x') }}{{ f(m.tool_calls or ns.a) }}{% "
       "endgeneration %}"
       "{# c #}{% endfor %}"},
      {"table",
       [](std::string_view bytes) {
         read_corpus(bytes, bytes.ends_with('\t') ? "a.tsv" : "a.csv");
       },
       "\"text\";prompt;completion\r\n\"é;\"\"\n\";\"é\";\"é\"\n\n\"é\";\"\";\"é\""},
      {"byte_fallback", read_tokenizer,
       R"({"added_tokens": [{"id": 3, "content": "<s>", "lstrip": true, "rstrip": true, "single_word": true}],
           "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
             {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
           "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
           "model": {"vocab": {"a": 0, "▁": 1, "▁a": 2, "<0x62>": 4}, "merges": ["▁ a"], "byte_fallback": true}})"},
      {"tokenizer", read_tokenizer,
       R"({"added_tokens": [{"id": 3, "content": "<s>", "normalized": true}], "normalizer": {"type": "NFC"},
           "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits"},
             {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "\\s+|\\p{L}+"}}, {"type": "ByteLevel"}]},
           "post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "s"}}], "special_tokens": {"s": {"ids": [3]}}},
           "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b", ["a", "b"]], "unk_token": "a"}})"},
      {"config", read_config,
       R"({"model_type": "qwen3", "vocab_size": 9, "hidden_size": 8, "intermediate_size": 7, "num_hidden_layers": 2,
           "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 4, "eos_token_id": [1, 2], "pad_token_id": -1,
           "rope_parameters": {"rope_type": "yarn", "factor": 4, "mscale": 1, "mscale_all_dim": 2}})"}};
}

}  // namespace grappe::test
