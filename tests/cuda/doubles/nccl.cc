// A test double of NCCL's API, which enforces the rules of NVIDIA's user guide on the host code:
// - A non-blocking communicator's calls return ncclInProgress. Their kernels are queued only by the
//   time that ncclCommGetAsyncError says so, and no other call may come before.
// - Calls in a group begin at its end, and one thread at a time uses a communicator.
// - Buffers are on the device, and either disjoint or exactly in place.
// - All ranks make the same calls, in one order over all communicators that they share.
// - After an error, kernels spin until an abort. That waits for the device's other NCCL kernels,
//   unless they are aborted in the same group.
// - Point-to-point kernels may spin for long, so they must leave most multiprocessors free.

#include <atomic>
#include <cstring>
#include <list>
#include <set>
#include <thread>

#include "cuda/doubles/nccl_world.h"
#include "cuda/doubles/runtime.h"
#include "io/system.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

using grappe::emulator::break_rule;
using grappe::emulator::lock_gpu;
using grappe::emulator::NcclCall;
using grappe::emulator::NcclWorld;
using grappe::emulator::runtime;
using Kind = NcclCall::Kind;

struct ncclComm {
  struct Pending {
    NcclCall call;
    cudaStream_t stream;
  };

  std::shared_ptr<NcclWorld> world;
  std::shared_ptr<void> runner = grappe::emulator::keep_streams_running();
  std::thread::id host = std::this_thread::get_id();  // tells apart the ranks of one process
  int most_blocks = 0;
  bool is_connected = false;
  std::vector<Pending> pending{};  // called, and not queued yet
  int polls = 0;
  int64_t collectives = 0;
  std::map<std::pair<Kind, int>, int64_t> transfers{};
  std::shared_ptr<int> running = std::make_shared<int>();  // kernels
  std::atomic<bool> is_in_call = false;
};

namespace {

constexpr int kDefaultBlocks = 32;
constexpr int kMostLinkBlocks = 8;

struct ThreadState {
  int group_depth = 0;
  std::vector<std::pair<ncclComm_t, ncclComm::Pending>> grouped;
  std::vector<ncclComm_t> grouped_aborts;
  std::string last_error;
};

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

std::set<ncclComm_t>& communicators() {
  static std::set<ncclComm_t> all;
  return all;
}

// Marks a communicator as in use for the duration of one call.
class Call {
 public:
  explicit Call(ncclComm_t comm) : comm_(comm) {
    if (const auto lock = lock_gpu(); !communicators().contains(comm))
      break_rule("a communicator is used after its abort");
    if (comm->is_in_call.exchange(true)) break_rule("two threads use a communicator at once");
    lock_ = lock_gpu();
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { comm_->is_in_call = false; }

 private:
  ncclComm_t comm_;
  std::unique_lock<std::recursive_mutex> lock_;
};

ncclResult_t refuse(const std::string& rule) {
  this_thread().last_error = rule;
  return ncclInvalidUsage;
}

std::string objection_to_buffers(const NcclCall& call, const NcclWorld& world) {
  const bool is_root = call.root == world.rank();
  const size_t from_bytes =
      call.kind == Kind::receive || (call.kind == Kind::broadcast && !is_root)
          ? 0
          : call.bytes() * (call.kind == Kind::reduce_scatter ? world.size() : 1);
  const size_t to_bytes = call.kind == Kind::send || (call.kind == Kind::reduce && !is_root)
                              ? 0
                              : call.bytes() * (call.kind == Kind::all_gather ? world.size() : 1);
  if ((from_bytes > 0 && !grappe::emulator::is_device_memory(call.from, from_bytes)) ||
      (to_bytes > 0 && !grappe::emulator::is_device_memory(call.to, to_bytes)))
    return "a buffer is not in the GPU's memory";
  if (from_bytes == 0 || to_bytes == 0) return "";
  const size_t own = world.rank() * call.bytes();
  const bool is_in_place = call.from + (call.kind == Kind::reduce_scatter ? own : 0) ==
                           call.to + (call.kind == Kind::all_gather ? own : 0);
  const bool are_apart = call.from + from_bytes <= call.to || call.to + to_bytes <= call.from;
  return is_in_place || are_apart ? "" : "the buffers overlap, and are not in place";
}

ncclResult_t submit(ncclComm_t comm, NcclCall call, cudaStream_t stream) {
  const Call held(comm);
  if (!comm->is_connected || !comm->pending.empty())
    return refuse("a call comes while the one before is in progress");
  if (comm->world->error() != ncclSuccess) return comm->world->error();
  const bool is_on_link = call.is_transfer() && this_thread().group_depth == 0;
  if (is_on_link && comm->most_blocks > kMostLinkBlocks)
    return refuse("a link's kernels may take many multiprocessors");
  if (const std::string objection = objection_to_buffers(call, *comm->world); !objection.empty())
    return refuse(objection);

  if (call.is_transfer()) {
    call.number = comm->transfers[{call.kind, call.root}]++;
  } else {
    for (ncclComm_t other : communicators()) {
      if (other != comm && other->host == comm->host)
        call.launched_before[other->world->name()] = other->collectives;
    }
    call.number = comm->collectives++;
  }
  if (this_thread().group_depth > 0) {
    this_thread().grouped.push_back({comm, {std::move(call), stream}});
    return ncclSuccess;
  }
  comm->pending.push_back({std::move(call), stream});
  return ncclInProgress;
}

// The sends and receives of one group form one kernel, in which none waits for another.
void queue_kernels(ncclComm_t comm) {
  std::vector<std::pair<std::vector<NcclCall>, cudaStream_t>> kernels;
  for (auto& [call, stream] : std::exchange(comm->pending, {})) {
    if (kernels.empty() || !call.is_transfer())
      kernels.emplace_back(std::vector<NcclCall>(), stream);
    kernels.back().first.push_back(std::move(call));
  }
  for (auto& [calls, stream] : kernels) {
    ++*comm->running;
    ++runtime().running_collectives;
    grappe::emulator::enqueue_waiting(
        stream, [world = comm->world, running = comm->running,
                 left = std::list(calls.begin(), calls.end())]() mutable {
          left.remove_if([&](NcclCall& call) { return world->progress(call); });
          if (!left.empty()) return false;
          --*running;
          --runtime().running_collectives;
          return true;
        });
  }
}

void abort_together(const std::vector<ncclComm_t>& group) {
  std::vector<std::unique_ptr<ncclComm>> gone;
  const auto lock = lock_gpu();
  for (ncclComm_t comm : group) {
    if (communicators().erase(comm) == 0) break_rule("a communicator is aborted twice");
    if (comm->is_in_call) break_rule("a communicator is aborted during another thread's call");
    gone.emplace_back(comm)->world->abort();
  }
  for (ncclComm_t other : communicators()) {
    if (!group.empty() && other->host == group[0]->host && *other->running > 0)
      break_rule("an abort waits for another communicator's kernel");
  }
}

const std::byte* bytes(const void* address) { return static_cast<const std::byte*>(address); }
std::byte* bytes(void* address) { return static_cast<std::byte*>(address); }

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage ? "invalid usage" : "unhandled system error";
}
const char* ncclGetLastError(ncclComm_t /*comm*/) { return this_thread().last_error.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  const std::string name = "world-" + grappe::random_hex(8);
  grappe::make_folders(grappe::Path(runtime().settings.folder) / name);
  name.copy(id->internal, name.size());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->blocking != 0) return refuse("a blocking communicator cannot be aborted in a call");
  const auto lock = lock_gpu();
  if (runtime().settings.needs_eager_loading && !grappe::emulator::loads_eagerly())
    return refuse("kernels are loaded lazily");
  const grappe::Path folder = grappe::Path(runtime().settings.folder) / std::string(id.internal);
  *comm = new ncclComm{
      .world = std::make_shared<NcclWorld>(folder, rank, size),
      .most_blocks = config->maxCTAs == NCCL_CONFIG_UNDEF_INT ? kDefaultBlocks : config->maxCTAs};
  communicators().insert(*comm);
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  if (!comm->is_connected) std::this_thread::sleep_for(std::chrono::microseconds(500));
  const Call held(comm);
  *state = ncclInProgress;
  const bool is_busy = !comm->is_connected || !comm->pending.empty();
  if (is_busy && ++comm->polls % 2 == 1) return ncclSuccess;  // never done at the first poll
  comm->is_connected = comm->is_connected || comm->world->have_all_joined();
  if (!comm->is_connected) return ncclSuccess;
  queue_kernels(comm);
  *state = comm->world->error();
  if (*state != ncclSuccess) this_thread().last_error = comm->world->error_text();
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (this_thread().group_depth > 0) {
    this_thread().grouped_aborts.push_back(comm);
  } else {
    abort_together({comm});
  }
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++this_thread().group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  ThreadState& state = this_thread();
  if (state.group_depth == 0) return refuse("no group has started");
  if (--state.group_depth > 0) return ncclSuccess;
  abort_together(std::exchange(state.grouped_aborts, {}));
  if (state.grouped.empty()) return ncclSuccess;
  const auto lock = lock_gpu();
  for (auto& [comm, pending] : std::exchange(state.grouped, {}))
    comm->pending.push_back(std::move(pending));
  return ncclInProgress;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t /*sum*/, ncclComm_t comm, cudaStream_t stream) {
  return submit(comm, {Kind::all_reduce, bytes(from), bytes(to), count, type}, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit(comm, {Kind::all_gather, bytes(from), bytes(to), count, type}, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t /*sum*/, ncclComm_t comm, cudaStream_t stream) {
  return submit(comm, {Kind::reduce_scatter, bytes(from), bytes(to), count, type}, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit(comm, {Kind::broadcast, bytes(from), bytes(to), count, type, root}, stream);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t /*sum*/, int root, ncclComm_t comm, cudaStream_t stream) {
  return submit(comm, {Kind::reduce, bytes(from), bytes(to), count, type, root}, stream);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return submit(comm, {Kind::send, bytes(from), nullptr, count, type, peer}, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return submit(comm, {Kind::receive, nullptr, bytes(to), count, type, peer}, stream);
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
