// Tests and measures each device for `grappe doctor`: its ops, matmul rate, memory and sensors.
// Each device is checked in a subprocess, so that a crash or a hang is reported as its error.
#include <algorithm>
#include <list>

#include "backend/reference/matrix.h"
#include "base/random.h"
#include "base/stopwatch.h"
#include "doctor/checks.h"
#include "health/checks/self_test.h"
#include "health/sensors/sensors.h"
#include "io/console.h"
#include "io/system.h"
#include "runtime/subprocess_call.h"

namespace grappe {
namespace {

constexpr double kDeviceTimeoutSeconds = 180;
constexpr int kSelfTestScale = 5;

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

// The fastest of as many runs as fit in a second, and of at least three.
double best_seconds(Device& device, const KernelRun& run) {
  double best_s = INFINITY;
  int runs = 0;
  for (const Stopwatch all; runs < 3 || all.seconds() < 1; ++runs) {
    const Stopwatch one;
    run();
    device.synchronize();
    best_s = std::min(best_s, one.seconds());
  }
  return best_s;
}

double matmul_flops(const Backend& backend, Device& device, int64_t size) {
  const DType type = backend.traits().preferred_type;
  const std::vector<std::byte> rows = reference::normal(64, size, type, 1, 1).encode();
  const int64_t bytes = size * size * size_of(type);
  const DeviceMemory in = device.allocate(bytes);
  const DeviceMemory out = device.allocate(bytes);
  const Operand x{in.get(), type, size, size};
  fill_with_pattern(device, x, rows);
  Launch launch{.op = ops::Linear{}, .inputs = {x, x}, .outputs = {{out.get(), type, size, size}}};
  const DeviceMemory workspace = device.allocate(backend.workspace_bytes(launch));
  launch.workspace = workspace.get();
  return 2 * std::pow(size, 3) / best_seconds(device, device.prepare({launch}));
}

// Copies a pattern from block to block through all the memory, and then its complement. A bit that
// is wrong anywhere is wrong in the last block, and one that decays later shows in its block's
// checksum.
Json check_memory(Device& device, int64_t bytes) {
  const int64_t words = std::min<int64_t>(bytes / 4, 128 << 20) / size_of(DType::i64);
  std::vector<DeviceMemory> blocks(bytes / (words * size_of(DType::i64)));
  for (DeviceMemory& block : blocks) block = device.allocate(words * size_of(DType::i64));
  const DeviceMemory totals = device.allocate(sizeof(StepTotals));
  const auto block = [&](size_t i) { return Operand{blocks[i].get(), DType::i64, 1, words}; };
  const auto checksum = [&](size_t i) {
    std::array<int64_t, kTotalsWords> sums{};
    device.upload(std::as_bytes(std::span(sums)), totals.get());
    device.launch({ops::SumSquares{}, {block(i)}, {{totals.get(), DType::i64, 1, kTotalsWords}}});
    device.download(totals.get(), std::as_writable_bytes(std::span(sums)));
    return sums;
  };

  std::vector<uint64_t> pattern(words);
  std::vector<uint64_t> last(words);
  const RandomStream random(0, "memory");
  bool is_sound = true;
  double seconds = 0;
  for (const uint64_t flip : {uint64_t{0}, ~uint64_t{0}}) {
    for (int64_t i = 0; i < words; ++i) pattern[i] = random.bits(i) ^ flip;
    device.upload(std::as_bytes(std::span(pattern)), blocks[1].get());
    device.synchronize();
    const Stopwatch stopwatch;
    for (size_t i = 2; i < blocks.size(); ++i)  // block 0 holds zeros
      device.launch({ops::Add{}, {block(i - 1), block(0)}, {block(i)}});
    device.synchronize();
    seconds = stopwatch.seconds();
    device.download(blocks.back().get(), std::as_writable_bytes(std::span(last)));
    is_sound &= last == pattern;
    const auto first = checksum(1);
    for (size_t i = 2; i < blocks.size(); ++i) is_sound &= checksum(i) == first;
  }
  // Each add reads two blocks and writes one.
  const auto moved = static_cast<double>(3 * (std::ssize(blocks) - 2) * block(0).bytes());
  return {{"memory_tested_bytes", std::ssize(blocks) * block(0).bytes()},
          {"memory_is_sound", is_sound},
          {"memory_bytes_per_s", std::llround(moved / seconds)}};
}

Json sensor_figures(Sensors& sensors, const Reading& reading, size_t zone) {
  const std::optional<PowerLimit> limit = sensors.power_limit(zone);
  Json remedies = Json::object();
  if (!reading.watts) remedies["power"] = sensors.remedy(true);
  if (!reading.celsius) remedies["temperature"] = sensors.remedy(false);
  return {{"watts", or_null(reading.watts)},
          {"temperature_c", or_null(reading.celsius)},
          {"throttling", reading.throttle ? Json(name_of(*reading.throttle)) : Json()},
          {"ecc_errors", or_null(reading.ecc_errors)},
          {"power_limit_w", limit ? Json(limit->watts) : Json()},
          {"fault", reading.fault.empty() ? Json() : Json(reading.fault)},
          {"sensor_cures", remedies}};
}

Json check_device(const WorkerSetup& hardware, int index) {
  const Backend& backend = *hardware.backend;
  const DeviceTraits traits = backend.traits();
  const bool is_gpu = traits.memory_bytes > 0;
  const std::unique_ptr<Sensors> sensors = hardware.open_sensors();
  Json figures = {{"ops_wrong", Json::array()}};
  for (const DType type : {DType::f32, DType::bf16}) {
    const std::vector<std::string> mismatches = run_self_test(backend, index, type, kSelfTestScale);
    figures["ops_checked"] = Op::all_with_kernels().size();
    for (const std::string& error : mismatches) figures["ops_wrong"].push_back(error);
  }

  const std::unique_ptr<Device> device = backend.open(index);
  const MemoryLimits host = memory_limits();
  const int64_t free_bytes =
      is_gpu ? traits.memory_bytes : std::min(host.machine_bytes, host.process_bytes);
  const std::string fault_so_far = sensors->read().at(hardware.zone_of(index)).fault;
  const int64_t size = free_bytes > 8'000'000'000 && is_gpu ? 8192 : 1024;
  figures["product_flops"] = std::llround(matmul_flops(backend, *device, size));
  figures["product_type"] = name_of(traits.preferred_type);
  // Read right after the matmuls, so that power and temperature are those under load.
  Reading reading = sensors->read().at(hardware.zone_of(index));
  if (reading.fault.empty()) reading.fault = fault_so_far;
  figures.update(sensor_figures(*sensors, reading, hardware.zone_of(index)));
  figures["memory_free_bytes"] = free_bytes;
  const int64_t test_bytes =
      is_gpu ? free_bytes - traits.overhead_bytes : std::min<int64_t>(free_bytes / 4, 512 << 20);
  figures.update(check_memory(*device, std::max<int64_t>(1 << 20, test_bytes)));
  return figures;
}

}  // namespace

Json check_devices(const WorkerSetup& hardware) {
  std::list<SubprocessCall> calls;
  for (int index = 0; index < hardware.workers; ++index)
    calls.emplace_back([&] { return check_device(hardware, index); });
  Json devices = Json::array();
  for (SubprocessCall& call : calls) {
    const auto index = static_cast<int>(devices.size());
    const bool is_gpu = !hardware.gpu_uuids.empty();
    Json device = {{"device", is_gpu ? hardware.device_name(index) : "cpu"},
                   {"model", hardware.backend->traits().description},
                   {"libraries", is_gpu ? Json(hardware.backend->traits().libraries) : Json()},
                   {"uuid", is_gpu ? Json(hardware.gpu_uuids[index]) : Json()}};
    try {
      device.update(call.answer(kDeviceTimeoutSeconds));
    } catch (const std::exception& error) {
      device["error"] = error.what();
    }
    devices.push_back(std::move(device));
  }
  return devices;
}

}  // namespace grappe
