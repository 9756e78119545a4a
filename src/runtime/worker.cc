#include "runtime/worker.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/hash.h"
#include "io/system.h"
#include "runtime/startup_checks.h"

namespace grappe {

Worker::Worker(Workload work, const Layout& layout, const WorkerEnvironment& environment,
               RankPlan plan)
    : rank_(environment.rank),
      traits_(environment.backend.traits()),
      work_(std::move(work)),
      layout_(layout),
      plan_(std::move(plan)),
      bytes_(plan_.storage_bytes()),
      heartbeat_(environment.heartbeat),
      telemetry_(environment.telemetry),
      device_transport_(environment.device_transport),
      everyone_(heartbeat_->waiting([&] {
        return HostGroup(environment.host_transport, "everyone", rank_, layout.workers());
      })),
      device_(heartbeat_->waiting(
          [&] { return environment.backend.open(environment.device_index.value_or(rank_)); })),
      duty_cycler_(*device_, *telemetry_, *heartbeat_) {
  resources_.device = device_.get();
  resources_.heartbeat = heartbeat_.get();
  resources_.duty_cycler = &duty_cycler_;
  resources_.trace = &trace_;
  resources_.kernels_per_run = traits_.kernels_per_run;
  resources_.is_asynchronous = is_asynchronous();
  allocate(environment.backend);
  check_device(environment);
  upload_rope_table();
  heartbeat_->waiting([&] { connect(); });
  make_executors();
}

// Before connecting: loading a kernel can wait for a collective that is waiting for that kernel.
void Worker::check_device(const WorkerEnvironment& environment) {
  std::string mismatch;
  if (is_asynchronous() && environment.self_test_error.empty()) {
    mismatch = heartbeat_->waiting(
        [&] { return try_each_kernel(plan_, resources_, environment.backend); });
    for (size_t i = 0; i < bytes_.size(); ++i)
      device_->launch({OpKind::zero, {}, {{resources_.bases[i], DType::u8, 1, bytes_[i]}}});
    synchronize();
  }
  settle_startup_checks(*this, environment, mismatch);
}

// The CPU's libraries choose their kernels by the processor.
uint64_t Worker::device_kind() const {
  return hash_of(traits_.model + device_->numerics() +
                 (traits_.memory_bytes > 0 ? "" : processor_name()));
}

void Worker::make_executors() {
  executors_.clear();
  for (const auto& [kind, program] : plan_.programs)
    executors_.try_emplace(kind, program, resources_);
}

void Worker::run_kernels_singly(bool singly) {
  synchronize();
  resources_.kernels_per_run = singly ? 1 : traits_.kernels_per_run;
  make_executors();
}

std::vector<StepTrace::Span> Worker::end_trace() {
  synchronize();
  return std::exchange(trace_, nullptr)->spans();
}

// Other threads may be reading the state, so that and its layout stay where they are.
void Worker::set_micro_batch_counts(std::vector<int> shares) {
  const int before = layout_.micro_batches(work_.batch, position());
  layout_.shares = std::move(shares);
  if (layout_.micro_batches(work_.batch, position()) == before) return;
  synchronize();
  Program& program = plan_.programs.at(ProgramKind::train);
  program = std::move(plan_rank(work_, layout_, rank_).programs.at(ProgramKind::train));
  const auto grow = [&](Storage storage) {
    const auto i = static_cast<size_t>(storage);
    if (program.storage_bytes()[i] <= bytes_[i]) return;
    memory_[i].reset();
    memory_[i] = device_->allocate(bytes_[i] = program.storage_bytes()[i]);
    resources_.bases[i] = memory_[i].get();
  };
  grow(Storage::arena);
  std::ranges::for_each(kBatchStorages, grow);
  make_executors();
}

// After a failure a stream may still be inside a collective, which would never end.
Worker::~Worker() {
  abort_transfers();
  for (const auto& communicator : communicators_) communicator->abort();
}

void Worker::allocate(const Backend& backend) {
  bytes_[static_cast<size_t>(Storage::totals)] = sizeof(StepTotals);
  for (size_t i = 0; i < bytes_.size(); ++i) {
    resources_.bases[i] = memory_.emplace_back(device_->allocate(bytes_[i])).get();
  }
  resources_.workspace =
      memory_.emplace_back(device_->allocate(plan_.workspace_bytes(backend))).get();
}

void Worker::upload_rope_table() {
  const int head_size = work_.model.heads.size;
  const int64_t positions =
      bytes_[static_cast<size_t>(Storage::rope_table)] / size_of(DType::f32) / head_size;
  const std::vector<float> table = rope_table(work_.model.rope, head_size, positions);
  upload(Storage::rope_table, std::as_bytes(std::span(table)));
}

void Worker::connect() {
  std::map<std::string, Group> used;  // by key: the order in which all ranks connect
  for (const Group group : plan_.groups()) used[layout_.membership(rank_, group).key] = group;
  resources_.streams[static_cast<size_t>(StreamId::compute)] = &device_->compute_stream();
  for (const auto& [key, group] : used) {
    resources_.communicators[static_cast<size_t>(group)] =
        communicators_.emplace_back(device_transport_.connect(layout_.membership(rank_, group)))
            .get();
    Stream*& stream = resources_.streams[static_cast<size_t>(stream_of(group))];
    if (stream == nullptr) stream = streams_.emplace_back(device_->make_stream()).get();
  }
}

void Worker::upload(Storage storage, std::span<const std::byte> bytes) {
  if (bytes_.at(static_cast<size_t>(storage)) > 0) device_->upload(bytes, memory(storage));
}

void Worker::load(Storage storage, const TensorSource& source) {
  const DType type = plan_.state.type_of(storage);
  const auto take = [&](int64_t offset, std::span<const std::byte> bytes) {
    device_->upload(bytes, memory(storage) + offset * size_of(type));
  };
  reshard(source, plan_.state.held_slices(storage), type, take, traits_.threads);
}

void Worker::load_weights(const TensorSource& source) {
  load(Storage::weights, source);
  if (std::ranges::count(plan_.state_storages, Storage::master) > 0) load(Storage::master, source);
}

std::vector<TensorSetPart> Worker::state_parts(bool as_replica) {
  std::vector<TensorSetPart> parts;
  for (const Storage storage : plan_.saved_storages()) {
    const bool is_shared = storage == Storage::outer_weights || storage == Storage::outer_momentum;
    const bool is_replicas_own = layout_.apart && !is_shared;
    parts.push_back({tensor_set_name(storage, is_replicas_own ? position().replica : 0),
                     plan_.state.saved_slices(storage, as_replica || is_replicas_own),
                     [this, storage](int64_t offset, std::span<float> out) {
                       device_->download_at_rest(memory(storage) + offset * size_of(DType::f32),
                                                 std::as_writable_bytes(out));
                     }});
  }
  return parts;
}

void Worker::set_batch(const Batch& batch) {
  upload(Storage::tokens, std::as_bytes(std::span(batch.tokens)));
  upload(Storage::targets, std::as_bytes(std::span(batch.targets)));
  upload(Storage::positions, std::as_bytes(std::span(batch.positions)));
}

void Worker::set_scalars(const StepScalars& scalars) {
  upload(Storage::scalars, std::as_bytes(std::span(&scalars, 1)));
}

void Worker::clear_totals() {
  const StepTotals zeros;
  upload(Storage::totals, std::as_bytes(std::span(&zeros, 1)));
}

StepTotals Worker::totals() {
  StepTotals totals;
  heartbeat_->waiting([&] {
    device_->download(memory(Storage::totals), std::as_writable_bytes(std::span(&totals, 1)));
  });
  return totals;
}

void Worker::synchronize() {
  heartbeat_->waiting([&] { device_->synchronize(); });
}

StepTotals Worker::sum_over_everyone(const StepTotals& own) {
  auto words = std::bit_cast<std::array<int64_t, kTotalsWords>>(own);
  heartbeat_->waiting([&] { everyone_.sum(words); });
  return std::bit_cast<StepTotals>(words);
}

std::vector<int64_t> Worker::gather_words(std::span<const int64_t> own) {
  std::vector<int64_t> all(own.size() * layout_.workers());
  std::ranges::copy(own, all.begin() + rank_ * std::ssize(own));
  heartbeat_->waiting([&] { everyone_.sum(all); });
  return all;
}

Communicator* Worker::widest_communicator() const {
  Communicator* step = resources_.communicators[static_cast<size_t>(Group::step)];
  return step != nullptr ? step : resources_.communicators[static_cast<size_t>(Group::replica)];
}

bool Worker::anyone(bool own) {
  int64_t count = own ? 1 : 0;
  heartbeat_->waiting([&] { everyone_.sum(std::span(&count, 1)); });
  return count > 0;
}

}  // namespace grappe
