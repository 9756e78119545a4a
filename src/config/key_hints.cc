// Looks a key up in tables of other trainers' names, and falls back on edit distance.
#include "config/key_hints.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "base/text.h"

namespace grappe {
namespace {

// Each list of words has a space before and after every word.
struct Hint {
  std::string_view words;
  std::string_view meaning;
};

// What transformers, TRL, Axolotl, LLaMA-Factory, torchtune and Megatron call Grappe's keys.
constexpr std::array kOtherNames = std::to_array<Hint>({
    {" learning_rate max_lr peak_lr ", "optimizer.lr"},
    {" optim ", "optimizer.name, or for 8-bit AdamW optimizer.moments = \"8bit\""},
    {" report_to tracking_uri mlflow_tracking_uri ", "observe.mlflow"},
    {" lr_scheduler lr_scheduler_type scheduler lr_decay_style ", "optimizer.schedule"},
    {" warmup warmup_ratio warmup_iters lr_warmup_iters num_warmup_steps ",
     "optimizer.warmup_steps"},
    {" max_grad_norm grad_clip clip_grad gradient_clipping ", "optimizer.clip_norm"},
    {" adam_beta1 adam_beta2 beta1 beta2 ", "optimizer.betas"},
    {" adam_epsilon adam_eps ", "optimizer.eps"},
    {" num_train_epochs num_epochs n_epochs max_epochs ", "train.epochs"},
    {" max_steps max_iters train_iters num_steps ", "train.steps"},
    {" batch_size global_batch_size train_batch_size ", "train.batch"},
    {" per_device_train_batch_size micro_batch_size ", "train.micro_batch"},
    {" bf16 fp16 dtype mixed_precision torch_dtype ", "train.precision"},
    {" max_length max_seq_length max_seq_len sequence_len seq_length cutoff_len block_size ",
     "data.seq_len"},
    {" dataset train_dataset datasets dataset_name data_files train_file data_path ", "data.train"},
    {" eval_dataset validation_file test_datasets ", "data.eval"},
    {" val_set_size val_size test_size validation_split ", "data.held_out"},
    {" dataset_text_field text_column text_field ", "data.field"},
    {" template chat_template_path ", "data.chat_template"},
    {" base_model model_name model_name_or_path pretrained_model_name_or_path ", "model.from"},
    {" output_dir out_dir save_dir ", "run.dir"},
    {" save_steps save_interval save_every ", "checkpoint.every"},
    {" save_total_limit ", "checkpoint.keep"},
    {" eval_steps eval_interval ", "eval.every"},
    {" gradient_checkpointing activation_checkpointing ", "parallel.recompute"},
    {" full_determinism deterministic ", "train.exact"},
    {" r lora_r lora_rank use_peft peft adapter ", "lora.rank"},
    {" lora_alpha ", "lora.alpha"},
    {" target_modules lora_target lora_target_modules ", "lora.targets"},
    {" adapter_name_or_path lora_model_dir ", "lora.from"},
    {" load_in_4bit quantization quantization_bit qlora ", "lora.base = \"nf4\""},
    {" dpo_beta pref_beta rl_beta ", "dpo.beta"},
    {" teacher_model teacher_model_name_or_path ", "distill.teacher"},
    {" cpu_offload offload_optimizer offload_param ", "parallel.offload"},
    {" fsdp zero_stage deepspeed ", "parallel.shard"},
    {" tensor_parallel_size tensor_parallel_degree tensor_model_parallel_size tp ",
     "parallel.tensor"},
    {" pipeline_parallel_size pipeline_parallel_degree pipeline_model_parallel_size pp ",
     "parallel.pipeline"},
    {" context_parallel_size context_parallel_degree sequence_parallel_degree cp ",
     "parallel.context"},
    {" expert_parallel_size expert_parallel_degree expert_model_parallel_size ep ",
     "parallel.expert"},
    {" router_aux_loss_coef moe_aux_loss_coeff aux_loss_coef ", "moe.balance_weight"},
});

constexpr std::array kAbsentFeatures = std::to_array<Hint>({
    {" lora_dropout dropout ", "dropout"},
    {" use_dora dora ", "DoRA"},
    {" modules_to_save ", "modules_to_save. With [lora], the rows of added tokens train anyway"},
    {" load_in_8bit ", "8-bit weights, only lora.base = \"nf4\""},
    {" kto orpo grpo ppo rl loss_type label_smoothing ",
     "preference training but DPO with the sigmoid loss, and no reinforcement learning"},
    {" capacity_factor moe_expert_capacity_factor ", "capacity factor: no token is dropped"},
    {" momentum muon_momentum ns_steps nesterov ",
     "such key. Muon's momentum and iterations are fixed, and AdamW's momentum is optimizer.betas"},
    {" wandb wandb_project ", "W&B client. docs/watching.md has a recipe"},
});

constexpr std::array kUnneededKeys = std::to_array<Hint>({
    {" gradient_accumulation_steps ",
     "Set train.batch to the global batch, in sequences. Gradient accumulation follows from it and "
     "train.micro_batch"},
    {" packing sample_packing ", "Records are always packed, so remove it"},
    {" assistant_only_loss completion_only_loss ", "Only answers are trained, so remove it"},
    {" chosen_field rejected_field ",
     R"(The answers' fields must be called "chosen" and "rejected")"},
    {" resume_from_checkpoint ", "The same command resumes, so remove it"},
});

const Hint* find_hint(std::span<const Hint> hints, std::string_view word) {
  const auto found = std::ranges::find_if(hints, [&](const Hint& hint) {
    return hint.words.find(fmt::format(" {} ", word)) != std::string_view::npos;
  });
  return found == hints.end() ? nullptr : &*found;
}

}  // namespace

std::string hint_for_key(const std::string& name, std::span<const std::string> known) {
  const std::string last = to_lower(name.substr(name.rfind('.') + 1));
  for (const std::string& word : {to_lower(name.substr(0, name.find('.'))), last}) {
    if (const Hint* absent = find_hint(kAbsentFeatures, word))
      return fmt::format("This Grappe has no {}", absent->meaning);
  }
  if (name == "phases" || name == "stage" || name == "stages") return "Did you mean [[phase]]?";
  if (const Hint* unneeded = find_hint(kUnneededKeys, last)) return std::string(unneeded->meaning);
  if (name == "distill.alpha") return "Did you mean distill.weight?";
  if (name == "parallel.data") return "The data-parallel degree follows from --workers";
  if (const Hint* other = find_hint(kOtherNames, last))
    return fmt::format("Did you mean {}?", other->meaning);

  // A correct name in the wrong section is more likely than a misspelling.
  std::string suggestion = nearest(name, known);
  for (const std::string& key : known) {
    if (key.ends_with("." + last) && !suggestion.ends_with("." + last)) suggestion = key;
  }
  const bool is_near = suggestion.ends_with("." + last) || suggestion.starts_with(name + ".") ||
                       3 * edit_distance(name, suggestion) <= name.size() + 2;
  return is_near ? fmt::format("Did you mean {}?", suggestion) : "docs/run-file.md lists the keys";
}

}  // namespace grappe
