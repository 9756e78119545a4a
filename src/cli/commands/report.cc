// `grappe report`: write a run's dashboard, or a comparison of several, as one HTML file.
#include <optional>
#include <set>
#include <string>
#include <vector>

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
  std::vector<std::string> runs;
  std::vector<std::string> overrides;
  std::optional<std::string> out;
};

void add_report_options(CLI::App& command, ReportArguments& arguments) {
  command
      .add_option("RUN_DIR", arguments.runs,
                  "Run directories, or their run files. Several are compared")
      ->required()
      ->type_name("");
  add_overrides(command, arguments.overrides);
  add_text(command, "--out", arguments.out, "FILE",
           "Or - for standard output (default: report.html in the run directory, or for several in "
           "the working folder)");
}

// Runs whose folders have the same name are told apart by their paths.
Json comparison_of(std::span<const RunDirectory> runs) {
  Json all = Json::array();
  std::multiset<Json> names;
  for (const RunDirectory& run : runs)
    names.insert(all.emplace_back(Overview(run).whole())["name"]);
  for (size_t i = 0; i < runs.size(); ++i) {
    if (names.count(all[i]["name"]) > 1) all[i]["name"] = runs[i].path().string();
    for (const char* unused : {"map", "timeline"}) all[i].erase(unused);
  }
  return {{"runs", all}, {"time", unix_seconds()}};
}

ExitCode write_report(const ReportArguments& arguments) {
  std::vector<RunDirectory> runs;
  runs.reserve(arguments.runs.size());
  for (const std::string& run : arguments.runs)
    runs.push_back(require_run(run, arguments.overrides));
  const bool compares = runs.size() > 1;
  const std::string page = report_page(compares ? comparison_of(runs) : Overview(runs[0]).whole());
  if (arguments.out == "-") {
    write_result(page);
    return ExitCode::done;
  }
  Path path = compares ? "report.html" : runs[0].path();
  if (arguments.out) path = checked_location(*arguments.out);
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
            .summary = "Write a run's dashboard, or compare runs, in one HTML file",
            .example = "runs/demo --out demo.html"},
           add_report_options, write_report);
}

}  // namespace grappe::cli
