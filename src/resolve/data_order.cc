#include "resolve/data_order.h"

#include <algorithm>

#include "base/hash.h"
#include "checkpoint/branch.h"
#include "data/seen_tokens.h"
#include "io/console.h"

namespace grappe {
namespace {

std::vector<RangeSet> seen_places(const DataOrder::Source& source, size_t parts,
                                  const RunDirectory& directory) {
  if (source.seen.empty()) return std::vector<RangeSet>(parts);
  const MappedFile file(seen_tokens_file(directory, source.seen));
  if (to_hex(hash_of(file.text())) != source.seen)
    reject("{} is damaged. Restore it from a backup",
           seen_tokens_file(directory, source.seen).string());
  return decode_places(file.text(), parts);
}

DataOrder first_order(const Dataset& data) {
  DataOrder order;
  for (const Dataset::Source& source : data.sources)
    order.sources.push_back({source.description, source.weight, std::ssize(order.sources)});
  return order;
}

// Whether the two data records agree in all but these keys.
bool agree_without(Json before, Json now, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    before.erase(key);
    now.erase(key);
  }
  return differences(before, now).empty();
}

class Branching {
 public:
  Branching(const StoredRun& stored, const RunConfig& config, const Dataset& data)
      : stored_(stored), config_(config), data_(data), directory_(config.run.dir) {
    const Json& record = stored.part("data");
    const int64_t batch = record.at("train.batch");
    if (stored.part("order").is_object()) {
      parent_ = stored.part("order");
    } else if (record.at("data.train") == data.describe()) {
      parent_ = first_order(data);
    } else {
      parent_.sources = {{.tokens = record.at("data.train")}};
    }
    order_ = {.step = stored.step(),
              .place = parent_.place_after(stored.step(), batch),
              .tokens = parent_.tokens_after(stored.step(),
                                             batch * record.at("data.seq_len").get<int64_t>())};
  }

  DataOrder with_same_samples() {
    order_.sources = parent_.sources;
    return order_;
  }

  DataOrder with_other_samples(bool is_cut_alike, const std::function<ParentData()>& load_parent) {
    // The new mixture's round begins here, so each source's count is taken along.
    std::vector<double> weights;
    int64_t unused_shuffle = 0;
    for (const DataOrder::Source& source : parent_.sources) {
      weights.push_back(source.weight);
      unused_shuffle = std::max(unused_shuffle, source.shuffle + 1);
    }
    const Turns turns(weights);
    for (size_t i = 0; i < weights.size(); ++i)
      parent_.sources[i].drawn += turns.before(order_.place, i);
    order_.place = 0;

    std::vector<bool> is_kept(weights.size());
    std::vector<size_t> others;
    for (const Dataset::Source& source : data_.sources) {
      const auto same =
          std::ranges::find(parent_.sources, source.description, &DataOrder::Source::tokens);
      if (is_cut_alike && same != parent_.sources.end()) {
        is_kept[same - parent_.sources.begin()] = true;
        order_.sources.push_back(*same);
      } else {
        others.push_back(order_.sources.size());
        order_.sources.push_back({.tokens = source.description, .shuffle = unused_shuffle++});
      }
      order_.sources.back().weight = source.weight;
    }
    if (!others.empty() && std::ranges::count(is_kept, false) > 0) {
      const SeenTokens seen = seen_by_parent(is_kept, load_parent);
      for (const size_t index : others)
        leave_out(seen, data_.sources[index], order_.sources[index]);
    }
    return order_;
  }

 private:
  SeenTokens seen_by_parent(const std::vector<bool>& is_kept,
                            const std::function<ParentData()>& load_parent) const {
    const Json& record = stored_.part("data");
    ParentData parent;
    try {
      parent = load_parent();
      if (record.at("data.train") != Json(parent.data.describe()) ||
          parent.data.sources.size() != is_kept.size())
        reject("its files, or the way they are read, have changed");
    } catch (const InputError& error) {
      note("warning: data begins a new epoch, since the parent's samples cannot be made again: {}",
           error.what());
      return {};
    }
    const std::vector<SourceStart> starts =
        starts_of(parent_, parent.data, parent.section, directory_);
    const std::optional<uint64_t> seed = record.at("data.shuffle") == true
                                             ? std::optional(record.at("run.seed").get<uint64_t>())
                                             : std::nullopt;
    const Sampler sampler(parent.data, seed, starts);
    SeenTokens seen;
    for (size_t i = 0; i < is_kept.size(); ++i) {
      if (is_kept[i]) continue;
      const Dataset::Source& source = parent.data.sources[i];
      const DataOrder::Source& own = parent_.sources[i];
      seen.add(
          source, [&](int64_t drawn) { return sampler.draw(i, drawn); }, starts[i], own.drawn,
          (own.credited + own.drawn) / source.samples->size(),
          seen_places(own, source.parts.size(), directory_));
    }
    return seen;
  }

  void leave_out(const SeenTokens& seen, const Dataset::Source& source,
                 DataOrder::Source& own) const {
    const int64_t size = source.samples->size();
    own.credited = seen.epochs_of(source) * size;
    const std::vector<RangeSet> places = seen.places_in(source);
    const std::string bytes = encode_places(places);
    if (bytes.empty()) return;
    own.seen = to_hex(hash_of(bytes));
    own.credited += size - samples_without(source, places, config_.data)->size();
    make_folders(seen_tokens_file(directory_, own.seen).parent_path());
    write_file_atomically(seen_tokens_file(directory_, own.seen), bytes);
  }

  const StoredRun& stored_;
  const RunConfig& config_;
  const Dataset& data_;
  RunDirectory directory_;
  DataOrder parent_;
  DataOrder order_;
};

}  // namespace

int64_t DataOrder::samples_after(int64_t later_step, int64_t batch) const {
  int64_t samples = place_after(later_step, batch);
  for (const Source& source : sources) samples += source.credited + source.drawn;
  return samples;
}

DataOrder stored_order(const StoredRun& stored, const Dataset& data) {
  return stored.part("order").is_object() ? stored.part("order").get<DataOrder>()
                                          : first_order(data);
}

DataOrder branch_order(const StoredRun& stored, const RunConfig& config, const Dataset& data,
                       const Json& data_record, const std::function<ParentData()>& load_parent) {
  Branching branching(stored, config, data);
  const Json& before = stored.part("data");
  if (agree_without(before, data_record, {"train.batch", "data.isolate"}))
    return branching.with_same_samples();
  return branching.with_other_samples(
      agree_without(before, data_record, {"train.batch", "data.isolate", "data.train"}),
      load_parent);
}

std::vector<SourceStart> starts_of(const DataOrder& order, const Dataset& data,
                                   const DataSection& section, const RunDirectory& directory) {
  std::vector<SourceStart> starts;
  for (const Dataset::Source& source : data.sources) {
    const DataOrder::Source& own = order.sources.at(starts.size());
    starts.push_back({own.shuffle, own.drawn});
    if (!own.seen.empty())
      starts.back().rest =
          samples_without(source, seen_places(own, source.parts.size(), directory), section);
  }
  return starts;
}

}  // namespace grappe
