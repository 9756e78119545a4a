// Maps a step and a rank to positions in the sample order, and has the sampler fill them.
#include "train/batch_reader.h"

#include <numeric>

namespace grappe {

BatchReader::BatchReader(const ResolvedRun& run, Worker& worker)
    : run_(run),
      worker_(worker),
      batch_size_(run.config.train.batch),
      sampler_(run.data.sampler(run.config)) {}

// It starts at the order's first step even on a resume, so that each pair is packed as it was then.
void BatchReader::request_training_pairs() {
  const Dataset& data = run_.data.train;
  std::vector<std::vector<bool>> is_drawn;
  is_drawn.reserve(data.sources.size());
  for (const Dataset::Source& source : data.sources) is_drawn.emplace_back(source.samples->size());
  int64_t undrawn = data.samples();
  for (int64_t step = run_.data.order.step; step < run_.config.train.last_step() && undrawn > 0;
       ++step) {
    std::vector<PreferencePair> pairs;
    for (int64_t i = 0; i < batch_size_; ++i) {
      const Sampler::Pick pick =
          sampler_.pick(run_.data.order.position_after(step, batch_size_) + i);
      // A branch's first epoch may number its samples otherwise.
      if (pick.among == data.sources[pick.source].samples.get()) {
        if (is_drawn[pick.source][pick.sample]) continue;
        is_drawn[pick.source][pick.sample] = true;
        --undrawn;
      }
      pairs.emplace_back(pick);
    }
    margins_->request(std::move(pairs), run_.work.seq_len);
  }
}

bool BatchReader::prepare_pairs(const std::function<void()>& load_reference,
                                const std::function<bool()>& stop_requested) {
  margins_.emplace(worker_, run_.spec.model, run_.directory.reference_file());
  const int64_t held_out = run_.config.eval.samples ? *run_.config.eval.samples : INT64_MAX;
  const Json spec = run_.spec;
  const std::string needs = to_text(
      {spec["data"], spec["order"], run_.config.train.last_step(), run_.data.eval.id(), held_out});
  if (margins_->covers(needs)) return true;
  worker_.heartbeat().waiting([&] {
    request_training_pairs();
    margins_->request_held_out(run_.data.eval, held_out);
    if (margins_->has_requests()) load_reference();
  });
  if (!margins_->compute(stop_requested, true)) return false;
  margins_->save_as_covering(needs);
  return true;
}

MarginOf BatchReader::reference() const {
  return [this](const PreferencePair& pair) { return margins_.value().of(pair); };
}

BatchReader::Step BatchReader::step_at(int64_t step) const {
  const int64_t first = run_.data.order.position_after(step - 1, batch_size_);
  if (!run_.work.dpo_beta) return {.sequences = batch_size_, .first_position = first};
  // A replica packs only its own pairs, and counts as if the others had as many sequences.
  const Layout& layout = worker_.layout();
  PackedPairs pairs(
      pairs_at(sampler_, layout.step_sequences(batch_size_, worker_.coordinates()).shifted(first)),
      run_.work.seq_len);
  return {.sequences = pairs.sequences() * layout.mesh.diloco, .pairs = std::move(pairs)};
}

void BatchReader::fill(const Step& step, Range sequences, int64_t padded_count,
                       Batch& batch) const {
  if (!step.pairs)
    return sampler_.fill(sequences.shifted(step.first_position), padded_count, batch);
  const Range replica = worker_.layout().step_sequences(step.sequences, worker_.coordinates());
  step.pairs->fill(sequences.shifted(-replica.begin), padded_count, reference(), batch);
}

// A micro-batch beyond the end of the batch is padding, and has no targets.
void BatchReader::append(const Step& step, int64_t micro_batch, Batch& batch) const {
  const int64_t size = worker_.layout().micro_batch;
  Batch part;
  fill(step, Range{micro_batch, micro_batch + 1}.scaled(size).intersect({0, step.sequences}), size,
       part);
  batch.append(part);
}

const Batch& BatchReader::read(int64_t step, bool swaps_data_ranks) {
  const Layout& layout = worker_.layout();
  const Coordinates at = worker_.coordinates();
  const Step samples = step_at(step);
  sequences_ = samples.sequences;
  const int64_t slots = layout.micro_batches(sequences_, at);
  if (!swaps_data_ranks || layout.mesh.diloco > 1) {
    fill(samples, layout.sequences(sequences_, at), slots * layout.micro_batch, batch_);
    return batch_;
  }
  const int64_t count = ceil_div(sequences_, layout.micro_batch);
  const Range own = layout.own_micro_batches(sequences_, at);
  batch_ = {};
  for (int64_t i = own.begin; i < own.begin + slots; ++i)
    append(samples, own.contains(i) ? (i + count / 2) % count : count, batch_);
  return batch_;
}

TargetCounts BatchReader::count_targets() {
  const Layout& layout = worker_.layout();
  const Coordinates at = worker_.coordinates();
  const Workload& work = run_.work;
  const int64_t tokens = batch_size_ * work.seq_len;
  if (!work.masks_documents) {
    return {.of_replica = layout.step_sequences(batch_size_, at).size() * work.seq_len,
            .of_batch = tokens,
            .tokens = tokens,
            .target_tokens = tokens,
            .earlier_keys = tokens * (work.seq_len - 1) / 2};
  }
  // No rank reads the others' samples.
  TargetCounts own;
  if (at.tensor == 0 && at.pipeline == 0 && layout.context_rank(at) == 0) {
    own.target_tokens = batch_.target_count();
    own.of_batch = work.dpo_beta ? batch_.pair_count() : own.target_tokens;
    own.tokens = std::ssize(batch_.sides) - std::ranges::count(batch_.sides, kNoSide);
    own.earlier_keys =
        std::accumulate(batch_.positions.begin(), batch_.positions.end(), int64_t{0});
  }
  // The whole batch's counts, and then each DiLoCo replica's.
  std::vector sums = {own.of_batch, own.tokens, own.target_tokens, own.earlier_keys};
  const size_t of_replica = sums.size() + at.diloco;
  sums.resize(sums.size() + layout.mesh.diloco);
  sums[of_replica] = own.of_batch;
  worker_.heartbeat().waiting([&] { worker_.everyone().sum(sums); });
  return {.of_replica = sums[of_replica],
          .of_batch = sums[0],
          .tokens = sums[1] + (work.dpo_beta ? 0 : tokens),
          .target_tokens = sums[2],
          .earlier_keys = sums[3]};
}

Batch BatchReader::sample(int64_t step) const {
  const Step samples = step_at(step);
  const int64_t count = ceil_div(samples.sequences, worker_.layout().micro_batch);
  Batch batch;
  append(samples, static_cast<int64_t>(RandomStream(0, "audit").bits(step) % count), batch);
  return batch;
}

}  // namespace grappe
