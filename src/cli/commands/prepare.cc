// `grappe prepare`: tokenize a run's data into the cache, or show what is trained.
#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/command_line.h"
#include "cli/run_options.h"
#include "cli/show_data.h"
#include "config/run_file.h"
#include "io/console.h"
#include "resolve/run_resolver.h"

namespace grappe::cli {
namespace {

struct PrepareArguments {
  RunFileArguments run;
  std::string out;
  std::optional<int64_t> show;
  std::optional<int64_t> step;
  bool json = false;
};

void add_prepare_options(CLI::App& command, PrepareArguments& arguments) {
  add_run_file(command, arguments.run);
  command.add_option("--out", arguments.out, "Also write the ids of data.train here")
      ->type_name("FILE.npy");
  add_number(command, "--show", arguments.show, INT64_MAX,
             "Print the first N records as the model sees them");
  add_number(command, "--step", arguments.step, 1'000'000'000'000,
             "Print that step's samples instead");
  command.add_flag("--json", arguments.json, "Print their input_ids and labels, one line each");
}

ExitCode prepare(const PrepareArguments& arguments) {
  const std::string out = checked_location(arguments.out);
  if (arguments.json && !arguments.show && !arguments.step) reject("--json needs --show N");
  if (!out.empty() && Path(out).extension() != ".npy")
    reject("--out must name a .npy file, not {}", out);
  const RunConfig config = load_run_file(arguments.run.file, arguments.run.overrides);
  RunResolver inputs(config, arguments.show || arguments.step || !config.phases.empty());
  for (const std::vector<Corpus>* corpora : {&inputs.corpora().train, &inputs.corpora().eval}) {
    for (const Corpus& corpus : *corpora) {
      const auto is_out = [&](const Path& file) {
        std::error_code absent;
        return file.native() == out || std::filesystem::equivalent(file, out, absent);
      };
      if (std::ranges::any_of(corpus.files, is_out))
        reject("--out {} is one of the run's own data files. Name another", out);
    }
  }
  const auto report = [&](std::string_view name, const Dataset& dataset) {
    write_result(
        fmt::format("{}: {} tokens, {} samples\n", name, dataset.tokens, dataset.samples()));
    if (dataset.samples() == 0)
      note("warning: data.{} gives no sample, so `train` will refuse it", name);
  };
  if (!out.empty() && inputs.phases.size() > 1)
    reject("--out writes one body of tokens, and this run has phases. Add --set 'phase=[]'");
  inputs.load_data(arguments.step.has_value());
  const TrainingData& data = inputs.phases.front().data;
  if (arguments.step) {
    show_step(inputs, *arguments.step, arguments.show.value_or(INT64_MAX), arguments.json);
  } else if (arguments.show) {
    show_records(inputs, data, *arguments.show, arguments.json);
  } else {
    for (const TrainingPhase& phase : inputs.phases) {
      if (inputs.phases.size() > 1)
        write_result(fmt::format("phase {}, after step {}\n", phase.index + 1, phase.start));
      report("train", phase.data.train);
      if (phase.config.data.evaluates()) report("eval", phase.data.eval);
    }
  }
  if (!out.empty()) {
    if (!is_in_bucket(out)) make_folders(std::filesystem::absolute(out).parent_path());
    write_npy(data.train.tokenized(), out, inputs.model.config.vocabulary);
  }
  return ExitCode::done;
}

}  // namespace

void add_prepare(CommandLine& line) {
  line.add({.name = "prepare",
            .summary = "Tokenize a run's data into the cache, or show what is trained",
            .example = "run.toml --show 2"},
           add_prepare_options, prepare);
}

}  // namespace grappe::cli
