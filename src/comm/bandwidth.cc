// Times one all-reduce, after a smaller one as a warm-up.
#include "comm/bandwidth.h"

#include "base/stopwatch.h"
#include "io/console.h"

namespace grappe {

double measure_bandwidth(Device& device, Communicator& communicator, int members, int64_t bytes) {
  const DeviceMemory memory = device.allocate(bytes);
  const auto floats = [&](int64_t count) {
    return Operand{.data = memory.get(), .type = DType::f32, .rows = 1, .columns = count};
  };
  const auto all_reduce = [&](int64_t count) {
    communicator.launch({.op = ops::AllReduce{}, .outputs = {floats(count)}},
                        device.compute_stream());
  };
  const auto seconds_for = [&](int64_t size) {
    const Stopwatch stopwatch;
    all_reduce(size / size_of(DType::f32));
    // A barrier: the sum above can end while this rank's last bytes are still in a socket.
    all_reduce(members);
    device.synchronize();
    return stopwatch.seconds();
  };
  device.launch({.op = ops::Zero{}, .outputs = {floats(bytes / size_of(DType::f32))}});
  seconds_for(bytes / 4);  // waits for the last member, and opens TCP's window
  return 2.0 * (members - 1) / members * static_cast<double>(bytes) / seconds_for(bytes);
}

}  // namespace grappe
