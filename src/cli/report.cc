#include "cli/commands.h"
#include "cli/find_run.h"
#include "config/run_file.h"
#include "dashboard/overview.h"
#include "dashboard/page.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe::cli {

ExitCode write_report(const SteerArguments& arguments) {
  const RunDirectory run = require_run(arguments.run_dir, arguments.overrides);
  const std::string page = report_page(Overview(run).whole());
  if (arguments.out == "-") {
    write_result(page);
    return ExitCode::done;
  }
  reject_url(arguments.out.value_or(""));
  Path path = arguments.out.value_or(run.path());
  if (std::filesystem::is_directory(path)) path /= "report.html";
  if (std::filesystem::is_other(path))
    reject("{} is no file. `--out -` prints the page", path.string());
  // A link stays, and a slip must not cost a run file or the metrics.
  const Path file = std::filesystem::weakly_canonical(std::filesystem::absolute(path));
  if (std::filesystem::is_symlink(file)) reject("{} is a link that leads nowhere", path.string());
  if (std::filesystem::exists(file) && std::filesystem::file_size(file) > 0 &&
      first_line(file) != page.substr(0, page.find('\n')))
    reject("{} exists, and is no earlier report. Choose another --out", path.string());
  make_folders(file.parent_path());
  write_file_atomically(file, page);
  write_result(path.string() + "\n");
  return ExitCode::done;
}

}  // namespace grappe::cli
