// Binds into the container the nearest existing folder of each path that the run uses.
#include "launch/slurm/container.h"

#include <set>

#include "data/cache_folder.h"
#include "interop/hub/repository.h"
#include "launch/slurm/slurm.h"

namespace grappe::slurm {
namespace {

// The longest prefix of a path or a glob pattern that is an existing folder.
Path enclosing_folder(Path path) {
  while (!std::filesystem::is_directory(path)) path = path.parent_path();
  return (path / "").lexically_normal().parent_path();
}

std::set<Path> folders_to_bind(const RunConfig& config) {
  std::vector<Path> paths = {local_folder(config).parent_path(),
                             "",
                             config.model.from,
                             config.data.tokenizer,
                             config.data.chat_template,
                             config.cluster.tls_ca,
                             config.cluster.tls_cert,
                             config.cluster.tls_key,
                             config.cluster.credentials};
  for (const Path& cache : {cache_folder(), HubSettings::from_environment().cache}) {
    paths.push_back(std::filesystem::absolute(cache));
    std::error_code read_only;
    std::filesystem::create_directories(paths.back(), read_only);
  }
  for (const auto* sources : {&config.data.train, &config.data.eval}) {
    for (const DataSource& source : *sources)
      paths.insert(paths.end(), source.paths.begin(), source.paths.end());
  }
  std::set<Path> folders;
  for (const Path& path : paths)
    folders.insert(enclosing_folder(std::filesystem::absolute(config.folder / path)));
  folders.erase("/");
  return folders;
}

}  // namespace

Command trainer_program(const Submission& submission, const RunConfig& config) {
  if (submission.image.empty()) return {own_program()};
  Command words = {"apptainer", "exec"};
  if (submission.gpus) words.emplace_back("--nv");
  for (const Path& folder : folders_to_bind(config)) {
    if (folder.native().find_first_of(",:") != std::string::npos)
      reject("Apptainer cannot bind {}: it has a comma or a colon", folder.string());
    words.push_back("--bind=" + folder.string());
  }
  return words + Command{submission.image, "grappe"};
}

}  // namespace grappe::slurm
