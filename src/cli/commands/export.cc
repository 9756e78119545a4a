// `grappe export`: write a run's model as a Hugging Face folder, or as GGUF.
#include <cstdint>
#include <optional>
#include <string>

#include "base/hash.h"
#include "base/text.h"
#include "cli/command_line.h"
#include "cli/find_run.h"
#include "cli/run_options.h"
#include "config/run_file.h"
#include "interop/export/gguf.h"
#include "interop/export/hugging_face.h"
#include "interop/untrained_tensors.h"
#include "io/console.h"
#include "resolve/start_weights.h"

namespace grappe::cli {
namespace {

struct ExportArguments {
  RunDirArguments run;
  std::string out;
  Precision precision = Precision::fp32;
  std::optional<bool> is_gguf;
  int64_t max_shard_mb = 5000;
  StepChoice step;
  std::optional<std::string> base;
  bool is_adapter = false;
  bool force = false;
};

void add_export_options(CLI::App& command, ExportArguments& arguments) {
  add_run_dir(command, arguments.run);
  command
      .add_option("OUT", arguments.out,
                  "A new or empty folder, a file for GGUF, or this run's earlier export")
      ->required()
      ->type_name("");
  add_precision(command, "--dtype", arguments.precision, "The type of the weights (default: fp32)");
  add_choice<bool>(command, "--format", arguments.is_gguf, {{"safetensors", false}, {"gguf", true}},
                   "gguf is for llama.cpp and Ollama (default: gguf if OUT ends in .gguf)");
  command
      .add_option("--max-shard-mb", arguments.max_shard_mb,
                  "The largest size of one safetensors file (default: 5000)")
      ->transform(whole_number(1, 1'000'000'000))
      ->type_name("N");
  add_step(command, arguments.step);
  command.add_flag("--adapter", arguments.is_adapter,
                   "For a LoRA run: write PEFT's folder, and not the merged model");
  add_base(command, arguments.base);
  command.add_flag("--force", arguments.force, "Replace another run's export");
}

bool holds_initial_weights(const std::string& out, const ModelDescription& model,
                           const Checkpoint& checkpoint) {
  if (!Location(out).is_folder()) return false;
  try {
    ModelFolder folder("", out, "config.json");
    return checkpoint.run().model.initial_weights.pretrained_hash ==
           to_hex(open_pretrained(folder, model.config).fingerprint);
  } catch (const InputError&) {
    return false;
  }
}

// With LoRA the checkpoint has only the adapter, which is merged into its base.
SharedTensors whole_weights(const ExportArguments& arguments, const ModelDescription& model,
                            const Checkpoint& checkpoint) {
  const std::optional<LoraSpec>& lora = checkpoint.run().model.lora;
  if (!lora) return checkpoint.weights();
  return merged_weights(open_base(checkpoint.run(), model, arguments.base),
                        {*lora, checkpoint.weights()}, linear_modules(model.config),
                        model.tensors());
}

void write_adapter(const ExportArguments& arguments, const ModelDescription& model,
                   const Checkpoint& checkpoint, DType type, const ExportDestination& destination) {
  const RunSpec& spec = checkpoint.run();
  if (spec.origins.model.empty())
    reject("--adapter: the run's base is random, and no folder holds it. Export it merged");
  if (!spec.origins.adapter.empty() &&
      canonical_location(destination.path) == canonical_location(spec.origins.adapter)) {
    reject(
        "{} holds the adapter that this run started from, and a resume needs it. Give another "
        "folder",
        arguments.out);
  }
  std::string base = arguments.base.value_or(spec.origins.model);
  if (std::filesystem::exists(base)) base = std::filesystem::absolute(base).lexically_normal();
  export_adapter(model, {*spec.model.lora, checkpoint.weights()},
                 trained_tensors({.model = model.config, .lora = spec.model.lora}), base,
                 checkpoint.step(), type, destination);
}

ExitCode export_run(const ExportArguments& arguments) {
  Path out = checked_location(arguments.out);
  const RunDirectory run = find_run(arguments.run.run_dir, arguments.run.overrides)
                               .value_or(RunDirectory(arguments.run.run_dir));
  const Checkpoint checkpoint = run.open_checkpoint(step_of(arguments.step, run));
  ModelDescription model = describe_model(run.model_folder().string());
  model.extend_context(checkpoint.run().data.seq_len);
  const DType type = arguments.precision == Precision::bf16 ? DType::bf16 : DType::f32;
  const bool is_gguf = arguments.is_gguf.value_or(to_lower(out.extension()) == ".gguf");
  if ((arguments.is_adapter || arguments.base) && !checkpoint.run().model.lora)
    reject("--adapter and --base are for a run with [lora], and {} trains all its weights",
           run.path().string());
  if (arguments.is_adapter && is_gguf)
    reject("--adapter writes PEFT's folder. For GGUF, leave it out: the adapter is then merged");
  if (arguments.is_adapter) {
    write_adapter(arguments, model, checkpoint, type,
                  {.path = out, .run_id = run.id(), .replaces_any_export = arguments.force});
  } else if (is_gguf) {
    if (Location(out).is_folder() || arguments.out.ends_with('/')) out /= "model.gguf";
    export_gguf(model, *whole_weights(arguments, model, checkpoint), type,
                {.path = out, .run_id = run.id(), .replaces_any_export = arguments.force});
  } else if (holds_initial_weights(out, model, checkpoint)) {
    reject(
        "{} holds the weights that this run started from, and a resume needs them. Give another "
        "folder",
        arguments.out);
  } else {
    const std::vector<FileTensor> untrained = open_untrained(run);
    if (model.is_wrapped() && untrained.empty()) {
      note("the run holds only the text model, so the export is a {}", model.config.family);
      model.wrapper_json = nullptr;
    }
    export_folder(model, *whole_weights(arguments, model, checkpoint), untrained, checkpoint.step(),
                  type, arguments.max_shard_mb * 1'000'000,
                  {.path = out, .run_id = run.id(), .replaces_any_export = arguments.force});
    if (Location(out / "model.gguf").exists())
      note("warning: {} is still that of an earlier export", (out / "model.gguf").string());
  }
  note("exported step {} to {}", checkpoint.step(), out.string());
  return ExitCode::done;
}

}  // namespace

void add_export(CommandLine& line) {
  line.add({.name = "export",
            .summary = "Write a run's model as a Hugging Face folder, or as GGUF",
            .example = "runs/demo my-model --dtype bf16"},
           add_export_options, export_run);
}

}  // namespace grappe::cli
