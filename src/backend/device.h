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
  bool is_unfused = false;         // asks for the simple path, to check a fused kernel against

  // For RoPE and attention: of each row in its document. Null where a sequence is one document.
  const int32_t* positions() const {
    return inputs.back().type == DType::i32 ? inputs.back().as<const int32_t>() : nullptr;
  }
  OperandTypes operand_types() const;
};

// For a kernel that has no code for an operand's type.
[[noreturn]] void fail_on_type(const Launch& launch, DType type);

// A point in a stream's work.
class Event : public Interface<Event> {};

// Work that runs in order, beside other streams' work.
class Stream : public Interface<Stream> {
 public:
  virtual void record(Event& event) = 0;
  // Later work of this stream waits for the point that the event holds now.
  virtual void wait(const Event& event) = 0;
};

using DeviceMemory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// Unpins host memory when it goes.
using HostPin = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// An op that runs, but not by its fastest kernel.
struct SlowPath {
  std::string op;
  std::string cause;

  bool operator==(const SlowPath&) const = default;
};

using KernelRun = std::function<void()>;

// Adds up the time that a device spends in kernels.
class WorkClock : public Interface<WorkClock> {
 public:
  virtual void time(const KernelRun& kernels) = 0;
  // Of the runs that are done. It does not wait for the others.
  virtual double seconds() = 0;
};

// Notes when a device's streams reach given points of their work.
class StreamClock : public Interface<StreamClock> {
 public:
  virtual void mark(Stream& stream) = 0;
  // Of each mark, since the first. All must have been reached.
  virtual std::vector<double> seconds() const = 0;
};

class Device : public Interface<Device> {
 public:
  // Zeroed, and aligned to at least 256 bytes.
  virtual DeviceMemory allocate(int64_t bytes) = 0;

  // In order with the compute stream. `from` is free again on return.
  virtual void upload(std::span<const std::byte> from, std::byte* to) = 0;
  // Waits for the compute stream.
  virtual void download(const std::byte* from, std::span<std::byte> to) = 0;
  // From any thread, without waiting for the compute stream: for memory that no kernel is writing.
  virtual void download_at_rest(const std::byte* from, std::span<std::byte> to) = 0;
  // Has later calls of download_at_rest wait for the compute stream's work so far, and no more.
  virtual void mark_rest() {}
  // Lets download_at_rest copy straight into this memory. Null where that is no faster, or where
  // the driver refuses. The device must be idle, since the driver may wait for its kernels.
  virtual HostPin pin(std::span<std::byte> /*memory*/) { return nullptr; }
  virtual void synchronize() = 0;

  // All that its results' bits depend on, beyond DeviceTraits::model.
  virtual std::string numerics() const { return ""; }
  // What its libraries have refused of the prepared kernels, though the plan counted on them.
  virtual std::vector<SlowPath> refusals() const { return {}; }

  virtual Stream& compute_stream() = 0;
  virtual std::unique_ptr<Stream> make_stream() = 0;
  virtual std::unique_ptr<Event> make_event() = 0;
  // By default, for a device whose kernels have run when they return.
  virtual std::unique_ptr<WorkClock> make_clock();
  // By default, for streams of the host.
  virtual std::unique_ptr<StreamClock> make_stream_clock();

  // Queues a kernel on the compute stream.
  virtual void launch(const Launch& launch) = 0;
  // For kernels that always run in a row. Does, once, all that launching them would otherwise have
  // to allocate or look up. No run may be under way, and those that follow the first use
  // of any must bring no new shapes.
  virtual KernelRun prepare(std::vector<Launch> launches) {
    return [this, launches = std::move(launches)] {
      for (const Launch& each : launches) launch(each);
    };
  }
};

// Uploads the pattern again and again, until the operand is full.
void fill_with_pattern(Device& device, const Operand& operand, std::span<const std::byte> pattern);

struct DeviceTraits {
  std::string model;  // with `libraries`: results are the same bits where both are equal
  std::string description;
  std::string libraries{};
  int threads = 1;               // of the host, for each worker
  int64_t overhead_bytes = 0;    // of the device's memory, for libraries, stacks and buffers
  int64_t group_bytes = 0;       // more, for each group that a worker is in
  int64_t link_bytes = 0;        // in place of that, for a pipeline link
  int64_t host_group_bytes = 0;  // likewise, for a group of the hosts
  int64_t reserved_bytes = 0;    // more, but mostly untouched, so that only a ulimit counts it
  int64_t memory_bytes = 0;      // of each device; 0 where devices share the host's memory
  int64_t margin_bytes = 0;      // of that, what no plan may use
  DType preferred_type = DType::f32;
  int64_t micro_batch_tokens = 0;       // more at once is no faster
  int head_rows = 0;                    // as in Layout
  bool recomputes_elementwise = false;  // as in Layout
  size_t kernels_per_run = 4;           // a worker can rest only between runs
  // Set for the CUDA back end, whose kernels run while the host goes on.
  std::optional<GpuKind> gpu{};

  int64_t usable_bytes() const { return memory_bytes - margin_bytes; }
};

DeviceTraits gpu_traits(const std::string& model, int64_t free_bytes, const GpuKind& kind);

// A kind of device. Planning needs only this, and opens none.
class Backend : public Interface<Backend> {
 public:
  virtual DeviceTraits traits() const = 0;
  // Reads shapes and types, not addresses.
  virtual int64_t workspace_bytes(const Launch& launch) const = 0;
  virtual std::unique_ptr<Device> open(int index) const = 0;
  // Of one device, in a few milliseconds; 0 where it cannot be had that way.
  virtual double measure_peak_flops() const { return 0; }
};

}  // namespace grappe
