// Builds the branch in a temporary folder, with hard links where it can, and then renames it. In a
// bucket it builds it in place, and run.json comes last.
#include "checkpoint/branch.h"

#include <fstream>

#include "base/parallel.h"
#include "io/json_file.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr const char* kBranchFile = "branch.json";
constexpr const char* kSeenFolder = "seen";

// A checkpoint's files never change, so the two runs can share them.
void link_or_copy(const Location& from, const Location& to) {
  if (from.is_in_bucket() || to.is_in_bucket()) {
    const std::shared_ptr<const Readable> file = from.open(Location::ReadAhead::much);
    return to.write([&](const Append& append) { file->read_chunks(file->size(), append); });
  }
  std::error_code other_volume;
  std::filesystem::create_hard_link(from.path(), to.path(), other_volume);
  if (other_volume) std::filesystem::copy_file(from.path(), to.path());
  sync_path(to.path());
}

void copy_folder(const Location& from, const Location& to) {
  constexpr int kFilesAtOnce = 4;
  if (!from.is_folder()) return;
  to.make_folders();
  const std::vector<Location> entries = from.entries();
  for_each_index(std::ssize(entries), kFilesAtOnce, [&](int64_t index) {
    if (entries[index].is_file())
      link_or_copy(entries[index], to / entries[index].path().filename());
  });
  if (!to.is_in_bucket()) sync_path(to.path());
}

void copy_metrics(const RunDirectory& parent, int64_t step, const RunDirectory& branch) {
  parent.refresh_logs();
  (branch.location() / branch.metrics_file().filename()).write([&](const Append& append) {
    std::ifstream lines(parent.metrics_file());
    for (std::string line; std::getline(lines, line);) {
      const Json line_step = member(Json::parse(line, nullptr, false), "step");
      if (line_step.is_number() && line_step <= step)
        append(std::as_bytes(std::span(line += '\n')));
    }
  });
}

void fill_branch(const RunDirectory& parent, int64_t step, const RunDirectory& branch) {
  write_json_file(branch.location() / kBranchFile,
                  {{"parent", canonical_location(parent.path())}, {"step", step}});
  copy_folder(parent.checkpoint_folder(step), branch.checkpoint_folder(step));
  copy_folder(parent.model_folder(), branch.model_folder());
  copy_folder(parent.location() / kSeenFolder, branch.location() / kSeenFolder);
  copy_metrics(parent, step, branch);
  // A branch's first checkpoint was made with its own parent's settings.
  const Location settings =
      branch_step(parent) == step ? parent_settings_file(parent) : parent.settings_file();
  if (settings.exists()) link_or_copy(settings, parent_settings_file(branch));
  // A running parent may have pruned the checkpoint during the copy.
  branch.checkpoints().open(step, Checkpoint::Verify::on_read);
  RunDescription description = parent.description();
  description.id = random_hex(8);
  (branch.location() / "run.json").write(encode_run_description(description));
}

}  // namespace

int64_t make_branch(const RunDirectory& parent, std::optional<int64_t> step, const Path& out) {
  const Location target = parent.location().at((absolute_location(out) / "").parent_path());
  const Path& path = target.path();
  if (target.exists() && !(target.is_folder() && target.entries().empty()))
    reject("{} exists. Give a new or empty folder for the branch", out.string());
  const Checkpoint checkpoint = parent.open_checkpoint(step);
  const Location unfinished =
      target.is_in_bucket()
          ? target
          : path.parent_path() /
                fmt::format(".{}.{}.partial", path.filename().string(), random_hex(4));
  unfinished.make_folders();
  try {
    fill_branch(parent, checkpoint.step(), RunDirectory(unfinished));
    if (!target.is_in_bucket()) rename_durably(unfinished.path(), path);
  } catch (...) {
    unfinished.remove_all();
    throw;
  }
  return checkpoint.step();
}

std::optional<int64_t> branch_step(const RunDirectory& run) {
  const Location file = run.location() / kBranchFile;
  if (!file.is_file()) return std::nullopt;
  return reading_json(file.string(),
                      [&] { return read_json_object(file).at("step").get<int64_t>(); });
}

Location parent_settings_file(const RunDirectory& run) {
  return run.location() / "parent-settings.toml";
}

Location seen_tokens_file(const RunDirectory& run, const std::string& hash) {
  return run.location() / kSeenFolder / (hash + ".bin");
}

}  // namespace grappe
