// Times each distinct kernel within a probe, which is a training program with repeats removed.
#include "runtime/measure_costs.h"

#include <cmath>
#include <set>

#include "backend/even_routing.h"
#include "backend/reference/matrix.h"
#include "base/json.h"
#include "base/statistics.h"
#include "base/stopwatch.h"
#include "base/token.h"
#include "comm/bandwidth.h"
#include "comm/host_group.h"
#include "io/console.h"
#include "runtime/local_workers.h"
#include "runtime/shared_memory_rendezvous.h"

namespace grappe {
namespace {

constexpr double kMinSecondsTimed = 1;  // of each probe
constexpr double kMaxSecondsTimed = 6;
constexpr int kMinPasses = 5;

// A probe holds the kernels of one program that no earlier probe has. They keep their order and
// their addresses, so caches are about as warm as in a real step.
std::vector<Program> make_probes(const Workload& work, std::span<const Plan> plans) {
  std::vector<Program> probes;
  std::set<KernelKey> known;
  for (const Plan& plan : plans) {
    const Layout& layout = plan.layout;
    Workload sample = shortened(work, layout);
    sample.evaluates = false;
    sample.audits = false;
    for (int stage = 0; stage < layout.mesh.pipeline; ++stage) {
      Program program = std::move(plan_rank(sample, layout, layout.rank({.pipeline = stage}))
                                      .programs.at(ProgramKind::train));
      std::vector<Instruction> unseen;
      for (Instruction& instruction : program.instructions) {
        if (instruction.op.has_kernel() && known.insert(instruction.kernel_key()).second)
          unseen.push_back(std::move(instruction));
      }
      program.instructions = std::move(unseen);
      if (!program.instructions.empty()) probes.push_back(std::move(program));
    }
  }
  return probes;
}

class KernelTimer {
 public:
  KernelTimer(const WorkerEnvironment& environment, int workers)
      : environment_(environment),
        workers_(workers),
        everyone_(environment.host_transport, "everyone", environment.rank, workers),
        device_(environment.backend.open(environment.rank)) {}

  // Returns each kernel's time in seconds, averaged over the workers.
  std::vector<float> time_kernels(const Program& probe, int64_t seq_len) {
    std::vector<DeviceMemory> memory;
    const std::vector<Launch> launches = bind(probe, seq_len, memory);
    std::vector<KernelRun> runs;
    runs.reserve(launches.size());
    for (const Launch& launch : launches) {
      // Other kernels of the probe write where its indices are.
      runs.emplace_back(
          [this, kernel = device_->prepare({launch}), &launch, indices = even_routing(launch)] {
            if (!indices.empty())
              device_->upload(std::as_bytes(std::span(indices)), launch.inputs.back().data);
            kernel();
          });
    }
    std::vector<float> seconds(runs.size());
    const Stopwatch all;
    int passes = 0;
    for (; needs_another_pass(passes, all.seconds()); ++passes) {
      const std::unique_ptr<StreamClock> clock = device_->make_stream_clock();
      clock->mark(device_->compute_stream());
      for (const KernelRun& run : runs) {
        run();
        clock->mark(device_->compute_stream());
      }
      device_->synchronize();
      const std::vector<double> marks = clock->seconds();
      if (passes == 0) continue;  // the first pass warms up the libraries
      for (size_t i = 0; i < runs.size(); ++i)
        seconds[i] += static_cast<float>(marks[i + 1] - marks[i]);
    }
    everyone_.sum(seconds);
    for (float& each : seconds) each /= static_cast<float>(workers_ * (passes - 1));
    return seconds;
  }

  Link time_link() {
    const std::unique_ptr<Communicator> communicator = environment_.device_transport.connect(
        process_group_of({.dp_replicate = workers_}, Group::step, environment_.rank));
    const auto median_rate = [&](int64_t bytes) {
      std::vector<double> rates(15);
      for (double& rate : rates) rate = measure_bandwidth(*device_, *communicator, workers_, bytes);
      return median_of(rates);
    };
    const bool is_gpu = environment_.backend.traits().memory_bytes > 0;
    const double bytes_per_s = median_rate(is_gpu ? 128 << 20 : 16 << 20);
    // measure_bandwidth times two all-reduces. With so few bytes, their time is all latency.
    const double small_transfer_s = 2.0 * (workers_ - 1) * 16 / median_rate(int64_t{16} * workers_);
    environment_.exit_barrier();
    return {bytes_per_s, small_transfer_s / 4 / std::ceil(std::log2(workers_))};
  }

 private:
  bool needs_another_pass(int passes, double seconds) {
    const double limit_s = passes < kMinPasses ? kMaxSecondsTimed : kMinSecondsTimed;
    const bool is_enough = seconds > limit_s || passes >= 1000;
    int64_t votes = passes < 2 || !is_enough ? 1 : 0;
    everyone_.sum(std::span(&votes, 1));
    return votes > 0;
  }

  // Allocates the probe's memory and fills it with noise. Memory that was never written would be
  // read from one shared page, and zeros draw less power.
  std::vector<Launch> bind(const Program& probe, int64_t seq_len,
                           std::vector<DeviceMemory>& memory) {
    RegionBases bases;
    RegionSizes sizes = probe.region_sizes();
    for (const auto& [region, bytes] : sizes)
      bases[region] = memory.emplace_back(device_->allocate(bytes)).get();
    std::byte* workspace =
        memory.emplace_back(device_->allocate(workspace_bytes(probe, environment_.backend))).get();

    const auto noise_of = [](DType type) {
      return reference::normal(256, 1024, type, 0.02, 1).encode();
    };
    const std::vector<std::byte> f32_noise = noise_of(DType::f32);
    const std::vector<std::byte> bf16_noise = noise_of(DType::bf16);
    std::vector<Launch> launches;
    for (const Instruction& instruction : probe.instructions) {
      Launch& launch = launches.emplace_back(to_launch(probe, instruction, bases));
      launch.workspace = workspace;
      for (const auto* operands : {&launch.inputs, &launch.outputs}) {
        for (const Operand& operand : *operands) {
          if (operand.type == DType::f32) fill_with_pattern(*device_, operand, f32_noise);
          if (operand.type == DType::bf16) fill_with_pattern(*device_, operand, bf16_noise);
        }
      }
    }
    // Each sequence is one document, which is the most work.
    const Region positions_region = column_region(kPositionsColumn);
    std::vector<int32_t> positions(sizes[positions_region] / sizeof(int32_t));
    for (int64_t i = 0; i < std::ssize(positions); ++i)
      positions[i] = static_cast<int32_t>(i % seq_len);
    if (!positions.empty())
      device_->upload(std::as_bytes(std::span(positions)), bases[positions_region]);
    // An update that changes nothing, and divides by no zero.
    const StepScalars scalars{
        .loss_scale = 1e-3F, .fixed_limit = 1e3F, .weight_keep = 1, .beta2 = 1, .eps = 1};
    if (bases.contains(kScalars))
      device_->upload(std::as_bytes(std::span(&scalars, 1)), bases[kScalars]);
    return launches;
  }

  const WorkerEnvironment& environment_;
  int workers_;
  HostGroup everyone_;
  std::unique_ptr<Device> device_;
};

}  // namespace

CostModel measure_costs(const WorkerSetup& hardware, const Workload& work,
                        std::span<const Plan> plans, const Rates& nominal) {
  const std::vector<Program> probes = make_probes(work, plans);
  SharedMemoryRendezvous rendezvous(64 << 20);
  run_workers(hardware, [&](const WorkerEnvironment& environment) {
    KernelTimer timer(environment, hardware.workers);
    Json results = {{"peak_flops", peak_flops_of(environment.backend, plans.front().layout.type)}};
    StatusLine line;
    for (const Program& probe : probes) {
      if (environment.rank == 0 && line.due())
        line.show(
            fmt::format("timing kernels: {} of {}", results["kernels"].size() + 1, probes.size()));
      results["kernels"].push_back(timer.time_kernels(probe, work.seq_len));
    }
    const Link link = hardware.workers > 1 ? timer.time_link() : nominal.within_machine;
    results["link"] = {link.bytes_per_s, link.latency_s};
    if (environment.rank == 0) rendezvous.put("results", to_text(results));
  });

  const Json results = Json::parse(rendezvous.get("results", 0));
  CostModel costs{nominal};
  costs.rates.within_machine = {results["link"][0], results["link"][1]};
  costs.rates.peak_flops = results["peak_flops"];
  // If there are spare cores, transfers run on those and take no compute time.
  const DeviceTraits device = hardware.backend->traits();
  if (!device.gpu && hardware.workers * (device.threads + 1) <= usable_cores())
    costs.rates.compute_lost_to_transfers = 0;
  for (size_t i = 0; i < probes.size(); ++i) {
    for (size_t k = 0; k < probes[i].instructions.size(); ++k)
      costs.measured_s[probes[i].instructions[k].kernel_key()] = results["kernels"][i][k];
  }
  return costs;
}

}  // namespace grappe
