// The file is a cache: 64-bit words, which are the model's key, a hash and a margin for each pair,
// and a checksum. If it is lost or damaged, the margins are computed again.
#include "infer/reference_margins.h"

#include <bit>
#include <cmath>

#include "base/hash.h"
#include "base/stopwatch.h"
#include "infer/evaluation.h"
#include "io/console.h"

namespace grappe {
namespace {

constexpr double kSaveEverySeconds = 20;
constexpr int64_t kHeldOutAtOnce = 256;

uint64_t checksum_of(std::span<const int64_t> words) {
  Hasher hasher;
  hasher.add(std::as_bytes(words));
  return hasher.digest();
}

// Returns the entries, or nothing if the file is of no use.
std::vector<int64_t> read_entries(const Location& location, uint64_t model_key) {
  try {
    const auto file = location.open();
    std::vector<int64_t> words(file->size() / sizeof(int64_t));
    file->read_at(0, std::as_writable_bytes(std::span(words)));
    if (words.size() < 2 || std::bit_cast<uint64_t>(words.front()) != model_key ||
        std::bit_cast<uint64_t>(words.back()) !=
            checksum_of(std::span(words).first(words.size() - 1)))
      return {};
    return {words.begin() + 1, words.end() - 1};
  } catch (const std::exception&) {
    return {};
  }
}

uint64_t key_of(const ModelSpec& model, DType type) {
  const Json spec = RunSpec{.model = model};
  return hash_of(to_text(spec["model"]) + precision_name(type));
}

}  // namespace

ReferenceMargins::ReferenceMargins(Worker& worker, const ModelSpec& reference, Location file)
    : worker_(worker), model_key_(key_of(reference, worker.layout().type)), file_(std::move(file)) {
  std::vector<int64_t> words;
  worker.heartbeat().waiting([&] {
    if (worker.rank() == 0) words = read_entries(file_, model_key_);
    words = worker.broadcast(words);
  });
  for (size_t i = 0; i + 1 < words.size(); i += 2)
    margins_[words[i]] = static_cast<float>(std::bit_cast<double>(words[i + 1]));
}

float ReferenceMargins::of(const PreferencePair& pair) const {
  const auto found = margins_.find(pair.hash());
  return found == margins_.end() ? NAN : found->second;
}

void ReferenceMargins::request(std::vector<PreferencePair> pairs, int64_t seq_len) {
  std::erase_if(pairs, [&](const PreferencePair& pair) {
    const uint64_t hash = pair.hash();
    return margins_.contains(hash) || !requested_.insert(hash).second;
  });
  if (!pairs.empty()) requests_.emplace_back(pairs, seq_len);
}

void ReferenceMargins::request_held_out(const Dataset& data, int64_t samples) {
  for (const auto& [name, set] : evaluation_sets(data)) {
    const Sampler sampler(set, std::nullopt);
    const Range all{0, std::min(samples, set.samples())};
    for (int64_t first = 0; first < all.end; first += kHeldOutAtOnce)
      request(pairs_at(sampler, all.intersect({first, first + kHeldOutAtOnce})),
              set.sequence_length());
  }
}

// Each data-parallel rank takes as many parts as the evaluation program has micro-batches. Returns
// the margins of all the round's pairs, in order.
std::vector<float> ReferenceMargins::margins_of(std::span<const Part> round) {
  const Layout& layout = worker_.layout();
  const Coordinates at = worker_.coordinates();
  const int64_t per_rank = evaluation_sequences(layout) / layout.micro_batch;
  const Range own = Range{0, per_rank}.shifted(layout.data_rank(at) * per_rank);
  Batch batch;
  for (int64_t i = own.begin; i < own.end; ++i) {
    const Part part = i < std::ssize(round) ? round[i] : Part{round[0].pairs, {}};
    Batch piece;
    part.pairs->fill(
        part.sequences, layout.micro_batch, [](const PreferencePair&) { return 0.0F; }, piece);
    batch.append(piece);
  }
  worker_.set_batch(batch);
  worker_.executor(ProgramKind::evaluate).run_to_commit();

  std::vector<float> by_token(batch.tokens.size());
  if (at.tensor == 0 && layout.context_rank(at) == 0 && at.pipeline == layout.mesh.pipeline - 1) {
    worker_.heartbeat().waiting([&] {
      worker_.device().download(worker_.memory(kMargins),
                                std::as_writable_bytes(std::span(by_token)));
    });
  }
  const int64_t part_tokens = std::ssize(by_token) / per_rank;
  const int64_t seq_len = part_tokens / layout.micro_batch;
  std::vector<float> margins;
  for (int64_t i = 0; i < std::ssize(round); ++i) {
    const auto& [pairs, sequences] = round[i];
    const int64_t origin = (i - own.begin) * part_tokens - sequences.begin * seq_len;
    for (const PackedPairs::Place& place : pairs->places_in(sequences))
      margins.push_back(own.contains(i) ? by_token[origin + place.first_token] : 0);
  }
  worker_.heartbeat().waiting([&] { worker_.everyone().sum(margins); });
  return margins;
}

bool ReferenceMargins::compute(const std::function<bool()>& stop_requested, bool saves) {
  const Layout& layout = worker_.layout();
  std::vector<Part> parts;
  for (const PackedPairs& pairs : requests_) {
    for (int64_t first = 0; first < pairs.sequences(); first += layout.micro_batch)
      parts.push_back({&pairs, {first, first + layout.micro_batch}});
  }
  const size_t round_size = evaluation_sequences(layout) / layout.micro_batch * layout.data();
  std::optional<StatusLine> status;
  if (worker_.rank() == 0) status.emplace();
  const size_t known_before = margins_.size();
  // A request's margins are kept only once it is whole, so a later start packs the rest alike.
  std::unordered_map<uint64_t, float> unfinished;
  Stopwatch since_save;
  std::span<const Part> rest = parts;
  while (!rest.empty() && !worker_.anyone(stop_requested())) {
    if (status && status->due()) {
      status->show(fmt::format("scoring with the reference model: {} of {} pairs",
                               margins_.size() - known_before, requested_.size()));
    }
    const std::span round = rest.first(std::min(round_size, rest.size()));
    rest = rest.subspan(round.size());
    const std::vector<float> margins = margins_of(round);
    auto margin = margins.begin();
    for (const auto& [pairs, sequences] : round) {
      for (const PackedPairs::Place& place : pairs->places_in(sequences))
        unfinished[place.pair.hash()] = *margin++;
      if (sequences.end >= pairs->sequences()) margins_.merge(unfinished);
    }
    if (!saves || since_save.seconds() < kSaveEverySeconds) continue;
    save();
    since_save = {};
  }
  if (saves && !rest.empty()) save();
  requests_.clear();
  requested_.clear();
  return rest.empty();
}

bool ReferenceMargins::covers(const std::string& name) const {
  return margins_.contains(hash_of(name));
}

void ReferenceMargins::save_as_covering(const std::string& name) {
  margins_[hash_of(name)] = 0;
  save();
}

void ReferenceMargins::save() const {
  if (worker_.rank() != 0) return;
  std::vector words = {std::bit_cast<int64_t>(model_key_)};
  for (const auto& [hash, margin] : margins_) {
    // A device that fails must not leave a margin that stops every later start.
    if (!std::isfinite(margin)) return;
    words.insert(words.end(),
                 {std::bit_cast<int64_t>(hash), std::bit_cast<int64_t>(double{margin})});
  }
  words.push_back(std::bit_cast<int64_t>(checksum_of(words)));
  try {
    worker_.heartbeat().waiting([&] {
      file_.write([&](const Append& append) { append(std::as_bytes(std::span(words))); });
    });
  } catch (const std::exception& error) {
    if (!is_storage_error(error)) throw;
    note("warning: the reference margins are not saved, so a restart computes them again: {}",
         error.what());
  }
}

}  // namespace grappe
