// A branch continues the sources that it keeps, and skips the tokens that its parent has seen.
#include "resolve/data_order.h"

#include <algorithm>

#include "base/hash.h"
#include "checkpoint/branch.h"
#include "data/seen_tokens.h"
#include "io/console.h"

namespace grappe {
namespace {

std::vector<RangeSet> seen_positions(const DataOrder::Source& source, size_t parts,
                                     const SeenFiles& files) {
  if (source.seen.empty()) return std::vector<RangeSet>(parts);
  return decode_positions(files.read(source.seen), parts);
}

DataOrder first_order(const Dataset& data) {
  DataOrder order;
  for (const Dataset::Source& source : data.sources)
    order.sources.push_back(
        {.tokens = source.id, .weight = source.weight, .shuffle = std::ssize(order.sources)});
  return order;
}

// Whether the two give the same samples of the same tokens, however those are batched.
bool are_cut_alike(DataSpec before, const DataSpec& now) {
  before.tokens = now.tokens;
  before.batch = now.batch;
  before.isolate = now.isolate;
  return before == now;
}

class Branching {
 public:
  Branching(const StoredRun& stored, const RunConfig& config, const Dataset& data, SeenFiles& files)
      : stored_(stored), config_(config), data_(data), files_(files) {
    const DataSpec& before = stored.spec->data;
    parent_ = stored.spec->order;
    if (parent_.sources.empty() && before.tokens == data.id()) parent_ = first_order(data);
    if (parent_.sources.empty()) parent_.sources = {{.tokens = before.tokens}};
    const int64_t tokens_per_sample = data.has_pairs ? data.tokens_per_sample : before.seq_len;
    order_ = {.step = stored.step,
              .position = parent_.position_after(stored.step, before.batch),
              .tokens = parent_.tokens_after(stored.step, before.batch * tokens_per_sample)};
  }

  DataOrder with_same_samples() {
    order_.sources = parent_.sources;
    return order_;
  }

  DataOrder with_other_samples(bool is_cut_alike, const std::function<ParentData()>& load_parent) {
    // The new mixture starts at position 0, so each source carries over its count of drawn samples.
    std::vector<double> weights;
    int64_t unused_shuffle = 0;
    for (const DataOrder::Source& source : parent_.sources) {
      weights.push_back(source.weight);
      unused_shuffle = std::max(unused_shuffle, source.shuffle + 1);
    }
    const MixtureSchedule turns(weights);
    for (size_t i = 0; i < weights.size(); ++i)
      parent_.sources[i].drawn += turns.before(order_.position, i);
    order_.position = 0;

    std::vector<bool> is_kept(weights.size());
    std::vector<size_t> new_sources;
    for (const Dataset::Source& source : data_.sources) {
      const auto same = std::ranges::find(parent_.sources, source.id, &DataOrder::Source::tokens);
      if (is_cut_alike && same != parent_.sources.end()) {
        is_kept[same - parent_.sources.begin()] = true;
        order_.sources.push_back(*same);
      } else {
        new_sources.push_back(order_.sources.size());
        order_.sources.push_back({.tokens = source.id, .shuffle = unused_shuffle});
        ++unused_shuffle;
      }
      order_.sources.back().weight = source.weight;
    }
    if (!new_sources.empty() && std::ranges::count(is_kept, false) > 0) {
      const SeenTokenRanges seen = seen_by_parent(is_kept, load_parent);
      for (const size_t index : new_sources)
        skip_seen(seen, data_.sources[index], order_.sources[index]);
    }
    return order_;
  }

 private:
  SeenTokenRanges seen_by_parent(const std::vector<bool>& is_kept,
                                 const std::function<ParentData()>& load_parent) const {
    const DataSpec& before = stored_.spec->data;
    ParentData parent;
    try {
      parent = load_parent();
      if (before.tokens != parent.data.id() || parent.data.sources.size() != is_kept.size())
        reject("its files, or the way they are read, have changed");
    } catch (const InputError& error) {
      note("warning: data begins a new epoch, since the parent's samples cannot be made again: {}",
           error.what());
      return {};
    }
    const std::vector<SourceStart> starts = starts_of(parent_, parent.data, parent.section, files_);
    const std::optional<uint64_t> seed =
        before.shuffle ? std::optional<uint64_t>(before.seed) : std::nullopt;
    const Sampler sampler(parent.data, seed, starts);
    SeenTokenRanges seen;
    for (size_t i = 0; i < is_kept.size(); ++i) {
      if (is_kept[i]) continue;
      const Dataset::Source& source = parent.data.sources[i];
      const DataOrder::Source& entry = parent_.sources[i];
      seen.add(
          source, [&](int64_t drawn) { return sampler.draw(i, drawn); }, starts[i], entry.drawn,
          (entry.credited + entry.drawn) / source.samples->size(),
          seen_positions(entry, source.parts.size(), files_));
    }
    return seen;
  }

  void skip_seen(const SeenTokenRanges& seen, const Dataset::Source& source,
                 DataOrder::Source& entry) const {
    const int64_t size = source.samples->size();
    entry.credited = seen.epochs_of(source) * size;
    const std::vector<RangeSet> positions = seen.positions_in(source);
    const std::string bytes = encode_positions(positions);
    if (bytes.empty()) return;
    entry.seen = files_.add(bytes);
    entry.credited += size - samples_without(source, positions, config_.data)->size();
  }

  const StoredRun& stored_;
  const RunConfig& config_;
  const Dataset& data_;
  SeenFiles& files_;
  DataOrder parent_;
  DataOrder order_;
};

}  // namespace

std::string SeenFiles::read(const std::string& hash) const {
  if (const auto found = added_.find(hash); found != added_.end()) return found->second;
  const Location file = seen_tokens_file(directory_, hash);
  std::string bytes = file.read(INT64_MAX);
  if (to_hex(hash_of(bytes)) != hash)
    reject("{} is damaged. Restore it from a backup", file.string());
  return bytes;
}

std::string SeenFiles::add(const std::string& bytes) {
  return added_.emplace(to_hex(hash_of(bytes)), bytes).first->first;
}

void SeenFiles::write_to(const RunDirectory& target) const {
  for (const auto& [hash, bytes] : added_) {
    const Location file = seen_tokens_file(target, hash);
    file.at(file.path().parent_path()).make_folders();
    file.write(bytes);
  }
}

DataOrder stored_order(const StoredRun& stored, const Dataset& data) {
  const bool has_order = stored.exists() && !stored.spec->order.sources.empty();
  return has_order ? stored.spec->order : first_order(data);
}

DataOrder branch_order(const StoredRun& stored, const RunConfig& config, const Dataset& data,
                       const DataSpec& spec, SeenFiles& files,
                       const std::function<ParentData()>& load_parent) {
  Branching branching(stored, config, data, files);
  const DataSpec& before = stored.spec->data;
  const bool is_cut_alike = are_cut_alike(before, spec);
  if (is_cut_alike && before.tokens == spec.tokens) return branching.with_same_samples();
  return branching.with_other_samples(is_cut_alike, load_parent);
}

std::vector<SourceStart> starts_of(const DataOrder& order, const Dataset& data,
                                   const DataSection& section, const SeenFiles& files) {
  std::vector<SourceStart> starts;
  for (const Dataset::Source& source : data.sources) {
    const DataOrder::Source& entry = order.sources.at(starts.size());
    starts.push_back({entry.shuffle, entry.drawn});
    if (!entry.seen.empty())
      starts.back().rest =
          samples_without(source, seen_positions(entry, source.parts.size(), files), section);
  }
  return starts;
}

}  // namespace grappe
