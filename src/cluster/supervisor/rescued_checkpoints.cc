// Each is a run directory of its own, in the cache folder or the temporary one.
#include "cluster/supervisor/rescued_checkpoints.h"

#include "data/cache_folder.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr const char* kRescuedFolder = "grappe-rescued";
constexpr const char* kOriginFile = "origin";

void warn_of_those_under(const Path& parent, const RunDirectory& run) {
  if (!std::filesystem::exists(private_folder_path(parent, kRescuedFolder))) return;
  for (const Path& rescued : entries_of(private_folder(parent, kRescuedFolder))) {
    if (first_line(rescued / kOriginFile) != absolute_location(run.path()).string()) continue;
    const int64_t step = RunDirectory(rescued).checkpoints().newest_step();
    if (step <= std::max<int64_t>(0, run.checkpoints().newest_step())) continue;
    note(
        "warning: step {} of this run was saved in {} in an emergency, and the run directory lacks "
        "it. To go on from it, stop the run and run `{}`. Or else delete that folder",
        step, rescued.string(), copy_back_command(rescued, run));
  }
}

}  // namespace

Path make_rescue_folder(const Path& parent, const RunDirectory& run, int64_t step) {
  Path folder = std::filesystem::absolute(private_folder(parent, kRescuedFolder)) /
                fmt::format("step-{}-{}", step, random_hex(4));
  make_folders(folder);
  write_file_atomically(folder / kOriginFile, absolute_location(run.path()).string() + "\n");
  return folder;
}

std::string copy_back_command(const Path& rescued, const RunDirectory& run) {
  const std::string from = rescued / "checkpoints";
  if (!run.is_in_bucket()) return fmt::format("cp -a {:?} {:?}", from, (run.path() / ".").string());
  return fmt::format("aws s3 cp --recursive {:?} {:?}", from,
                     (run.path() / "checkpoints").string());
}

void warn_of_rescued_checkpoints(const RunDirectory& run) {
  for (const bool is_cache : {true, false}) {
    try {
      const Path parent = is_cache ? cache_folder() : std::filesystem::temp_directory_path();
      warn_of_those_under(std::filesystem::absolute(parent), run);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nothing was saved there
    }
  }
}

}  // namespace grappe
