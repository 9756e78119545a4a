// Any position of the order is computed directly, so a sampler has no state to checkpoint.
#include "data/sampler.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/parallel.h"
#include "base/token.h"

namespace grappe {

std::span<const std::byte> Batch::column(std::string_view name) const {
  if (name == kTokensColumn) return std::as_bytes(std::span(tokens));
  if (name == kTargetsColumn) return std::as_bytes(std::span(targets));
  if (name == kPositionsColumn) return std::as_bytes(std::span(positions));
  if (name == kSlotsColumn) return std::as_bytes(std::span(slots));
  if (name == kSidesColumn) return std::as_bytes(std::span(sides));
  if (name == kReferenceColumn) return std::as_bytes(std::span(reference_margins));
  fail("a batch has no column {}", name);
}

int64_t Batch::target_count() const {
  return std::ssize(targets) - std::ranges::count(targets, kNoTarget);
}

int64_t Batch::pair_count() const {
  int64_t count = 0;
  for (size_t i = 0; i < sides.size(); ++i)
    count += sides[i] == kChosenSide && positions[i] == 0 ? 1 : 0;
  return count;
}

std::vector<float> Batch::balance_shares(int64_t seq_len, bool masks_documents) const {
  std::vector<float> shares(targets.size());
  for (int64_t first = 0; first < std::ssize(shares); first += seq_len) {
    int64_t units = 0;
    int64_t needed = 0;
    bool is_needed = false;
    for (int64_t i = first + seq_len - 1; i >= first; --i) {
      const bool begins_document = masks_documents && positions[i] == 0;
      const bool is_unit =
          sides.empty() ? targets[i] != kNoTarget : begins_document && sides[i] == kChosenSide;
      units += is_unit ? 1 : 0;
      is_needed = is_needed || targets[i] != kNoTarget;
      needed += is_needed ? 1 : 0;
      shares[i] = is_needed ? 1 : 0;
      is_needed = is_needed && !begins_document;
    }
    const float share = static_cast<float>(std::max<int64_t>(units, 1)) /
                        static_cast<float>(std::max<int64_t>(needed, 1));
    for (float& each : std::span(shares).subspan(first, seq_len)) each *= share;
  }
  return shares;
}

void Batch::append(const Batch& more) {
  for (const auto part : {&Batch::tokens, &Batch::targets, &Batch::positions, &Batch::sides})
    (this->*part).insert((this->*part).end(), (more.*part).begin(), (more.*part).end());
  reference_margins.insert(reference_margins.end(), more.reference_margins.begin(),
                           more.reference_margins.end());
}

MixtureSchedule::MixtureSchedule(std::span<const double> weights) {
  const double round_length = weights.size() == 1 ? 1 : 100'000;
  const double heaviest = std::ranges::max(weights);
  double total = 0;
  for (const double weight : weights) total += weight / heaviest;
  for (size_t source = 0; source < weights.size(); ++source) {
    const double fraction = weights[source] / heaviest / total;
    counts_.push_back(std::max<int64_t>(1, std::llround(round_length * fraction)));
    for (int64_t turn = 0; turn < counts_.back(); ++turn) round_.push_back({source, turn});
  }
  // Turn k of n falls at (k + 1/2) / n of the round.
  std::ranges::stable_sort(round_, [&](const Turn& a, const Turn& b) {
    return (2 * a.earlier + 1) * counts_[b.source] < (2 * b.earlier + 1) * counts_[a.source];
  });
}

MixtureSchedule::Turn MixtureSchedule::at(int64_t position) const {
  const auto [source, earlier] = round_[position % std::ssize(round_)];
  return {source, position / std::ssize(round_) * counts_[source] + earlier};
}

int64_t MixtureSchedule::before(int64_t position, size_t source) const {
  return position / std::ssize(round_) * counts_[source] +
         std::ranges::count(std::span(round_).first(position % std::ssize(round_)), source,
                            &Turn::source);
}

Sampler::Sampler(const Dataset& dataset, std::optional<uint64_t> seed,
                 std::vector<SourceStart> starts)
    : dataset_(dataset), starts_(std::move(starts)), schedule_(dataset.weights()) {
  while (starts_.size() < dataset.sources.size()) starts_.push_back({std::ssize(starts_)});
  if (!seed) return;
  for (const SourceStart& start : starts_)
    shuffles_.emplace_back(
        *seed, start.shuffle == 0 ? "shuffle" : fmt::format("shuffle {}", start.shuffle));
}

Sampler::Pick Sampler::pick(int64_t position) const {
  const auto [source, earlier] = schedule_.at(position);
  return draw(source, starts_[source].drawn + earlier);
}

Sampler::Pick Sampler::draw(size_t source, int64_t drawn) const {
  const Samples* among = dataset_.sources[source].samples.get();
  if (const SharedSamples& rest = starts_[source].rest) {
    if (drawn < rest->size()) {
      among = rest.get();
    } else {
      drawn += among->size() - rest->size();
    }
  }
  const int64_t size = among->size();
  if (shuffles_.empty()) return {source, drawn % size, among};
  const uint64_t sample = shuffles_[source].substream(drawn / size).permute(drawn % size, size);
  return {source, static_cast<int64_t>(sample), among};
}

void Sampler::fill(Range positions, int64_t sequences, Batch& batch) const {
  const int64_t length = dataset_.seq_len;
  batch.tokens.assign(sequences * length, 0);
  batch.targets.assign(sequences * length, kNoTarget);
  batch.positions.assign(sequences * length, 0);
  for_each_index(positions.size(), dataset_.concurrency, [&](int64_t i) {
    const auto part = [&](std::span<int32_t> all) { return all.subspan(i * length, length); };
    const auto [source, sample, among] = pick(positions.begin + i);
    among->read(sample, {part(batch.tokens), part(batch.targets), part(batch.positions)});
  });
}

}  // namespace grappe
