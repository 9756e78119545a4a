// Maps a step and a rank to positions in the sample order, and has the sampler fill them.
#include "train/batch_reader.h"

#include <numeric>

namespace grappe {

BatchReader::BatchReader(const ResolvedRun& run, Worker& worker)
    : worker_(worker),
      work_(run.work),
      batch_size_(run.config.train.batch),
      order_(run.data.order),
      sampler_(run.data.sampler(run.config)) {}

// A micro-batch beyond the end of the batch is padding, and has no targets.
void BatchReader::append(int64_t step, int64_t micro_batch, Batch& batch) const {
  const int64_t micro_batch_size = worker_.layout().micro_batch;
  const Range positions =
      Range{micro_batch, micro_batch + 1}.scaled(micro_batch_size).intersect({0, batch_size_});
  Batch part;
  sampler_.fill(positions.shifted(order_.position_after(step - 1, batch_size_)), micro_batch_size,
                part);
  batch.append(part);
}

const Batch& BatchReader::read(int64_t step, bool swaps_data_ranks) {
  const Layout& layout = worker_.layout();
  const Coordinates at = worker_.coordinates();
  const int64_t slots = layout.micro_batches(batch_size_, at);
  if (!swaps_data_ranks || layout.mesh.diloco > 1) {
    sampler_.fill(
        layout.sequences(batch_size_, at).shifted(order_.position_after(step - 1, batch_size_)),
        slots * layout.micro_batch, batch_);
    return batch_;
  }
  const int64_t count = ceil_div(batch_size_, layout.micro_batch);
  const Range own = layout.own_micro_batches(batch_size_, at);
  batch_ = {};
  for (int64_t i = own.begin; i < own.begin + slots; ++i)
    append(step, own.contains(i) ? (i + count / 2) % count : count, batch_);
  return batch_;
}

TargetCounts BatchReader::count_targets() {
  const Layout& layout = worker_.layout();
  const Coordinates at = worker_.coordinates();
  if (!work_.masks_documents)
    return {layout.step_sequences(batch_size_, at).size() * work_.seq_len,
            batch_size_ * work_.seq_len, batch_size_ * work_.seq_len * (work_.seq_len - 1) / 2};
  // No rank reads the others' samples.
  TargetCounts own;
  if (at.tensor == 0 && at.pipeline == 0) {
    own.of_batch = batch_.target_count();
    own.earlier_keys =
        std::accumulate(batch_.positions.begin(), batch_.positions.end(), int64_t{0});
  }
  const std::vector<TargetCounts> counts = worker_.gather(own);
  TargetCounts targets;
  for (int rank = 0; rank < layout.workers(); ++rank) {
    if (layout.coordinates(rank).diloco == at.diloco) targets.of_replica += counts[rank].of_batch;
    targets.of_batch += counts[rank].of_batch;
    targets.earlier_keys += counts[rank].earlier_keys;
  }
  return targets;
}

Batch BatchReader::sample(int64_t step) const {
  const int64_t count = ceil_div(batch_size_, worker_.layout().micro_batch);
  Batch batch;
  append(step, static_cast<int64_t>(RandomStream(0, "audit").bits(step) % count), batch);
  return batch;
}

}  // namespace grappe
