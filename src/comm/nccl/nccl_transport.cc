// Uses non-blocking NCCL communicators, so that a lost peer causes an error and not a hang.
#include "comm/nccl/nccl_transport.h"

#include <nccl.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "backend/cuda/cuda_backend.h"
#include "comm/all_to_all.h"
#include "comm/nccl_log.h"
#include "io/system.h"

namespace grappe::cuda {
namespace {

constexpr int kMinNcclVersion = NCCL_VERSION(2, 26, 0);
static_assert(NCCL_VERSION_CODE >= kMinNcclVersion);

// A receive is posted one pipeline task ahead, and its thread blocks spin until the peer sends.
// NCCL's default of up to 32 blocks would take a quarter of an H100 from the task's own kernels.
constexpr int kLinkBlocks = 4;
constexpr int kLaunchesPerCall = 2;
constexpr int64_t kStagedOffsets = int64_t{1} << 15;
// An abort can hang in the driver while the training state is still readable.
constexpr std::chrono::seconds kAbortTimeout(2);

// A transport's communicators. NCCL allows one call at a time across all those of one device.
struct Handles {
  std::mutex mutex;
  std::map<const Communicator*, Owned<ncclComm_t, ncclCommAbort>> live;
  int gpu = 0;

  // Aborts in one NCCL group, since a single abort waits for the other communicators' kernels.
  void abort_all() {
    const std::scoped_lock lock(mutex);
    if (live.empty()) return;
    (void)cudaSetDevice(gpu);  // on a new thread, NCCL would otherwise open the first GPU
    (void)ncclGroupStart();
    live.clear();
    (void)ncclGroupEnd();
  }
};

ncclDataType_t nccl_type(DType type) {
  switch (type) {
    case DType::f32: return ncclFloat32;
    case DType::bf16: return ncclBfloat16;
    case DType::i32: return ncclInt32;
    case DType::i64: return ncclInt64;
    default: fail("NCCL is not used with {}", name_of(type));
  }
}

// NF4 blocks are only gathered, so any type of the same bytes will do.
Operand in_nccl_type(Operand operand) {
  if (operand.type != DType::nf4) return operand;
  operand.columns *= size_of(DType::nf4) / size_of(DType::f32);
  operand.type = DType::f32;
  return operand;
}

// A non-blocking communicator, the only kind that can be aborted safely at any time. An NCCL call
// may return before its work is queued; wait_until_queued() waits for that, up to the deadline.
class NcclCommunicator : public Communicator {
 public:
  NcclCommunicator(const ncclUniqueId& id, const ProcessGroupInfo& group,
                   std::shared_ptr<Handles> handles, HostWait wait)
      : name_(group.key),
        index_(group.index),
        size_(static_cast<int>(group.ranks.size())),
        handles_(std::move(handles)),
        wait_(std::move(wait)) {
    // Pinning later could wait for a collective that is under way.
    void* staged = nullptr;
    check(cudaMallocHost(&staged, kStagedOffsets * sizeof(int32_t)), "pin host memory");
    staged_.reset(staged);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (group.is_link) {
      config.minCTAs = 1;
      config.maxCTAs = kLinkBlocks;
    }
    const std::scoped_lock lock(handles_->mutex);
    check(cudaGetDevice(&handles_->gpu), "name its GPU");
    ncclComm_t communicator = nullptr;
    const ncclResult_t result = ncclCommInitRankConfig(&communicator, size_, id, index_, &config);
    Owned<ncclComm_t, ncclCommAbort> owner(communicator);
    check_nccl(result);
    handles_->live[this] = std::move(owner);
    watch_ = wait_.watchlist->emplace(wait_.watchlist->end(), [this] {
      if (lost_peer_) std::rethrow_exception(lost_peer_);
      check_nccl(state());
    });
  }

  ~NcclCommunicator() override {
    wait_.watchlist->erase(watch_);
    NcclCommunicator::abort();
  }

  // A lost peer is reported only at the next wait, since an optimizer step must be queued whole.
  void launch(const Launch& launch, Stream& stream) override {
    if (lost_peer_) return;
    auto& cuda_stream = dynamic_cast<CudaStream&>(stream);
    if (launch.op.is<ops::AllGather>()) offsets_.erase(launch.outputs[0].data);
    if (launch.op.is<ops::ExpertAllToAll>()) fetch_offsets(launch.inputs[1], cuda_stream);
    cudaStream_t handle = cuda_stream.admit(kLaunchesPerCall);
    try {
      {
        const std::scoped_lock lock(handles_->mutex);
        enqueue(launch, handle);
      }
      wait_until_queued();  // or the next event could be recorded before the collective
    } catch (const PeerError&) {
      lost_peer_ = std::current_exception();
    }
  }

  void abort() override {
    const std::scoped_lock lock(handles_->mutex);
    handles_->live.erase(this);
  }

  void wait_until_queued() {
    const auto end = std::chrono::steady_clock::now() + wait_.deadline;
    ncclResult_t result = state();
    for (; result == ncclInProgress; result = state()) {
      if (std::chrono::steady_clock::now() > end)
        throw PeerError(fmt::format("the group {} missed its deadline", name_));
      std::this_thread::yield();
    }
    check_nccl(result);
  }

 private:
  void check_nccl(ncclResult_t result) const {
    if (result == ncclSuccess || result == ncclInProgress) return;
    const std::string message = fmt::format("NCCL, in the group {}: {} {}", name_,
                                            ncclGetErrorString(result), ncclGetLastError(nullptr));
    // NCCL reports a broken socket or InfiniBand queue pair as either of these.
    if (result == ncclRemoteError || result == ncclSystemError) throw PeerError(message);
    if (result == ncclUnhandledCudaError) cuda::check(cudaPeekAtLastError(), "run a collective");
    throw std::runtime_error(message);
  }

  // The caller must hold the mutex.
  ncclComm_t handle() const {
    const auto found = handles_->live.find(this);
    if (found == handles_->live.end())
      throw PeerError(fmt::format("the group {} was aborted", name_));
    return found->second.get();
  }

  ncclResult_t state() const {
    const std::scoped_lock lock(handles_->mutex);
    ncclResult_t state = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(handle(), &state));
    return state;
  }

  // NCCL takes its counts from the host. So the host waits for the router, once for each gather of
  // offsets, and the backward pass finds them here.
  void fetch_offsets(const Operand& offsets, CudaStream& stream) {
    if (offsets_.contains(offsets.data)) return;
    std::vector<int32_t> copy(offsets.size());
    for (int64_t done = 0; done < offsets.size(); done += kStagedOffsets) {
      const int64_t count = std::min(kStagedOffsets, offsets.size() - done);
      check(cudaMemcpyAsync(staged_.get(), offsets.as<int32_t>() + done, count * sizeof(int32_t),
                            cudaMemcpyDeviceToHost, stream.admit()),
            "copy from the GPU");
      stream.finish();
      std::copy_n(static_cast<const int32_t*>(staged_.get()), count, copy.begin() + done);
    }
    offsets_[offsets.data] = std::move(copy);
  }

  void enqueue(const Launch& launch, cudaStream_t stream) {
    ncclComm_t comm = handle();
    const Operand in = in_nccl_type(launch.inputs.empty() ? launch.outputs[0] : launch.inputs[0]);
    const Operand out = launch.outputs.empty() ? in : in_nccl_type(launch.outputs[0]);
    const ncclDataType_t type = nccl_type(in.type);
    const Op& op = launch.op;
    if (op.is<ops::Send>()) {
      check_nccl(ncclSend(in.data, in.size(), type, 1, comm, stream));
    } else if (op.is<ops::Receive>()) {
      check_nccl(ncclRecv(out.data, out.size(), type, 0, comm, stream));
    } else if (op.is<ops::AllReduce>()) {
      check_nccl(ncclAllReduce(out.data, out.data, out.size(), type, ncclSum, comm, stream));
    } else if (op.is<ops::AllGather>() && out.rows % size_ == 0) {
      check_nccl(ncclAllGather(in.data, out.data, in.size(), type, comm, stream));
    } else if (op.is<ops::AllGather>()) {
      for_each_part(out, [&](int root, std::byte* part, size_t count) {
        return ncclBroadcast(root == index_ ? in.data : part, part, count, type, root, comm,
                             stream);
      });
    } else if (op.is<ops::ReduceScatter>() && in.rows % size_ == 0) {
      check_nccl(ncclReduceScatter(in.data, out.data, out.size(), type, ncclSum, comm, stream));
    } else if (op.is<ops::ReduceScatter>()) {
      for_each_part(in, [&](int root, std::byte* part, size_t count) {
        return ncclReduce(part, root == index_ ? out.data : part, count, type, ncclSum, root, comm,
                          stream);
      });
    } else if (op.is<ops::AllToAll, ops::ExpertAllToAll>()) {
      all_to_all(launch, comm, stream);
    } else {
      fail("{} is not a collective", op.name());
    }
  }

  void all_to_all(const Launch& launch, ncclComm_t comm, cudaStream_t stream) {
    std::span<const int32_t> offsets;
    if (launch.inputs.size() > 1) offsets = offsets_.at(launch.inputs[1].data);
    const std::vector<Exchange> exchanges = exchanges_of(launch, index_, size_, offsets);
    const ncclDataType_t type = nccl_type(launch.inputs[0].type);
    const int64_t element_bytes = size_of(launch.inputs[0].type);
    as_one_group(2 * std::ssize(exchanges), [&](int64_t call) {
      const auto& [peer, sent, received] = exchanges[call / 2];
      const bool sends = call % 2 == 0;
      const size_t count = (sends ? sent : received).size() / element_bytes;
      if (count == 0) return ncclSuccess;
      if (sends)
        return ncclSend(launch.inputs[0].data + sent.begin, count, type, peer, comm, stream);
      return ncclRecv(launch.outputs[0].data + received.begin, count, type, peer, comm, stream);
    });
  }

  // NCCL's all-gather and reduce-scatter take equal parts only. Uneven ones become a group of
  // broadcasts or reduces.
  template <class Queue>
  void for_each_part(const Operand& whole, const Queue& queue_part) {
    as_one_group(size_, [&](int64_t root) {
      const Range part = split_evenly(whole.rows, size_, root).scaled(whole.columns);
      if (part.empty()) return ncclSuccess;
      return queue_part(static_cast<int>(root), whole.data + part.begin * size_of(whole.type),
                        part.size());
    });
  }

  template <class Call>
  void as_one_group(int64_t calls, const Call& call) {
    check_nccl(ncclGroupStart());
    ncclResult_t result = ncclSuccess;
    for (int64_t i = 0; i < calls && (result == ncclSuccess || result == ncclInProgress); ++i)
      result = call(i);
    const ncclResult_t ended = ncclGroupEnd();  // even after an error, or later calls would join it
    check_nccl(result);
    check_nccl(ended);
  }

  std::string name_;
  int index_;
  int size_;
  std::shared_ptr<Handles> handles_;
  HostWait wait_;
  Watchlist::iterator watch_;
  std::exception_ptr lost_peer_;
  Owned<void*, cudaFreeHost> staged_;
  std::map<const std::byte*, std::vector<int32_t>> offsets_;  // by their address on the device
};

class NcclTransport : public Transport {
 public:
  NcclTransport(Rendezvous& rendezvous, HostWait wait)
      : rendezvous_(rendezvous), wait_(std::move(wait)) {
    // Connecting at first use would block the host in an order that no deadlock check has seen.
    ::setenv("NCCL_RUNTIME_CONNECT", "0", 0);
    // Use loopback unless the run has named an interface, since anyone can connect to NCCL's
    // bootstrap sockets.
    ::setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    if (!environment("NCCL_DEBUG").empty()) return;  // the user's own log stays where it is
    ::setenv("NCCL_DEBUG", "INFO", 1);
    ::setenv("NCCL_DEBUG_SUBSYS", "INIT,NET", 1);
    ::setenv("NCCL_DEBUG_FILE", log_path().c_str(), 1);
  }

  std::string describe() const override {
    std::ifstream log(log_path());
    return describe_nccl(log);
  }

  std::unique_ptr<Communicator> connect(const ProcessGroupInfo& group) override {
    ncclUniqueId id{};
    const std::string key = "nccl." + group.key;
    if (group.index == 0) {
      const ncclResult_t result = ncclGetUniqueId(&id);
      if (result != ncclSuccess)
        fail("NCCL could not start: {} {}", ncclGetErrorString(result), ncclGetLastError(nullptr));
      rendezvous_.put(key, {id.internal, sizeof id.internal});
    }
    rendezvous_.get(key, group.ranks[0]).copy(id.internal, sizeof id.internal);
    auto communicator = std::make_unique<NcclCommunicator>(id, group, handles_, wait_);
    communicator->wait_until_queued();
    if (group.is_link) open_link(*communicator, group.index == 0);
    return communicator;
  }

  void free_device() override {
    std::packaged_task<void()> abort([handles = handles_] { handles->abort_all(); });
    const std::future<void> aborted = abort.get_future();
    std::thread thread(std::move(abort));
    aborted.wait_for(kAbortTimeout) == std::future_status::ready ? thread.join() : thread.detach();
  }

 private:
  std::string log_path() const { return fmt::format("/proc/self/fd/{}", log_.descriptor()); }

  // NCCL connects sends at first use regardless of NCCL_RUNTIME_CONNECT, so this sends one float.
  void open_link(Communicator& communicator, bool sends) const {
    const OwnedDeviceMemory memory = allocate_device_memory(sizeof(float));
    const Operand word{
        .data = static_cast<std::byte*>(memory.get()), .type = DType::f32, .rows = 1, .columns = 1};
    CudaStream stream(wait_, /*is_high_priority=*/true);
    communicator.launch(sends ? Launch{ops::Send{}, {word}} : Launch{ops::Receive{}, {}, {word}},
                        stream);
    stream.finish();
  }

  Rendezvous& rendezvous_;
  HostWait wait_;
  std::shared_ptr<Handles> handles_ = std::make_shared<Handles>();
  File log_ = File::in_memory(0);
};

}  // namespace

GpuInventory list_gpus_with_nccl() {
  GpuInventory gpus = list_gpus();
  int version = 0;
  (void)ncclGetVersion(&version);
  if (gpus.count > 0 && version < kMinNcclVersion) {
    return {.problem =
                fmt::format("the library that loads is {}, and {} or later is needed",
                            library_name("NCCL", version), library_name("NCCL", kMinNcclVersion))};
  }
  gpus.libraries += ", " + library_name("NCCL", version);
  return gpus;
}

std::unique_ptr<Transport> make_nccl_transport(Rendezvous& rendezvous, HostWait wait) {
  return std::make_unique<NcclTransport>(rendezvous, std::move(wait));
}

}  // namespace grappe::cuda
