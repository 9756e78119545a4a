// `grappe init`: write a run file for a model and its data.
#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "cli/command_line.h"
#include "cli/run_options.h"
#include "config/run_file.h"
#include "config/settings_text.h"
#include "interop/hub/datasets.h"
#include "io/console.h"
#include "io/location.h"
#include "resolve/run_resolver.h"

namespace grappe::cli {
namespace {

struct InitArguments {
  std::string file = "run.toml";
  std::string model;
  std::vector<std::string> data;
  std::vector<std::string> settings;  // of [data]
  bool lora = false;
};

void add_init_options(CLI::App& command, InitArguments& arguments) {
  command.add_option("RUN.toml", arguments.file, "The file to write (default: run.toml)")
      ->type_name("");
  command.add_option("--model", arguments.model, "A Hugging Face folder or a hub id")
      ->required()
      ->type_name("M");
  add_repeated(command, "--data", arguments.data, "PATH",
               "A file, folder, pattern or hf:// address");
  command.get_option("--data")->required();
  add_repeated(command, "--set", arguments.settings, "data.KEY=VALUE",
               "One more key that says how the data is read");
  command.add_flag("--lora", arguments.lora, "Train a LoRA adapter, and not all weights");
}

// The chat template for a model that has none. It uses no token that a base model has not been
// trained on.
constexpr std::string_view kPlainTemplate = R"({{- bos_token }}
{%- if tools %}{{ '### Tools\n' ~ tools | tojson ~ '\n\n' }}{% endif %}
{%- for message in messages %}
  {{- '### ' ~ message.role | capitalize ~ '\n' }}
  {%- if message.reasoning_content %}{{ '<think>' ~ message.reasoning_content ~ '</think>\n' }}{% endif %}
  {{- message.content or '' }}
  {%- for call in message.tool_calls or [] %}
    {{- '<tool_call>' ~ call.function | tojson ~ '</tool_call>' }}
  {%- endfor %}
  {{- eos_token if message.role == 'assistant' else '\n\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '### Assistant\n' }}{% endif %}
)";

constexpr std::string_view kLoraTable = R"(
[lora]
rank = 16
# targets = ["q_proj", "v_proj"]  # the default is every linear layer of the blocks
# base = "nf4"  # QLoRA: holds the frozen weights in 4 bits
)";

// Rewrites a path from the command line, which is relative to the working directory, for a run file
// in `folder`, whose paths are relative to that.
std::string path_for_run_file(const Path& folder, const std::string& given, bool may_be_hub_id) {
  if (given.starts_with(kHubDataPrefix) || is_in_bucket(given) ||
      (may_be_hub_id && !std::filesystem::exists(given)))
    return given;
  reject_url(given);
  if (folder.empty() || Path(given).is_absolute()) return given;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(given))
      .lexically_proximate(std::filesystem::weakly_canonical(std::filesystem::absolute(folder)));
}

std::string data_line(const std::string& setting) {
  constexpr std::string_view kTable = "data.";
  const size_t equals = setting.find('=');
  if (!setting.starts_with(kTable) || equals == std::string::npos)
    reject("--set {}: init takes only data.KEY=VALUE. Add other keys to the file that it writes",
           setting);
  const std::string key = setting.substr(kTable.size(), equals - kTable.size());
  return fmt::format("{} = {}\n", key, override_value(setting));
}

std::string_view describe_kind(RecordKind kind) {
  switch (kind) {
    case RecordKind::text: return "Text: every token is trained.";
    case RecordKind::ids: return "Token ids: their labels and masks say what is trained.";
    case RecordKind::conversation: return "Conversations: only the assistant's turns are trained.";
    case RecordKind::preference: return "Preference pairs, for DPO: a batch counts pairs.";
    default: return "Prompts and answers: only the answers are trained.";
  }
}

// Returns the training paths that also have an evaluation split of their own, as TOML strings.
std::vector<std::string> with_evaluation_split(const RunResolver& inputs) {
  std::vector<std::string> found;
  HubPins pins = inputs.pins;
  const DataLocations locations = data_locations(inputs.config.folder, pins);
  for (size_t i = 0; i < inputs.corpora().train.size(); ++i) {
    const std::vector<std::string>& paths = inputs.config.data.train[i].paths;
    if (find_corpus_files(locations, paths, Purpose::evaluation) != inputs.corpora().train[i].files)
      found.push_back(toml_string(paths[0]));
  }
  return found;
}

ExitCode init(const InitArguments& arguments) {
  reject_url(arguments.file);
  const Path file = arguments.file;
  if (std::filesystem::exists(file))
    reject("{} exists. Give another name for the new run file", arguments.file);
  const Path folder = file.parent_path();
  if (!folder.empty()) make_folders(folder);
  std::vector<std::string> paths;
  paths.reserve(arguments.data.size());
  for (const std::string& path : arguments.data)
    paths.push_back(toml_string(path_for_run_file(folder, path, false)));
  const std::string model = fmt::format(
      "[model]\nfrom = {}\n{}", toml_string(path_for_run_file(folder, arguments.model, true)),
      arguments.lora ? kLoraTable : "");
  std::string data = fmt::format("train = [{}]\n", join(paths, ", "));
  for (const std::string& setting : arguments.settings) data += data_line(setting);
  const auto inputs_of = [&] {
    return RunResolver(parse_run_file(model + "[data]\n" + data, file, {}), false);
  };

  const RunResolver first = inputs_of();
  const auto is_chat = [](const Corpus& corpus) {
    return corpus.kind == RecordKind::conversation || (corpus.has_pairs() && !corpus.is_plain);
  };
  const bool needs_template = std::ranges::any_of(first.corpora().train, is_chat) &&
                              chat_format_in(first.model.files).source.empty();
  const Path template_file = Path(file).replace_extension(".jinja");
  if (needs_template) {
    if (!std::filesystem::exists(template_file))
      write_file_atomically(template_file, kPlainTemplate);
    data +=
        fmt::format("chat_template = {}  # the model has none; its export will carry this one\n",
                    toml_string(template_file.filename()));
  }
  const bool evaluates = first.config.data.evaluates();
  const std::vector<std::string> evaluated =
      evaluates ? std::vector<std::string>() : with_evaluation_split(first);
  if (!evaluated.empty())
    data += fmt::format("eval = [{}]  # its validation or test split\n", join(evaluated, ", "));
  RunResolver inputs = inputs_of();
  inputs.decide_quickly();
  if (evaluated.empty() && !evaluates)
    data += "# held_out = 0.05  # sets that fraction aside, and measures its loss\n";

  const RunConfig& config = inputs.config;
  write_file_atomically(
      file, fmt::format("{}\n# {}\n[data]\n{}# seq_len = {}\n\n"
                        "# What is commented out is \"auto\", and has these values for this data.\n"
                        "[train]\n# steps = {}  # or epochs, or tokens\n# batch = {}\n\n"
                        "[optimizer]\n# lr = {}\n# warmup_steps = {}\n",
                        model, describe_kind(inputs.corpora().train[0].kind), data,
                        config.data.seq_len, config.train.steps, config.train.batch,
                        config.optimizer.lr, config.optimizer.warmup_steps));
  note(
      "wrote {0}{1}. See what is trained with `grappe prepare {0} --show 2`, and then run `grappe "
      "train {0}`",
      arguments.file, needs_template ? " and " + template_file.string() : "");
  return ExitCode::done;
}

}  // namespace

void add_init(CommandLine& line) {
  line.add({.name = "init",
            .summary = "Write a run file for a model and its data",
            .example = "--model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl"},
           add_init_options, init);
}

}  // namespace grappe::cli
