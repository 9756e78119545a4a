// Starting a worker allocates its memory, checks its device, and then connects its process groups.
#include "runtime/worker.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include <sys/mman.h>
#include "base/hash.h"
#include "io/system.h"
#include "runtime/startup_checks.h"

namespace grappe {

Worker::Worker(Workload work, const Layout& layout, const WorkerEnvironment& environment,
               RankPlan plan, const std::map<Region, std::byte*>& placed)
    : rank_(environment.rank),
      traits_(environment.backend.traits()),
      work_(std::move(work)),
      layout_(layout),
      plan_(std::move(plan)),
      sizes_(plan_.region_sizes()),
      heartbeat_(environment.heartbeat),
      telemetry_(environment.telemetry),
      device_transport_(environment.device_transport),
      everyone_(heartbeat_->waiting([&] {
        return HostGroup(environment.host_transport, "everyone", rank_, layout.workers(),
                         environment.first_ranks);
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
  allocate(environment.backend, placed);
  check_device(environment);
  upload_constants();
  heartbeat_->waiting([&] { connect(); });
  make_executors();
  if (!work_.trains()) return;
  micro_batches_ = layout_.micro_batches(work_.batch, coordinates());
  training_executors_.try_emplace(micro_batches_, plan_.programs.at(ProgramKind::train),
                                  resources_);
}

// Runs before connecting, because loading a kernel can wait for a collective that is itself waiting
// for that kernel.
void Worker::check_device(const WorkerEnvironment& environment) {
  std::string mismatch;
  if (is_asynchronous() && environment.self_test_error.empty()) {
    mismatch = heartbeat_->waiting(
        [&] { return try_each_kernel(plan_, resources_, environment.backend); });
    for (const auto& [region, bytes] : sizes_) {
      if (layout_.offloads(region)) continue;  // no kernel has touched it
      const Operand whole{.data = memory(region), .type = DType::u8, .rows = 1, .columns = bytes};
      device_->launch({.op = ops::Zero{}, .outputs = {whole}});
    }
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
  training_executors_.clear();
  for (const auto& [kind, program] : plan_.programs) {
    if (kind != ProgramKind::train) executors_.try_emplace(kind, program, resources_);
  }
}

Executor& Worker::executor(ProgramKind kind) {
  return kind == ProgramKind::train ? training_executors_.at(micro_batches_) : executors_.at(kind);
}

void Worker::run_kernels_singly(bool singly) {
  synchronize();
  resources_.kernels_per_run = singly ? 1 : traits_.kernels_per_run;
  make_executors();
  if (work_.trains()) add_training_executor();
}

std::vector<StepTrace::Span> Worker::end_trace() {
  synchronize();
  const std::unique_ptr<StepTrace> finished = std::move(trace_);
  return finished->spans();
}

void Worker::set_micro_batch_counts(std::vector<int> counts) {
  layout_.micro_batch_counts = std::move(counts);
  const int count = layout_.micro_batches(work_.batch, coordinates());
  synchronize();
  std::erase_if(training_executors_, [&](const auto& entry) { return entry.first != count; });
  set_step_size(work_.batch);
}

void Worker::set_step_size(int64_t sequences) {
  micro_batches_ = layout_.micro_batches(sequences, coordinates());
  if (!training_executors_.contains(micro_batches_)) add_training_executor();
}

// Other threads may be reading the state, so the state and its layout must not move.
void Worker::add_training_executor() {
  synchronize();
  const Program program =
      heartbeat_->waiting([&] { return training_program(work_, layout_, rank_, micro_batches_); });
  make_room_for(program);
  training_executors_.try_emplace(micro_batches_, program, resources_);
}

void Worker::make_room_for(const Program& program) {
  bool has_moved = false;
  for (const auto& [region, bytes] : program.region_sizes()) {
    if (bytes <= sizes_.at(region)) continue;  // only the arena and the batch's columns can grow
    // Frees the pages of a region that lay in the caller's memory.
    if (!memory_.contains(region)) ::madvise(memory(region), sizes_.at(region), MADV_REMOVE);
    sizes_.at(region) = bytes;
    DeviceMemory& block = memory_[region];
    block.reset();
    block = device_->allocate(bytes);
    resources_.bases.at(region) = block.get();
    has_moved = true;
  }
  if (has_moved) make_executors();
}

// After a failure a stream may still be inside a collective, which would never end.
Worker::~Worker() {
  abort_transfers();
  for (const auto& communicator : communicators_) communicator->abort();
}

void Worker::allocate(const Backend& backend, const std::map<Region, std::byte*>& placed) {
  sizes_[kTotals] = sizeof(StepTotals);
  for (const auto& [region, bytes] : sizes_) {
    if (const auto found = placed.find(region); found != placed.end()) {
      resources_.bases[region] = found->second;
      continue;
    }
    memory_[region] =
        layout_.offloads(region)
            ? heartbeat_->waiting([&, size = bytes] { return device_->allocate_on_host(size); })
            : device_->allocate(bytes);
    resources_.bases[region] = memory_[region].get();
  }
  workspace_ = device_->allocate(plan_.workspace_bytes(backend));
  resources_.workspace = workspace_.get();
}

// The graphs of one workload declare the same constants.
void Worker::upload_constants() {
  for (const auto& [region, bytes] : sizes_) {
    if (region.kind != Region::Kind::constant) continue;
    const std::vector<float> values = plan_.programs.begin()->second.constants.at(region.index)();
    upload(region, std::as_bytes(std::span(values)));
  }
}

void Worker::connect() {
  std::map<std::string, Group> used;  // by key: the order in which all ranks connect
  for (const Group group : plan_.groups())
    used[process_group_of(layout_.mesh, group, rank_).key] = group;
  resources_.streams[static_cast<size_t>(StreamId::compute)] = &device_->compute_stream();
  if (layout_.offload != Offload::none) {
    for (const StreamId id : {StreamId::to_device, StreamId::to_host})
      resources_.streams[static_cast<size_t>(id)] =
          streams_.emplace_back(device_->make_stream()).get();
  }
  for (const auto& [key, group] : used) {
    communicators_.push_back(
        device_transport_.connect(process_group_of(layout_.mesh, group, rank_)));
    resources_.communicators[static_cast<size_t>(group)] = communicators_.back().get();
    Stream*& stream = resources_.streams[static_cast<size_t>(stream_of(group))];
    if (stream == nullptr) stream = streams_.emplace_back(device_->make_stream()).get();
  }
}

void Worker::upload(const Region& region, std::span<const std::byte> bytes) {
  if (!sizes_.contains(region)) return;
  device_->upload(bytes.first(std::min<size_t>(bytes.size(), sizes_.at(region))), memory(region));
}

void Worker::load(const StateRegion& state, std::span<const TensorSlice> slices,
                  const TensorSource& source) {
  const auto upload_chunk = [&](int64_t offset, std::span<const std::byte> bytes) {
    std::byte* to = memory(state.region) + offset * size_of(state.type);
    if (layout_.offloads(state.region)) {
      std::ranges::copy(bytes, to);
    } else {
      device_->upload(bytes, to);
    }
  };
  reshard(source, slices, state.type, upload_chunk, traits_.threads);
}

void Worker::load_state(const TensorSource& initial_weights, const ShardedState* saved) {
  if (layout_.offload != Offload::none) synchronize();  // a copy may still be reading the state
  for (const StateRegion& state : plan_.state.regions()) {
    const std::vector<TensorSlice> slices = plan_.state.held_slices(state.region);
    if (saved == nullptr || state.is_frozen) {
      if (state.contents.starts_as_weights) load(state, slices, initial_weights);
    } else if (const auto set = saved->sets().source_of(state.contents, coordinates().diloco)) {
      load(state, slices, *saved->tensors(*set));
    }
  }
}

StatePart Worker::state_part(const StateRegion& state, bool as_replica) {
  const auto read = [this, base = memory(state.region), type = state.type,
                     is_on_host = layout_.offloads(state.region)](int64_t offset,
                                                                  std::span<float> out) {
    const std::byte* from = base + offset * size_of(type);
    if (is_on_host) {
      device_->await_idle();
      cast_to_f32(type, from, out);
    } else if (type == DType::f32) {
      device_->download_idle(from, std::as_writable_bytes(out));
    } else {
      std::vector<std::byte> narrow(out.size() * size_of(type));
      device_->download_idle(from, narrow);
      cast_to_f32(type, narrow.data(), out);
    }
  };
  const int replica = state.contents.is_outer ? 0 : coordinates().diloco;
  return {.set = tensor_set_name(state.contents.name, replica),
          .slices = plan_.state.saved_slices(state, as_replica),
          .read = read};
}

std::vector<StatePart> Worker::state_parts(bool as_replica) {
  std::vector<StatePart> parts;
  for (const StateRegion& state : plan_.state.regions()) {
    if (state.is_saved()) parts.push_back(state_part(state, as_replica));
  }
  return parts;
}

void Worker::gather_weights() {
  if (executors_.contains(ProgramKind::gather)) executor(ProgramKind::gather).run_to_commit();
}

void Worker::set_batch(const Batch& batch) {
  for (const auto& [region, bytes] : sizes_) {
    if (region == column_region(kBalanceColumn)) {
      const std::vector<float> shares = batch.balance_shares(work_.seq_len, work_.masks_documents);
      upload(region, std::as_bytes(std::span(shares)));
    } else if (region.kind == Region::Kind::column) {
      upload(region, batch.column(region.name));
    }
  }
}

void Worker::set_scalars(const StepScalars& scalars) {
  upload(kScalars, std::as_bytes(std::span(&scalars, 1)));
}

void Worker::clear_totals() {
  const StepTotals zeros;
  upload(kTotals, std::as_bytes(std::span(&zeros, 1)));
  if (sizes_.contains(kExpertLoads))
    upload(kExpertLoads, std::vector<std::byte>(sizes_.at(kExpertLoads)));
}

ExpertLoads Worker::expert_loads() {
  const Shape shape = plan_.programs.at(ProgramKind::train).expert_loads;
  if (shape.size() == 0) return {};
  std::vector<int64_t> counts(shape.size());
  heartbeat_->waiting(
      [&] { device_->download(memory(kExpertLoads), std::as_writable_bytes(std::span(counts))); });
  const auto total =
      static_cast<double>(std::max<int64_t>(1, std::reduce(counts.begin(), counts.end())));
  const Range own =
      split_evenly(shape.columns, layout_.mesh.expert, layout_.expert_rank(coordinates()));
  // All layers have the same tokens, and so the same mean.
  ExpertLoads loads{.max = static_cast<double>(std::ranges::max(counts) * shape.size()) / total,
                    .own = 0};
  for (int64_t i = 0; i < shape.size(); ++i) {
    if (own.contains(i % shape.columns))
      loads.own += static_cast<double>(counts[i] * layout_.mesh.expert) / total;
  }
  return loads;
}

StepTotals Worker::totals() {
  StepTotals totals;
  heartbeat_->waiting(
      [&] { device_->download(memory(kTotals), std::as_writable_bytes(std::span(&totals, 1))); });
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

bool Worker::anyone(bool own) {
  return heartbeat_->waiting([&] { return everyone_.anyone(own); });
}

}  // namespace grappe
