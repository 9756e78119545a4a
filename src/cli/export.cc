#include "base/text.h"
#include "cli/commands.h"
#include "cli/find_run.h"
#include "config/run_file.h"
#include "interop/export/gguf.h"
#include "interop/export/hugging_face.h"
#include "io/console.h"
#include "resolve/resume_checks.h"

namespace grappe::cli {
namespace {

bool holds_initial_weights(const std::string& out, const ModelDescription& model,
                           const Checkpoint& checkpoint) {
  if (!std::filesystem::is_directory(out)) return false;
  try {
    ModelFolder folder("", out, "config.json");
    return started_from(checkpoint, open_pretrained(folder, model.tensors()).fingerprint);
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

ExitCode export_run(const ExportArguments& arguments) {
  const RunDirectory run =
      find_run(arguments.run_dir, arguments.overrides).value_or(RunDirectory(arguments.run_dir));
  const Checkpoint checkpoint = run.open_checkpoint(step_of(arguments.step, run));
  ModelDescription model = describe_model(run.model_folder());
  model.extend_context(member_or<int64_t>(member(checkpoint.record(), "data"), "data.seq_len", 0));
  reject_url(arguments.out);
  const DType type = arguments.precision == Precision::bf16 ? DType::bf16 : DType::f32;
  Path out = arguments.out;
  if (arguments.is_gguf.value_or(to_lower(out.extension()) == ".gguf")) {
    if (std::filesystem::is_directory(out) || !out.has_filename()) out /= "model.gguf";
    export_gguf(model, *checkpoint.tensors(Storage::weights), type,
                {out, run.id(), arguments.force});
  } else if (holds_initial_weights(out, model, checkpoint)) {
    reject(
        "{} holds the weights that this run started from, and a resume needs them. Give another "
        "folder",
        arguments.out);
  } else {
    export_folder(model, *checkpoint.tensors(Storage::weights), checkpoint.step(), type,
                  arguments.max_shard_mb * 1'000'000, {out, run.id(), arguments.force});
    if (std::filesystem::exists(out / "model.gguf"))
      note("warning: {} is still that of an earlier export", (out / "model.gguf").string());
  }
  note("exported step {} to {}", checkpoint.step(), out.string());
  return ExitCode::done;
}

}  // namespace grappe::cli
