// Compares digests between ranks, and finds the faulty device by majority, self-test or repetition.
#include "train/audit.h"

#include <algorithm>
#include <numeric>
#include <set>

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

double digest_of(StepTotals totals) {
  totals.carry();
  return static_cast<double>(hash_values(totals) >> 11);
}

struct Digests {
  std::vector<Digest> weights;
  std::vector<Digest> optimizer;
  std::vector<Digest> gradient;
};

// The same for all ranks that work on each other's micro-batches.
int exchange_group_of(const Layout& layout, int rank) {
  return layout.data_rank(layout.coordinates(rank)) /
         (layout.exchanging_ranks() / layout.mesh.context);
}

Digests group_digests(std::span<const RankDigests> all_digests, const Layout& layout) {
  // A gradient's bits depend on all devices that take part in its micro-batch.
  std::vector<uint64_t> kinds(layout.data());
  for (int rank = 0; rank < layout.workers(); ++rank) {
    uint64_t& kind = kinds[exchange_group_of(layout, rank)];
    kind = hash_values(kind, all_digests[rank].device_kind);
  }
  Digests all;
  for (int rank = 0; rank < layout.workers(); ++rank) {
    const RankDigests& digests = all_digests[rank];
    const Coordinates at = layout.coordinates(rank);
    const auto group = [&](int shard, uint64_t kind) {
      return static_cast<int64_t>(hash_values(at.tensor, at.pipeline, shard, kind));
    };
    const int experts = layout.can_audit_experts() ? layout.expert_rank(at) : 0;
    const int weights_shard = layout.shard == Shard::all ? at.dp_shard : experts;
    const int tokens_and_experts = experts * layout.mesh.context + layout.context_rank(at);
    all.weights.push_back({group(weights_shard, digests.device_kind), digests.weights});
    all.optimizer.push_back({group(at.dp_shard, digests.device_kind), digests.optimizer});
    all.gradient.push_back(
        {group(tokens_and_experts, kinds[exchange_group_of(layout, rank)]), digests.gradient});
  }
  return all;
}

std::vector<int> ranks_where(Worker& worker, bool own) {
  const std::vector<int64_t> flags = worker.gather(int64_t{own ? 1 : 0});
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(flags); ++rank) {
    if (flags[rank] != 0) ranks.push_back(rank);
  }
  return worker.broadcast(ranks);
}

// What rank 0 has found. The others need the digests only if that is a mismatch.
Digests mismatched_digests(Worker& worker, const RankDigests& own, double tolerance) {
  std::vector<RankDigests> all = worker.gather(own);
  if (!all.empty()) {
    const Digests digests = group_digests(all, worker.layout());
    if (find_mismatch(digests.weights).ranks.empty() &&
        find_mismatch(digests.optimizer).ranks.empty() &&
        find_mismatch(digests.gradient, tolerance).ranks.empty())
      all.clear();
  }
  all = worker.broadcast(all);
  return all.empty() ? Digests() : group_digests(all, worker.layout());
}

}  // namespace

Auditor::Auditor(Worker& worker, const WorkerEnvironment& environment)
    : worker_(worker),
      environment_(environment),
      tolerance_(worker.layout().gradients_agree_bitwise() ? 0 : 0.02) {}

// Hashes the exact sum of the squares of the state's 64-bit words, which any device computes at
// memory bandwidth.
double Auditor::checksum(bool of_weights) {
  worker_.clear_totals();
  const StateLayout& layout = worker_.plan().state;
  for (const StateRegion& state : layout.regions()) {
    if ((state.region.kind == Region::Kind::weights) != of_weights) continue;
    for (const Bucket& bucket : layout.buckets()) {
      if (bucket.group != state.region.index ||
          (bucket.is_of_own_experts && !worker_.layout().can_audit_experts()))
        continue;
      const Range held = of_weights ? bucket.held : bucket.shard;
      std::byte* first =
          worker_.memory(state.region) +
          StateLayout::offset(state.region, bucket, held.begin) * size_of(state.type);
      const int64_t words = held.size() * size_of(state.type) / size_of(DType::i64);
      worker_.device().launch({ops::SumSquares{},
                               {{first, DType::i64, 1, words}},
                               {{worker_.memory(kTotals), DType::i64, 1, kTotalsWords}}});
    }
  }
  return digest_of(worker_.totals());
}

double Auditor::gradient_digest(const Batch& sample) {
  worker_.set_batch(sample);
  worker_.set_scalars({.loss_scale = 1 / static_cast<float>(sample.targets.size())});
  worker_.clear_totals();
  worker_.executor(ProgramKind::audit).run_to_commit();
  const StepTotals totals = worker_.totals();
  if (totals.invalid != 0) return -1;  // NaNs may differ in their bits
  return tolerance_ == 0 ? digest_of(totals) : totals.squared_norm();
}

std::vector<int> Auditor::ranks_failing_self_test(std::span<const int> ranks) {
  const auto fails = [&] {
    return !run_self_test(environment_.backend, environment_.device_index.value_or(worker_.rank()),
                          worker_.layout().type, kSelfTestScale)
                .empty();
  };
  return ranks_where(worker_, std::ranges::count(ranks, worker_.rank()) > 0 &&
                                  environment_.heartbeat->waiting(fails));
}

std::vector<int> Auditor::unrepeatable_ranks(const Batch& sample, double digest) {
  bool differs = false;
  for (int i = 0; i < kRepeats; ++i)
    differs |= std::abs(gradient_digest(sample) - digest) > tolerance_ * std::abs(digest);
  return ranks_where(worker_, differs);
}

// Where all of several devices fail alike, the fault is in the software.
AuditResult Auditor::attribute_fault(const std::string& finding,
                                     const std::vector<int>& culprits) const {
  const int workers = worker_.layout().workers();
  if (workers > 1 && std::ssize(culprits) == workers) {
    return {.finding = finding + " on every device, which points to the software",
            .suspects = culprits,
            .is_proven = false};
  }
  return {.finding = finding, .suspects = culprits, .is_proven = true};
}

AuditResult Auditor::self_test() {
  std::vector<int> everyone(worker_.layout().workers());
  std::iota(everyone.begin(), everyone.end(), 0);
  const std::vector<int> culprits = ranks_failing_self_test(everyone);
  if (culprits.empty()) return {};
  return attribute_fault("ops with known answers give wrong ones", culprits);
}

// A wrong gradient may come from any rank whose experts its tokens passed through, so no vote
// tells.
AuditResult Auditor::blame_expert_groups(const std::string& finding, std::span<const int> ranks) {
  const Layout& layout = worker_.layout();
  std::set<int> groups;
  for (const int rank : ranks) groups.insert(exchange_group_of(layout, rank));
  std::vector<int> suspects;
  for (int rank = 0; rank < layout.workers(); ++rank) {
    if (groups.contains(exchange_group_of(layout, rank))) suspects.push_back(rank);
  }
  const std::vector<int> culprits = ranks_failing_self_test(suspects);
  if (culprits.empty()) return {.finding = finding, .suspects = suspects, .is_proven = false};
  return attribute_fault(finding + ", and ops with known answers give wrong ones", culprits);
}

AuditResult Auditor::compare(const Batch& sample) {
  const bool has_replicas = worker_.layout().mesh.dp_replicate > 1;
  const RankDigests own{.device_kind = worker_.device_kind(),
                        .weights = checksum(true),
                        .optimizer = has_replicas ? checksum(false) : 0,
                        .gradient = gradient_digest(sample)};
  const Digests digests = mismatched_digests(worker_, own, tolerance_);

  // Wrong weights corrupt the gradient of their whole data-parallel rank, so they are compared
  // first.
  std::string finding = "the replicas of the weights differ";
  DigestMismatch mismatch = find_mismatch(digests.weights);
  if (mismatch.ranks.empty()) {
    finding = "the replicas of the optimizer's state differ";
    mismatch = find_mismatch(digests.optimizer);
  }
  if (mismatch.ranks.empty()) {
    finding = "the gradients of one micro-batch differ";
    mismatch = find_mismatch(digests.gradient, tolerance_);
    if (worker_.layout().mesh.expert > 1 && !mismatch.ranks.empty())
      return blame_expert_groups(finding, mismatch.ranks);
  }
  // Experts that only one device has can be compared only with known answers.
  if (mismatch.ranks.empty())
    return worker_.layout().can_audit_experts() ? AuditResult() : self_test();

  if (mismatch.is_outvoted && mismatch.ranks.size() == 1) {
    return {.finding = finding + ", and the others outvote it",
            .suspects = mismatch.ranks,
            .is_proven = true};
  }
  if (const std::vector<int> culprits = ranks_failing_self_test(mismatch.ranks); !culprits.empty())
    return attribute_fault(finding + ", and ops with known answers give wrong ones", culprits);
  if (const std::vector<int> culprits = unrepeatable_ranks(sample, own.gradient); !culprits.empty())
    return attribute_fault(finding + ", and trying again gives other bits", culprits);
  return {.finding = finding + (mismatch.is_outvoted ? ", and the others outvote them" : ""),
          .suspects = mismatch.ranks,
          .is_proven = mismatch.is_outvoted};
}

}  // namespace grappe
