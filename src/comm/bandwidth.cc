#include "comm/bandwidth.h"

#include "base/stopwatch.h"
#include "io/console.h"

namespace grappe {

double measure_bandwidth(Device& device, Communicator& communicator, int members, int64_t bytes) {
  const DeviceMemory memory = device.allocate(bytes);
  const auto sum = [&](int64_t count) {
    communicator.launch({ops::AllReduce{}, {}, {{memory.get(), DType::f32, 1, count}}},
                        device.compute_stream());
  };
  const auto seconds_for = [&](int64_t size) {
    const Stopwatch stopwatch;
    sum(size / size_of(DType::f32));
    sum(members);  // the first can end while this member's last bytes still wait in a socket
    device.synchronize();
    return stopwatch.seconds();
  };
  device.launch({ops::Zero{}, {}, {{memory.get(), DType::f32, 1, bytes / size_of(DType::f32)}}});
  seconds_for(bytes / 4);  // waits for the last member, and opens TCP's window
  return 2.0 * (members - 1) / members * static_cast<double>(bytes) / seconds_for(bytes);
}

}  // namespace grappe
