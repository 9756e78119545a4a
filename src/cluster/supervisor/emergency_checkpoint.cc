// Saves the newest complete snapshot to the run directory, or failing that to a local folder.
#include "cluster/supervisor/emergency_checkpoint.h"

#include <sys/stat.h>

#include <random>
#include <thread>

#include "base/parallel.h"
#include "cluster/control/generation_files.h"
#include "cluster/coordinator/assign_ranks.h"
#include "cluster/supervisor/rescued_checkpoints.h"
#include "data/cache_folder.h"
#include "train/checkpoint_saver.h"

namespace grappe {
namespace {

dev_t mount_of(const Path& path) {
  struct stat status {};
  for (Path folder = std::filesystem::absolute(path);
       ::stat(folder.c_str(), &status) != 0 && folder.has_relative_path();)
    folder = folder.parent_path();
  return status.st_dev;
}

bool shares_mount_with_cache(const RunDirectory& directory) {
  try {
    return !directory.is_in_bucket() && mount_of(cache_folder()) == mount_of(directory.path());
  } catch (const InputError&) {
    return false;  // there is no cache folder
  }
}

// How many other machines are called at once.
constexpr int kCallers = 256;

}  // namespace

EmergencyCheckpoint::EmergencyCheckpoint(const ResolvedRun& run, RunDirectoryIo& leader_io,
                                         SnapshotStore& snapshot_store, PeerClient& peers,
                                         const StorageProbe& storage)
    : run_(run),
      leader_io_(leader_io),
      snapshot_store_(snapshot_store),
      peers_(peers),
      storage_(storage),
      is_cache_on_same_mount_(shares_mount_with_cache(run.directory)) {}

EmergencyCheckpoint::Survey EmergencyCheckpoint::survey(const std::set<std::string>& addresses,
                                                        const std::string& own_address) {
  Survey found{{{.id = "", .address = own_address, .snapshots = snapshot_store_.list()}}};
  const std::vector<std::string> all(addresses.begin(), addresses.end());
  std::mutex mutex;
  for_each_index(std::ssize(all), kCallers, [&](int64_t index) {
    std::unique_lock lock(mutex);
    if (!found.saver.empty()) return;
    lock.unlock();
    try {
      const PeerClient::Holdings holdings = peers_.list_snapshots(all[index]);
      lock.lock();
      found.holders.push_back({.id = "", .address = all[index], .snapshots = holdings.snapshots});
      if (holdings.is_saving) found.saver = all[index];
    } catch (const PeerError&) {
      lock.lock();
      found.is_complete = false;
    }
  });
  return found;
}

// Two machines that begin at once both back off, for random times. While another saves, only that
// one is asked.
EmergencyCheckpoint::Survey EmergencyCheckpoint::await_turn(const std::set<std::string>& addresses,
                                                            const std::string& own_address) {
  std::string saver;
  for (std::random_device random;;
       std::this_thread::sleep_for(std::chrono::milliseconds(50 + random() % 200))) {
    if (!saver.empty() && !survey({saver}, own_address).saver.empty()) continue;
    saver = survey(addresses, own_address).saver;
    if (!saver.empty()) continue;
    snapshot_store_.set_saving(true);
    if (Survey found = survey(addresses, own_address); found.saver.empty()) return found;
    snapshot_store_.set_saving(false);
  }
}

EmergencyCheckpoint::Result EmergencyCheckpoint::run(const Member& self, Directive lineage,
                                                     int64_t saved_step,
                                                     std::set<std::string> addresses) {
  addresses.erase(self.address);
  const Survey found = await_turn(addresses, self.address);
  Members holders;
  for (const Member& holder : found.holders) holders.push_back(&holder);

  std::string refusal = storage_.problems()[Outage::directory];
  // Does nothing once the directory is unusable. An error makes it so, and is kept in `refusal`.
  const auto in_directory = [&](const std::function<void(const RunDirectory&)>& work) {
    try {
      if (refusal.empty()) work(run_.directory);
    } catch (const Superseded&) {
      refusal = "another generation has taken the run directory";
    } catch (const std::exception& error) {
      refusal = error.what();
    }
  };
  RankAssignment assignment;
  int64_t fence_holder = 0;
  in_directory([&](const RunDirectory& directory) {
    fence_holder = directory.fence(0).holder();
    assignment = read_assignment(directory.fence(fence_holder)).value_or(RankAssignment());
    saved_step = std::max(saved_step, directory.checkpoints().newest_step());
  });
  // Other machines' workers may be training, and must keep the directory.
  if (!assignment.plan.empty() && assignment.ranks_of(self.id) == nullptr) {
    if (peers_.answers(assignment.machines[0].address)) return {Result::Kind::in_use};
    refusal = "machines that do not answer may still be using the run directory";
  }
  if (assignment.directive.last_loaded > lineage.last_loaded) lineage = assignment.directive;

  const std::vector<SnapshotId> snapshots = complete_snapshots(holders, lineage);
  const auto tell_the_others = [&](const WriteFence& fence) {
    assignment.is_saved_in_emergency = true;
    write_assignment(fence, assignment);
  };
  if (snapshots.empty() || snapshots[0].step <= saved_step) {
    if (assignment.is_saved_in_emergency) return {};
    if (found.is_complete) {
      // Once this machine has left, the others could not find this out for themselves.
      in_directory(
          [&](const RunDirectory& directory) { tell_the_others(directory.fence(fence_holder)); });
      return {};
    }
    const bool holds_newer =
        std::ranges::any_of(found.holders[0].snapshots, [&](const HeldSnapshot& held) {
          return lineage.trusts(held.name.set) && held.name.set.step > saved_step;
        });
    if (!holds_newer) return {};
    return {Result::Kind::lost, "it holds only a part of the state, and cannot reach the others"};
  }
  in_directory([&](const RunDirectory& directory) {
    const int64_t generation = fence_holder + 1;
    leader_io_.claim(generation);
    write(directory, generation, lineage, snapshots[0], holders, true);
    tell_the_others(directory.fence(generation));
  });
  return refusal.empty() ? Result() : write_elsewhere(lineage, snapshots[0], holders, refusal);
}

void EmergencyCheckpoint::write(const RunDirectory& directory, int64_t generation,
                                const Directive& lineage, const SnapshotId& set,
                                const Members& holders, bool shares_out) {
  const Stopwatch stopwatch;
  const std::vector<SnapshotHolders> parts = holders_of(set, holders);
  const auto open_part = [&](int part) { return peers_.open_snapshot({set, part}, parts[part]); };
  WorkerTask task{.generation = generation,
                  .spec = run_.phase_of(set.step).spec,
                  .step = set.step,
                  .recent = recent_steps_of(*open_part(0))};
  task.spec.numerics = decode_numerics(lineage.choices);
  RunLog log = resume_log(run_, directory, task).first;

  std::vector<std::string> savers;
  for (const Member* holder : holders) savers.push_back(holder->address);
  if (!shares_out) savers.resize(1);
  const std::vector<std::vector<int>> shares = share_out_parts(parts, savers);
  const CheckpointStore store = directory.checkpoints(generation);
  Manifest manifest = store.begin(set.step, task.spec, set.parts, random_hex(8));
  const auto write_part = [&](int64_t saver, int part) {
    try {
      if (saver > 0)
        return peers_.write_shard(savers[saver], {{set, part}, generation, manifest.id});
    } catch (const PeerError&) {  // NOLINT(bugprone-empty-catch): this machine writes it instead
    }
    return store.write_shard(manifest, part, parts_of_shard(open_part(part)));
  };
  try {
    std::atomic<int64_t> bytes = 0;
    for_each_index(std::ssize(savers), kCallers, [&](int64_t saver) {
      for (const int part : shares[saver]) bytes += write_part(saver, part);
    });
    manifest.bytes = bytes;
    commit_checkpoint(run_.config, directory, generation, manifest, log, stopwatch);
  } catch (const std::exception&) {
    for (int part = 0; part < set.parts; ++part) store.remove_shard(manifest, part);
    throw;
  }
}

int64_t write_ordered_shard(const ResolvedRun& run, const StorageProbe& storage,
                            const ShardOrder& order, const std::shared_ptr<const Readable>& part) {
  if (storage.problems().contains(Outage::directory)) fail("that it lacks the run directory");
  const CheckpointStore store = run.directory.checkpoints(order.generation);
  const SnapshotId& set = order.name.set;
  return store.write_shard(store.begin(set.step, run.phase_of(set.step).spec, set.parts, order.id),
                           order.name.part, parts_of_shard(part));
}

EmergencyCheckpoint::Result EmergencyCheckpoint::write_elsewhere(const Directive& lineage,
                                                                 const SnapshotId& set,
                                                                 const Members& holders,
                                                                 const std::string& refusal) {
  std::vector<std::function<Path()>> parents = {
      [] { return std::filesystem::temp_directory_path(); }};
  const bool cache_hangs = is_cache_on_same_mount_ && storage_.hang_detector()();
  if (!cache_hangs) parents.insert(parents.begin(), cache_folder);
  for (const auto& parent : parents) {
    Path path;
    try {
      path = make_rescue_folder(parent(), run_.directory, set.step);
      const RunDirectory other(path);
      const File lock = other.claim("");
      run_.describe_in(other);
      other.fence(1).take();
      other.fence(1).secure();
      write(other, 1, lineage, set, holders, false);
      std::filesystem::copy_file(other.metrics_file(),
                                 rescued_metrics_file(other, set.step).path());
      return {
          Result::Kind::elsewhere,
          fmt::format("{}. So step {} is saved on {} instead. To go on from it, run `{}` once the "
                      "run directory is back",
                      refusal, set.step, host_name(), copy_back_command(path, run_.directory))};
    } catch (const std::exception& error) {
      note("warning: {}", error.what());
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
  }
  return {Result::Kind::lost, refusal};
}

}  // namespace grappe
