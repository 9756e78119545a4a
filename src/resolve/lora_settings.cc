// The targets get one canonical form, so that two ways to name the same modules compare equal.
#include "resolve/lora_settings.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "plan/workload.h"

namespace grappe {
namespace {

std::string last_word(const std::string& module) { return module.substr(module.rfind('.') + 1); }

// A module's last word stands for it where all modules of that name are adapted.
std::vector<std::string> canonical_targets(const LoraSpec& given,
                                           std::span<const std::string> modules) {
  std::set<std::string> partly;
  for (const std::string& module : modules) {
    if (!given.adapts(module)) partly.insert(last_word(module));
  }
  std::set<std::string> targets;
  for (const std::string& module : modules) {
    if (given.adapts(module))
      targets.insert(partly.contains(last_word(module)) ? module : last_word(module));
  }
  return {targets.begin(), targets.end()};
}

bool matches_any(const std::string& target, std::span<const std::string> modules) {
  return !canonical_targets({.targets = {target}}, modules).empty();
}

// Experts and fused MLPs have one gate_up_proj. Users name its halves, as they do for other models.
std::vector<std::string> with_fused_experts(const std::vector<std::string>& written,
                                            std::span<const std::string> modules) {
  std::vector<std::string> targets;
  for (const std::string& target : written) {
    const std::string word = last_word(target);
    const std::string path = target.substr(0, target.size() - word.size());
    const bool is_half =
        (word == "gate_proj" || word == "up_proj") && matches_any(path + "gate_up_proj", modules);
    if (!is_half || matches_any(target, modules)) targets.push_back(target);
    if (!is_half) continue;
    const std::string other = path + (word == "gate_proj" ? "up_proj" : "gate_proj");
    if (std::ranges::count(written, other) == 0)
      reject(
          R"(lora.targets: the gate and up projections are one module here, and are adapted together. Add "{}", or remove "{}")",
          other, target);
    targets.push_back(path + "gate_up_proj");
  }
  return targets;
}

// An empty list stands for all modules.
std::vector<std::string> checked_targets(std::vector<std::string> written,
                                         const std::vector<std::string>& modules) {
  const std::vector<std::string> all = canonical_targets({.targets = modules}, modules);
  written = with_fused_experts(written, modules);
  for (const std::string& target : written) {
    if (matches_any(target, modules)) continue;
    reject("lora.targets: \"{}\" is none of the linear layers in the model's blocks. They are: {}",
           target, join(all, ", "));
  }
  return written.empty() ? all : canonical_targets({.targets = written}, modules);
}

// Those for which the pretrained weights have no trained row.
Range added_tokens(const RunConfig& config, const ModelDescription& model) {
  if (config.model.random_init) return {};
  const int64_t vocabulary = model.config.vocabulary;
  const int64_t end = model.tokens.tokenizer_size > 0 ? model.tokens.tokenizer_size : vocabulary;
  const Range added{model.pretrained_tokens, std::min(end, vocabulary)};
  return added.empty() ? Range() : added;
}

template <class Value>
void require_as_in_adapter(const char* key, const Value& written, const Value& stored) {
  if (written == stored) return;
  reject("lora.{} is {}, and the adapter in lora.from has {}. Leave the key out", key,
         to_text(written), to_text(stored));
}

}  // namespace

void fit_to_adapter(ModelDescription& model, PeftAdapter& peft) {
  const Range added = peft.adapter.lora.added_tokens;
  // This comes first, so that a wrong id cannot make the vocabulary huge.
  if (added.begin > model.config.vocabulary) {
    reject("{} has rows from the token {} on, and the model has only {} tokens", peft.file.string(),
           added.begin, model.config.vocabulary);
  }
  if (added.end > model.config.vocabulary) model.set_vocabulary(added.end);
  peft.require_tensors(trained_tensors({.model = model.config, .lora = peft.adapter.lora}));
  peft.reorder_for(model.config);
}

LoraSpec resolve_lora(const RunConfig& config, const ModelDescription& model,
                      const std::optional<PeftAdapter>& earlier) {
  const LoraSection& section = config.lora.value();
  const std::vector<std::string> modules = linear_modules(model.config);
  LoraSpec lora{
      .rank = section.rank.value_or(kDefaultLoraRank),
      .targets = checked_targets(section.targets.value_or(std::vector<std::string>()), modules),
      .added_tokens = added_tokens(config, model)};
  lora.alpha = section.alpha.value_or(2.0 * lora.rank);
  // "auto" loses nothing.
  const bool is_bf16 = model.is_stored_in_bf16 && !config.model.random_init;
  lora.base = section.base.value_or(is_bf16 ? BaseType::bf16 : BaseType::fp32);
  if (lora.base == BaseType::nf4 && !fits_nf4_blocks(model.config, 1)) {
    reject(
        "lora.base = \"nf4\" needs linear layers whose inputs are multiples of 64 wide, and {} has "
        "others. Set it to \"bf16\"",
        model.name);
  }
  if (!earlier) return lora;

  LoraSpec stored = earlier->adapter.lora;
  stored.targets = canonical_targets(stored, modules);
  if (section.rank) require_as_in_adapter("rank", lora.rank, stored.rank);
  if (section.alpha) require_as_in_adapter("alpha", lora.alpha, stored.alpha);
  if (section.targets) require_as_in_adapter("targets", lora.targets, stored.targets);
  stored.added_tokens = stored.added_tokens.hull(lora.added_tokens);
  stored.base = lora.base;
  return stored;
}

}  // namespace grappe
