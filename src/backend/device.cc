// Holds the defaults that all back ends share: timers on the host, and the traits of a GPU.
#include "backend/device.h"

#include <algorithm>
#include <deque>

#include "backend/host_stream.h"
#include "base/error.h"
#include "base/stopwatch.h"
#include "io/console.h"

namespace grappe {
namespace {

class HostClock : public WorkClock {
 public:
  void time(const KernelRun& kernels) override {
    const Stopwatch stopwatch;
    kernels();
    seconds_ += stopwatch.seconds();
  }
  double seconds() override { return seconds_; }

 private:
  double seconds_ = 0;
};

class HostStreamClock : public StreamClock {
 public:
  void mark(Stream& stream) override {
    auto& host_stream = dynamic_cast<HostStream&>(stream);
    double* mark = &marks_.emplace_back();
    host_stream.submit([this, mark] { *mark = stopwatch_.seconds(); });
  }
  std::vector<double> seconds() const override {
    std::vector<double> since_first(marks_.begin(), marks_.end());
    for (double& each : since_first) each -= marks_.front();
    return since_first;
  }

 private:
  Stopwatch stopwatch_;
  std::deque<double> marks_;  // a deque, since queued work points to its elements
};

}  // namespace

void Device::copy(const Launch& launch, Stream& stream) {
  dynamic_cast<HostStream&>(stream).submit([from = launch.inputs[0], to = launch.outputs[0].data] {
    std::copy_n(from.data, from.bytes(), to);
  });
}

std::unique_ptr<WorkClock> Device::make_clock() { return std::make_unique<HostClock>(); }

std::unique_ptr<StreamClock> Device::make_stream_clock() {
  return std::make_unique<HostStreamClock>();
}

OperandTypes Launch::operand_types() const {
  OperandTypes types;
  for (const Operand& x : inputs) types.inputs.push_back({x.rows, x.columns, x.type});
  for (const Operand& x : outputs) types.outputs.push_back({x.rows, x.columns, x.type});
  return types;
}

void fail_on_type(const Launch& launch, DType type) {
  fail("{} has no kernel for {}", launch.op.name(), name_of(type));
}

void fill_with_pattern(Device& device, const Operand& operand, std::span<const std::byte> pattern) {
  for (int64_t at = 0; at < operand.bytes(); at += std::ssize(pattern)) {
    device.upload(pattern.first(std::min(std::ssize(pattern), operand.bytes() - at)),
                  operand.data + at);
  }
}

DeviceTraits gpu_traits(const std::string& model, int64_t free_bytes, const GpuKind& kind) {
  return {.model = model,
          .description = model,
          .threads = 4,
          .overhead_bytes = 2'000'000'000,  // the libraries' kernels
          .group_bytes = 850'000'000,       // NCCL's buffers, for 32 channels that connect at once
          .link_bytes = 200'000'000,        // a pipeline link has 4 channels
          .memory_bytes = free_bytes,
          .margin_bytes = free_bytes * 3 / 100,
          .preferred_type = DType::bf16,
          .micro_batch_tokens = 32768,
          .head_rows = 8192,
          .kernels_per_run = 64,
          .gpu = kind};
}

}  // namespace grappe
