// The interfaces that every back end implements: a device with its memory, streams, events and
// kernel launches, and the traits that the planner reads.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/gpu_inventory.h"
#include "base/dtype.h"
#include "base/interface.h"
#include "ir/op.h"

namespace grappe {

// A matrix in device memory.
struct Operand {
  std::byte* data = nullptr;
  DType type = DType::f32;
  int64_t rows = 0;
  int64_t columns = 0;

  int64_t size() const { return rows * columns; }
  int64_t bytes() const { return size() * size_of(type); }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

// An instruction with its addresses filled in. The op's definition names its operands.
struct Launch {
  Op op;
  std::vector<Operand> inputs{};
  std::vector<Operand> outputs{};
  std::byte* workspace = nullptr;  // Backend::workspace_bytes of scratch
  bool is_unfused = false;         // forces the unfused path, to check a fused kernel against

  // For RoPE and attention: each row's position in its document. Null without document masking.
  const int32_t* positions() const {
    return inputs.back().type == DType::i32 ? inputs.back().as<const int32_t>() : nullptr;
  }
  OperandTypes operand_types() const;
};

// Throws. A kernel calls it for an operand type that it does not support.
[[noreturn]] void fail_on_type(const Launch& launch, DType type);

// A point in a stream's work.
class Event : public Interface<Event> {};

// A queue of work that runs in order, concurrently with other streams.
class Stream : public Interface<Stream> {
 public:
  virtual void record(Event& event) = 0;
  // Later work on this stream waits for the point that the event holds at the time of the call.
  virtual void wait(const Event& event) = 0;
};

using DeviceMemory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// Unpins the host memory when it is destroyed.
using HostPin = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// An op that runs, but not by its fastest kernel.
struct SlowPath {
  std::string op;
  std::string cause;

  bool operator==(const SlowPath&) const = default;
};

// Launches a fixed sequence of kernels.
using KernelRun = std::function<void()>;

// Adds up the time that a device spends in kernels.
class WorkClock : public Interface<WorkClock> {
 public:
  virtual void time(const KernelRun& kernels) = 0;
  // The total of the runs that have finished. It does not wait for the others.
  virtual double seconds() = 0;
};

// Records the times at which a device's streams reach marked points.
class StreamClock : public Interface<StreamClock> {
 public:
  virtual void mark(Stream& stream) = 0;
  // The time of each mark, relative to the first. The streams must have reached all marks.
  virtual std::vector<double> seconds() const = 0;
};

class Device : public Interface<Device> {
 public:
  // Zeroed, and aligned to at least 256 bytes.
  virtual DeviceMemory allocate(int64_t bytes) = 0;

  // For offloaded state: zeroed host memory that the device can copy asynchronously.
  virtual DeviceMemory allocate_on_host(int64_t bytes) { return allocate(bytes); }
  // Queues an ops::Copy. The default suits HostStreams.
  virtual void copy(const Launch& launch, Stream& stream);
  // Ordered on the compute stream. The caller may reuse `from` on return.
  virtual void upload(std::span<const std::byte> from, std::byte* to) = 0;
  // Waits for the compute stream.
  virtual void download(const std::byte* from, std::span<std::byte> to) = 0;
  // For memory that no kernel is writing. Any thread may call it, and it does not wait for the
  // compute stream.
  virtual void download_idle(const std::byte* from, std::span<std::byte> to) = 0;
  // Makes later calls of download_idle wait for the work queued on the compute stream so far,
  // but not for later work.
  virtual void mark_idle() {}
  // Waits as download_idle would, for a caller that then reads offloaded state.
  virtual void await_idle() {}
  // Lets download_idle copy straight into this memory. Null where that is no faster, or where
  // the driver refuses. The device must be idle, since the driver may wait for its kernels.
  virtual HostPin pin(std::span<std::byte> /*memory*/) { return nullptr; }
  virtual void synchronize() = 0;

  // Everything besides DeviceTraits::model that affects bitwise reproducibility.
  virtual std::string numerics() const { return ""; }
  // The prepared kernels that a library rejected although the plan relied on it.
  virtual std::vector<SlowPath> refusals() const { return {}; }

  virtual Stream& compute_stream() = 0;
  virtual std::unique_ptr<Stream> make_stream() = 0;
  virtual std::unique_ptr<Event> make_event() = 0;
  // The default suits a device whose launches are synchronous.
  virtual std::unique_ptr<WorkClock> make_clock();
  // The default suits HostStreams.
  virtual std::unique_ptr<StreamClock> make_stream_clock();

  // Queues a kernel on the compute stream.
  virtual void launch(const Launch& launch) = 0;
  // Prepares kernels that always run back to back: it does their allocations and look-ups once,
  // ahead of any launch. No KernelRun may be in progress. Once any has been run, later calls must
  // bring no new shapes.
  virtual KernelRun prepare(std::vector<Launch> launches) {
    return [this, launches = std::move(launches)] {
      for (const Launch& each : launches) launch(each);
    };
  }
};

// Fills the operand by uploading the pattern repeatedly.
void fill_with_pattern(Device& device, const Operand& operand, std::span<const std::byte> pattern);

struct DeviceTraits {
  std::string model;  // results are bitwise equal where this and `libraries` are equal
  std::string description;
  std::string libraries{};
  int threads = 1;               // host threads for each worker
  int64_t overhead_bytes = 0;    // device memory for libraries, stacks and buffers
  int64_t group_bytes = 0;       // extra, for each process group that a worker is in
  int64_t link_bytes = 0;        // replaces group_bytes for a pipeline link
  int64_t host_group_bytes = 0;  // replaces group_bytes for a HostGroup
  int64_t reserved_bytes = 0;    // extra address space, mostly untouched: only a ulimit counts it
  int64_t memory_bytes = 0;      // of each device; 0 where devices share the host's memory
  int64_t margin_bytes = 0;      // the part of memory_bytes that no plan may use
  DType preferred_type = DType::f32;
  int64_t micro_batch_tokens = 0;       // a larger micro-batch is no faster
  int head_rows = 0;                    // as in Layout
  bool recomputes_elementwise = false;  // as in Layout
  size_t kernels_per_run = 4;           // a worker can pause only between KernelRuns
  // Set for the CUDA back end, whose launches are asynchronous.
  std::optional<GpuKind> gpu{};

  int64_t usable_bytes() const { return memory_bytes - margin_bytes; }
};

DeviceTraits gpu_traits(const std::string& model, int64_t free_bytes, const GpuKind& kind);

// A kind of device. The planner needs only this, and opens no device.
class Backend : public Interface<Backend> {
 public:
  virtual DeviceTraits traits() const = 0;
  // Reads shapes and types, not addresses.
  virtual int64_t workspace_bytes(const Launch& launch) const = 0;
  virtual std::unique_ptr<Device> open(int index) const = 0;
  // Measures one device in a few milliseconds. Returns 0 if the back end cannot do that.
  virtual double measure_peak_flops(DType /*type*/) const { return 0; }
};

}  // namespace grappe
