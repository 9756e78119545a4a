// Locates a fault by comparing the results of the ranks that ran the same check.
#include "runtime/startup_checks.h"

#include <algorithm>
#include <bit>
#include <set>

#include "backend/even_routing.h"
#include "base/version.h"
#include "health/checks/fast_paths.h"
#include "plan/cost_model.h"

namespace grappe {
namespace {

// Libraries and our own kernels also choose their code path by the alignment of addresses.
std::vector<int> alignments_of(const Launch& launch) {
  std::vector<int> alignments;
  for (const auto* operands : {&launch.inputs, &launch.outputs}) {
    for (const Operand& x : *operands)
      alignments.push_back(std::countr_zero(reinterpret_cast<uintptr_t>(x.data) | 256U));
  }
  return alignments;
}

struct CheckResult {
  uint64_t device_kind;
  int64_t has_failed;
};

// Where the fault lies, judged by the ranks that ran the same check.
enum class Cause {
  device,    // another device of the same kind has passed
  machine,   // only other kinds have passed, so its libraries may be at fault
  software,  // none has passed
};

Cause find_cause(std::span<const CheckResult> results, const Worker& worker, bool is_self_test) {
  const Coordinates own = worker.coordinates();
  Cause cause = Cause::software;
  for (int rank = 0; rank < std::ssize(results); ++rank) {
    const Coordinates at = worker.layout().coordinates(rank);
    const bool has_same_shapes =
        at.tensor == own.tensor && at.pipeline == own.pipeline &&
        worker.layout().context_rank(at) == worker.layout().context_rank(own);
    const bool ran_same_check = is_self_test || has_same_shapes;
    if (results[rank].has_failed != 0 || !ran_same_check) continue;
    if (results[rank].device_kind == results[worker.rank()].device_kind) return Cause::device;
    cause = Cause::machine;
  }
  return cause;
}

}  // namespace

std::string try_each_kernel(const RankPlan& plan, const ExecutionResources& resources,
                            const Backend& backend) {
  Device& device = *resources.device;
  std::map<KernelKey, std::set<std::vector<int>>> tried;
  for (const auto& [kind, program] : plan.programs) {
    for (const Instruction& instruction : program.instructions) {
      if (!instruction.op.has_kernel()) continue;
      Launch launch = to_launch(program, instruction, resources.bases);
      launch.workspace = resources.workspace;
      const bool is_new = tried[instruction.kernel_key()].insert(alignments_of(launch)).second;
      if (!is_new) continue;
      if (!has_fast_path(launch.op)) {
        if (const std::vector<int32_t> indices = even_routing(launch); !indices.empty())
          device.upload(std::as_bytes(std::span(indices)), launch.inputs.back().data);
        device.prepare({launch})();
        continue;
      }
      std::string mismatch = check_fast_path(device, launch, backend.workspace_bytes(launch));
      if (!mismatch.empty()) return mismatch;
    }
  }
  return "";
}

void settle_startup_checks(Worker& worker, const WorkerEnvironment& environment,
                           const std::string& mismatch) {
  const bool fails_self_test = !environment.self_test_error.empty();
  const std::string& error = fails_self_test ? environment.self_test_error : mismatch;
  if (!worker.anyone(!error.empty())) return;
  const std::vector<CheckResult> results =
      worker.broadcast(worker.gather(CheckResult{worker.device_kind(), error.empty() ? 0 : 1}));

  const char* check = fails_self_test ? "the self-test" : "the check of its fast paths";
  const Cause cause = find_cause(results, worker, fails_self_test);
  if (!error.empty() && cause == Cause::device)
    environment.report_faulty_device(fmt::format("it fails {}: {}", check, error));
  environment.heartbeat->waiting(environment.exit_barrier);
  if (error.empty()) throw PeerError("another worker's device has failed a check at the start");
  if (cause == Cause::device) fail("its device fails {}", check);  // the quarantine says how
  const std::string numerics = worker.device().numerics();
  const std::string report =
      fmt::format("device ({}) fails {}: {}",
                  numerics.empty() ? environment.backend.traits().model : numerics, check, error);
  if (cause == Cause::machine) fail("its {}", report);
  throw RunError(fmt::format(
      "the {}. No other device passes, so the likely cause is the software, and nothing is "
      "quarantined. Run `grappe doctor`, try other versions of the driver and its libraries, and "
      "report this line for {}",
      report, build_description()));
}

}  // namespace grappe
