// Builds the branch in a temporary folder, with hard links where it can, and then renames it.
#include "checkpoint/branch.h"

#include <fstream>

#include "io/json_file.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr const char* kBranchFile = "branch.json";

// A checkpoint's files never change, so the two runs can share them.
void link_or_copy(const Path& from, const Path& to) {
  std::error_code other_volume;
  std::filesystem::create_hard_link(from, to, other_volume);
  if (other_volume) std::filesystem::copy_file(from, to);
  sync_path(to);
}

void copy_folder(const Path& from, const Path& to) {
  if (!std::filesystem::exists(from)) return;
  make_folders(to);
  for (const auto& entry : std::filesystem::directory_iterator(from)) {
    if (entry.is_regular_file()) link_or_copy(entry, to / entry.path().filename());
  }
  sync_path(to);
}

void copy_metrics(const RunDirectory& parent, int64_t step, const RunDirectory& branch) {
  AtomicFile copy(branch.metrics_file());
  std::ifstream lines(parent.metrics_file());
  for (std::string line; std::getline(lines, line);) {
    const Json line_step = member(Json::parse(line, nullptr, false), "step");
    if (line_step.is_number() && line_step <= step) copy.file().write(line + "\n");
  }
  copy.commit();
}

void fill_branch(const RunDirectory& parent, const Checkpoint& checkpoint,
                 const RunDirectory& branch) {
  const int64_t step = checkpoint.step();
  RunDescription description = parent.description();
  description.id = random_hex(8);
  write_file_atomically(branch.path() / "run.json", encode_run_description(description));
  write_json_file(branch.path() / kBranchFile,
                  {{"parent", std::filesystem::canonical(parent.path())}, {"step", step}});
  copy_folder(parent.checkpoint_folder(step), branch.checkpoint_folder(step));
  copy_folder(parent.model_folder(), branch.model_folder());
  copy_folder(seen_tokens_file(parent, "").parent_path(),
              seen_tokens_file(branch, "").parent_path());
  copy_metrics(parent, step, branch);
  // A branch's first checkpoint was made with its own parent's settings.
  const Path settings =
      branch_step(parent) == step ? parent_settings_file(parent) : parent.settings_file();
  if (std::filesystem::exists(settings)) link_or_copy(settings, parent_settings_file(branch));
}

}  // namespace

int64_t make_branch(const RunDirectory& parent, std::optional<int64_t> step, const Path& out) {
  const Path path = (std::filesystem::absolute(out) / "").lexically_normal().parent_path();
  if (std::filesystem::exists(path) &&
      !(std::filesystem::is_directory(path) && std::filesystem::is_empty(path))) {
    reject("{} exists. Give a new or empty folder for the branch", out.string());
  }
  const Checkpoint checkpoint = parent.open_checkpoint(step);
  const RunDirectory unfinished(
      path.parent_path() / fmt::format(".{}.{}.partial", path.filename().string(), random_hex(4)));
  make_folders(unfinished.path());
  try {
    fill_branch(parent, checkpoint, unfinished);
    // A running parent may have pruned the checkpoint during the copy.
    unfinished.checkpoints().open(checkpoint.step(), Checkpoint::Verify::on_read);
    rename_durably(unfinished.path(), path);
  } catch (...) {
    std::filesystem::remove_all(unfinished.path());
    throw;
  }
  return checkpoint.step();
}

std::optional<int64_t> branch_step(const RunDirectory& run) {
  const Path file = run.path() / kBranchFile;
  if (!std::filesystem::exists(file)) return std::nullopt;
  return reading_json(file.native(),
                      [&] { return read_json_object(file).at("step").get<int64_t>(); });
}

Path parent_settings_file(const RunDirectory& run) { return run.path() / "parent-settings.toml"; }

Path seen_tokens_file(const RunDirectory& run, const std::string& hash) {
  return run.path() / "seen" / (hash + ".bin");
}

}  // namespace grappe
