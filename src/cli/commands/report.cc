// `grappe report`: write a run's dashboard as one HTML file.
#include <optional>
#include <string>

#include "cli/command_line.h"
#include "cli/find_run.h"
#include "cli/run_options.h"
#include "config/run_file.h"
#include "dashboard/overview.h"
#include "dashboard/page.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe::cli {
namespace {

struct ReportArguments {
  RunDirArguments run;
  std::optional<std::string> out;
};

void add_report_options(CLI::App& command, ReportArguments& arguments) {
  add_run_dir(command, arguments.run);
  add_text(command, "--out", arguments.out, "FILE",
           "Or - for standard output (default: report.html in the run directory)");
}

ExitCode write_report(const ReportArguments& arguments) {
  const RunDirectory run = require_run(arguments.run);
  const std::string page = report_page(Overview(run).whole());
  if (arguments.out == "-") {
    write_result(page);
    return ExitCode::done;
  }
  Path path = arguments.out ? checked_location(*arguments.out) : run.path();
  if (Location(path).is_folder()) path /= "report.html";
  if (std::filesystem::is_other(path))
    reject("{} is no file. `--out -` prints the page", path.string());
  // Write through a symbolic link rather than replace it. Only an earlier report may be
  // overwritten, so that a typo cannot destroy a run file or the metrics.
  const Location file = canonical_location(path);
  if (std::filesystem::is_symlink(file.path()))
    reject("{} is a link that leads nowhere", path.string());
  if (file.info().value_or(FileInfo()).size > 0 &&
      file.first_line() != page.substr(0, page.find('\n')))
    reject("{} exists, and is no earlier report. Choose another --out", path.string());
  file.at(file.path().parent_path()).make_folders();
  file.write(page);
  write_result(path.string() + "\n");
  return ExitCode::done;
}

}  // namespace

void add_report(CommandLine& line) {
  line.add({.name = "report",
            .summary = "Write a run's dashboard as one HTML file",
            .example = "runs/demo --out demo.html"},
           add_report_options, write_report);
}

}  // namespace grappe::cli
