// Provides the fixture that the tests of data loading share.
#pragma once

#include <cstdlib>

#include "config/run_file.h"
#include "data/sampler.h"
#include "data/tokenizer/byte_level.h"
#include "support/expect.h"

namespace grappe::test {

using Ids = std::vector<int32_t>;

// A folder of data files, read with the byte tokenizer through a cache of its own.
class DataFiles : public testing::Test {
 protected:
  static constexpr int32_t kEnd = 256;
  static constexpr int32_t kBegin = 299;

  DataFiles() { ::setenv("GRAPPE_CACHE", at("cache").c_str(), 1); }

  Path at(const std::string& name) const { return folder_.path() / name; }
  // Writes a file and returns its name.
  std::string write(const std::string& name, std::string_view contents) const {
    make_folders(at(name).parent_path());
    File(at(name), File::Mode::replace).write(contents);
    return name;
  }

  // Loads `train` as data.train. `settings` holds more keys of [data], in TOML.
  SplitDataset split(const std::string& train, const std::string& settings = "") const {
    const RunConfig config = parse_run_file("model.from = 'm'\n[data]\n" + settings, at("run.toml"),
                                            std::vector{"data.train=" + train});
    const ModelTokenInfo space{300, [&] { return encoding; }, {kEnd, kBegin}};
    const std::vector<Corpus> corpora = find_corpora({config.folder}, config.data).train;
    return cut_into_samples(tokenize(corpora, config.data, space, cache, "data.train"), config.data,
                            config.data.held_out, "data.train");
  }
  Dataset load(const std::string& train, const std::string& settings = "") const {
    return split(train, settings).rest;
  }
  Ids ids_of(const std::string& train, const std::string& settings = "") const {
    const std::shared_ptr<const TokenStream> stream =
        load(train, settings).tokenized().at(0).stream;
    Ids ids(stream->size());
    stream->read(0, ids);
    return ids;
  }
  // Prints fine-tuning records, one per line. Trained tokens are in [], and the end token is $.
  std::string records_of(const std::string& train, const std::string& settings = "") const {
    std::string text;
    bool is_open = false;
    for (const int32_t id : ids_of(train, settings)) {
      if (std::exchange(is_open, is_trained(id)) != is_trained(id)) text += is_open ? '[' : ']';
      if ((id & kFirstMark) != 0 && !text.empty()) text += '\n';
      text += (id & kMaxTokenId) == kEnd ? '$' : static_cast<char>(id & kMaxTokenId);
    }
    return text + (is_open ? "]" : "");
  }
  std::string notes_of(const std::string& train, const std::string& settings = "") const {
    testing::internal::CaptureStderr();
    EXPECT_NO_THROW(load(train, settings));
    return testing::internal::GetCapturedStderr();
  }
  static Ids documents(const std::vector<std::string>& texts) {
    Ids ids;
    for (const std::string& text : texts) {
      for (const char byte : text) ids.push_back(static_cast<unsigned char>(byte));
      ids.push_back(kEnd);
    }
    return ids;
  }

  TokenizerSetup encoding{byte_tokenizer_json(), "bytes", kEnd, {kEnd}};
  CacheOptions cache;

 private:
  TemporaryFolder folder_;
};

}  // namespace grappe::test
