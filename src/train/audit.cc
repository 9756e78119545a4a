#include "train/audit.h"

#include <algorithm>
#include <numeric>

#include "base/hash.h"
#include "health/checks/digest_mismatch.h"
#include "health/checks/self_test.h"

namespace grappe {
namespace {

constexpr int kRepeats = 3;
constexpr int kSelfTestScale = 2;

struct RankDigests {
  uint64_t device_kind;
  double weights;
  double optimizer;
  double gradient;
};

template <class... Values>
uint64_t hash_values(const Values&... values) {
  Hasher hasher;
  (hasher.add(std::as_bytes(std::span(&values, 1))), ...);
  return hasher.digest();
}

double bits_of(StepTotals totals) {
  totals.carry();
  return static_cast<double>(hash_values(totals) >> 11);
}

struct Digests {
  std::vector<Digest> weights;
  std::vector<Digest> optimizer;
  std::vector<Digest> gradient;
};

Digests sort_out(std::span<const RankDigests> all_digests, const Layout& layout) {
  std::vector<uint64_t> data_rank_kinds(layout.data());
  for (int rank = 0; rank < layout.workers(); ++rank) {
    uint64_t& kind = data_rank_kinds[layout.data_rank(layout.coordinates(rank))];
    kind = hash_values(kind, all_digests[rank].device_kind);
  }
  Digests all;
  for (int rank = 0; rank < layout.workers(); ++rank) {
    const RankDigests& says = all_digests[rank];
    const Coordinates at = layout.coordinates(rank);
    const auto group = [&](int shard, uint64_t kind) {
      return static_cast<int64_t>(hash_values(at.tensor, at.pipeline, shard, kind));
    };
    all.weights.push_back(
        {group(layout.shard == Shard::all ? at.dp_shard : 0, says.device_kind), says.weights});
    all.optimizer.push_back({group(at.dp_shard, says.device_kind), says.optimizer});
    all.gradient.push_back({group(0, data_rank_kinds[layout.data_rank(at)]), says.gradient});
  }
  return all;
}

std::vector<int> ranks_that(Worker& worker, bool own) {
  const std::vector<int64_t> says = worker.gather(int64_t{own ? 1 : 0});
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(says); ++rank) {
    if (says[rank] != 0) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace

Auditor::Auditor(Worker& worker, const WorkerEnvironment& environment)
    : worker_(worker),
      environment_(environment),
      tolerance_(worker.layout().gradients_agree_bitwise() ? 0 : 0.02) {}

// The exact sum of the squares of its 64-bit words, which any device computes at its memory's
// speed.
double Auditor::checksum(bool of_weights) {
  worker_.clear_totals();
  for (const StateRegion& state : worker_.plan().state.regions()) {
    if ((state.region.kind == Region::Kind::weights) != of_weights) continue;
    const int64_t words = state.bytes / size_of(DType::i64);
    worker_.device().launch({ops::SumSquares{},
                             {{worker_.memory(state.region), DType::i64, 1, words}},
                             {{worker_.memory(kTotals), DType::i64, 1, kTotalsWords}}});
  }
  return bits_of(worker_.totals());
}

double Auditor::gradient_digest(const Batch& sample) {
  worker_.set_batch(sample);
  worker_.set_scalars({.loss_scale = 1 / static_cast<float>(sample.targets.size())});
  worker_.clear_totals();
  worker_.executor(ProgramKind::audit).run_to_commit();
  const StepTotals totals = worker_.totals();
  if (totals.invalid != 0) return -1;  // NaNs may differ in their bits
  return tolerance_ == 0 ? bits_of(totals) : totals.squared_norm();
}

std::vector<int> Auditor::failing(std::span<const int> ranks) {
  const auto fails = [&] {
    return !run_self_test(environment_.backend, environment_.device_index.value_or(worker_.rank()),
                          worker_.layout().type, kSelfTestScale)
                .empty();
  };
  return ranks_that(worker_, std::ranges::count(ranks, worker_.rank()) > 0 &&
                                 environment_.heartbeat->waiting(fails));
}

std::vector<int> Auditor::unrepeatable(const Batch& sample, double digest) {
  bool differs = false;
  for (int i = 0; i < kRepeats; ++i)
    differs |= std::abs(gradient_digest(sample) - digest) > tolerance_ * std::abs(digest);
  return ranks_that(worker_, differs);
}

// Where all of several devices fail alike, the fault is in the software.
AuditResult Auditor::accuse(const std::string& finding, const std::vector<int>& culprits) const {
  const int workers = worker_.layout().workers();
  if (workers > 1 && std::ssize(culprits) == workers)
    return {finding + " on every device, which points to the software", culprits, false};
  return {finding, culprits, true};
}

AuditResult Auditor::self_test() {
  std::vector<int> everyone(worker_.layout().workers());
  std::iota(everyone.begin(), everyone.end(), 0);
  const std::vector<int> culprits = failing(everyone);
  if (culprits.empty()) return {};
  return accuse("ops with known answers give wrong ones", culprits);
}

AuditResult Auditor::compare(const Batch& sample) {
  const bool has_replicas = worker_.layout().mesh.dp_replicate > 1;
  const RankDigests own{.device_kind = worker_.device_kind(),
                        .weights = checksum(true),
                        .optimizer = has_replicas ? checksum(false) : 0,
                        .gradient = gradient_digest(sample)};
  const Digests digests = sort_out(worker_.gather(own), worker_.layout());

  // Wrong weights give a wrong gradient in their whole lane, so they come first.
  std::string finding = "the copies of the weights differ";
  DigestMismatch mismatch = find_mismatch(digests.weights);
  if (mismatch.ranks.empty()) {
    finding = "the copies of the optimizer's state differ";
    mismatch = find_mismatch(digests.optimizer);
  }
  if (mismatch.ranks.empty()) {
    finding = "the gradients of one micro-batch differ";
    mismatch = find_mismatch(digests.gradient, tolerance_);
  }
  if (mismatch.ranks.empty()) return {};

  if (mismatch.is_outvoted && mismatch.ranks.size() == 1)
    return {finding + ", and the others outvote it", mismatch.ranks, true};
  if (const std::vector<int> culprits = failing(mismatch.ranks); !culprits.empty())
    return accuse(finding + ", and ops with known answers give wrong ones", culprits);
  if (const std::vector<int> culprits = unrepeatable(sample, own.gradient); !culprits.empty())
    return accuse(finding + ", and trying again gives other bits", culprits);
  return {finding + (mismatch.is_outvoted ? ", and the others outvote them" : ""), mismatch.ranks,
          mismatch.is_outvoted};
}

}  // namespace grappe
