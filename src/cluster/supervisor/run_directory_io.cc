// All writes go through the generation's fence, so a deposed leader cannot change the directory.
#include "cluster/supervisor/run_directory_io.h"

#include <unistd.h>
#include <fstream>
#include "base/text.h"
#include "checkpoint/branch.h"
#include "cluster/control/generation_files.h"
#include "io/console.h"
#include "plan/host_memory.h"
#include "plan/plan_text.h"
#include "resolve/resume_checks.h"

namespace grappe {

namespace {

// Of this process, which the fork servers and the workers share.
int64_t resident_bytes() {
  int64_t all_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> all_pages >> resident_pages;
  return resident_pages * ::sysconf(_SC_PAGESIZE);
}

}  // namespace

// Runs `work`. If it fails because a later generation has the directory, or because the mount is
// gone, that is thrown instead, so that the failure is not mistaken for damaged files.
template <class Work>
auto RunDirectoryIo::fenced(const Work& work) {
  try {
    return work();
  } catch (const std::exception&) {
    if (const int64_t holder = fence_->holder(); holder > fence_->generation())
      throw Superseded{holder};
    run_.directory.require_there();
    throw;
  }
}

void RunDirectoryIo::take_fence(int64_t generation) {
  const bool is_alone = run_.config.cluster.store.endpoints.empty();
  const WriteFence fence = run_.directory.fence(generation);
  run_.directory.require_there();
  if (is_alone && fence_ && fence.holder() > tried_generation_) {
    throw RunError(
        fmt::format("another run has taken over {}, where locks do not keep it out. Let that one "
                    "go on, or choose another run.dir",
                    run_.directory.path().string()));
  }
  tried_generation_ = generation;
  const std::optional<int64_t> before = fence.take();
  if (!before) throw Superseded{fence.holder()};
  // Only a leader's machine writes the logs, and this one has ended its own workers.
  const bool was_held_by_another = *before > 0 && (!fence_ || fence_->generation() != *before);
  may_have_writers_ |= was_held_by_another && (!is_alone || !run_.directory.is_claimed());
  fence_ = fence;
  log_.reset();
}

LeaderIo::Claim RunDirectoryIo::claim(int64_t generation) {
  const RunDirectory& directory = run_.directory;
  if (!fence_ || fence_->generation() != generation) take_fence(generation);
  return fenced([&] {
    fence_->secure();
    directory.take_over_logs(generation, may_have_writers_, may_have_writers_ || !has_described_);
    may_have_writers_ = false;
    if (!has_described_) run_.describe_in(directory);
    has_described_ = true;
    log_.emplace(open_log(directory, generation));
    log_->repair();
    const Json last = last_metrics(directory.metrics_file());
    Claim claim{.previous = read_assignment(*fence_).value_or(RankAssignment()),
                .last_step = member_or<int64_t>(last, "step", 0),
                .step_s = member_or(last, "step_s", 0.0),
                .saved_step = directory.checkpoints().newest_step()};
    fence_->check();  // a missing mount would have read as an empty directory
    return claim;
  });
}

int64_t RunDirectoryIo::saved_step(int64_t trusted_step) {
  return fenced([&]() -> int64_t {
    const CheckpointStore folder = run_.directory.checkpoints(fence_->generation());
    const std::vector<int64_t> steps = folder.steps();
    fence_->check();
    if (steps.empty()) return 0;
    if (steps.back() <= trusted_step) return steps.back();

    // Workers verify what they read. Here only a small checkpoint is read through, and of a large
    // one the shard that a worker has reported.
    constexpr int64_t kQuickToVerify = 64 << 20;
    const DamageReport report = read_damage(*fence_);
    Manifest newest;
    const auto check = [&](int64_t step) {
      const CheckpointShards shards = folder.shards(step);
      newest = shards.manifest();
      if (newest.bytes <= kQuickToVerify) {
        folder.open(step);
      } else if (report.step == step && report.shard < newest.shards) {
        shards.verify(report.shard);
      }
    };
    std::vector<std::pair<int64_t, std::string>> damage;
    const auto find_newest = [&] {
      damage.clear();
      folder.newest_intact(
          check, [&](int64_t step, const std::string& why) { damage.emplace_back(step, why); });
    };
    find_newest();
    if (!damage.empty()) find_newest();  // the storage may only have failed for a moment
    require_same_model(run_.directory, newest.step, newest.run, run_.spec.model);
    if (newest.step != branch_step(run_.directory))
      require_same_data(run_.directory, newest.step, newest.run,
                        run_.phase_of(newest.step).spec.data);
    for (const auto& [step, why] : damage) {
      folder.set_aside(step);
      note("warning: {}; going back to the checkpoint before step {}", why, step);
      log_->add_event("damaged_checkpoint", {{"step", step}, {"reason", why}});
    }
    if (report.step > 0) write_damage(*fence_, {});
    return newest.step;
  });
}

bool RunDirectoryIo::needs_last_evaluation() {
  return run_.phase_of(run_.config.train.last_step()).work.evaluates &&
         !fenced([&] { return log_->has_event("eval", run_.config.train.last_step()); });
}

void RunDirectoryIo::post(const RankAssignment& assignment) {
  fenced([&] {
    if (assignment.is_first) write_session(*fence_, {unix_seconds(), assignment.step});
    write_assignment(*fence_, assignment);
    if (assignment.is_first) announce(assignment);
  });
}

void RunDirectoryIo::announce(const RankAssignment& assignment) {
  const Plan plan = decode_plan(assignment.plan);
  const Layout& layout = plan.layout;
  const std::string device =
      hardware_.resized(assignment.machines[0].workers).backend->traits().description;
  const char* precision = precision_name(layout.type);
  note("layout: {} on {} in {}; {}; up to {} each", count_of(layout.workers(), "worker"), device,
       precision, layout.describe(), format_bytes(plan.memory.peak_bytes));
  const int machines = static_cast<int>(assignment.machines.size());
  const HostMemory memory =
      host_memory(plan, hardware_.backend->traits(), assignment.machines[0].workers, machines);
  const int64_t agent_bytes = resident_bytes();
  const int64_t machine_bytes = memory.workers_bytes + memory.snapshots_bytes + agent_bytes;
  note("memory: up to {} on this machine: {} for its workers, {} for snapshots, {} for the rest",
       format_bytes(machine_bytes), format_bytes(memory.workers_bytes),
       format_bytes(memory.snapshots_bytes), format_bytes(agent_bytes));
  const int64_t batch = run_.phase_after(assignment.step).work.batch;
  if (const int idle = idle_workers(layout, batch); idle > 0) {
    note("warning: train.batch = {} leaves {} without a sequence. Raise it, or use fewer workers",
         batch, count_of(idle, "worker"));
  }
  if (run_.work.has_outer_step() && layout.mesh.diloco == 1) {
    note(
        "warning: parallel.sync_every is above 1 with one replica: it saves no traffic, and its "
        "outer steps still change the result. Use more workers than one replica takes, or set it "
        "to 1");
  }
  const bool can_recover_from_memory =
      layout.workers() > 1 ? plan.takes_snapshots : plan.has_room_for_snapshot;
  if (!can_recover_from_memory) {
    note(
        "warning: there is no memory for {}, so a failure may cost the steps since the last "
        "checkpoint",
        plan.has_room_for_snapshot ? "snapshots" : "a snapshot");
  }
  const auto reached = member_or<int64_t>(last_metrics(run_.directory.metrics_file()), "step", 0);
  log_->add_event("start", {{"step", assignment.step},
                            {"steps_lost", std::max<int64_t>(0, reached - assignment.step)},
                            {"workers", layout.workers()},
                            {"layout", layout.describe()},
                            {"device", device},
                            {"precision", precision},
                            {"parameters", run_.work.model.parameter_count()},
                            {"trained_parameters", trained_parameter_count(run_.work)},
                            {"state_bytes", plan.memory.state_bytes},
                            {"peak_bytes", plan.memory.peak_bytes},
                            {"snapshot_bytes", memory.snapshots_bytes},
                            {"machine_bytes", machine_bytes}});
  if (assignment.step == 0) return;

  note("resuming from step {}", assignment.step);
  const ExactModeSettings before =
      run_.directory.checkpoints().read_manifest(assignment.step).run.numerics;
  if (!layout.exact && !before.exact) return;
  for (const std::string& change :
       differences(before, decode_numerics(assignment.directive.choices))) {
    note("warning: {}, so the bits will differ from those of an unbroken exact run", change);
    log_->add_event("exact_changed", {{"step", assignment.step}, {"change", change}});
  }
}

void RunDirectoryIo::log_failure(const std::string& reason) {
  log_event("failure", {{"reason", reason}, {"ends_run", false}});
}

void RunDirectoryIo::log_device_event(const std::string& host, const DeviceEvent& event) {
  constexpr std::array kKinds = {"quarantine", "straggler", "device_back"};
  log_event(kKinds.at(static_cast<size_t>(event.kind)),
            {{"host", host}, {"device", event.device}, {"reason", event.reason}});
}

void RunDirectoryIo::log_event(std::string_view kind, const Json& details) {
  if (log_) log_->add_event(kind, details);
}

}  // namespace grappe
