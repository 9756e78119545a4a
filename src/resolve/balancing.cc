// By default, a model is balanced the way that it was made to be, but only while its routers train.
#include "resolve/balancing.h"

#include "base/error.h"

namespace grappe {
namespace {

Balance default_balance(const RunConfig& config, const ModelConfig& model) {
  // A trained bias suits the pretraining data, and would follow a fine-tune's few topics.
  if (model.has_routing_bias() && config.model.random_init && !config.lora) return Balance::bias;
  if (config.moe.balance_weight)
    return *config.moe.balance_weight > 0 ? Balance::loss : Balance::none;
  const bool has_loss = model.balance_weight > 0 && !model.has_routing_bias() && !config.lora;
  return has_loss ? Balance::loss : Balance::none;
}

}  // namespace

MoeSection resolve_balancing(const RunConfig& config, const ModelConfig& model) {
  const MoeSection& written = config.moe;
  if (model.experts() == nullptr) {
    if (written.balance.value_or(Balance::none) != Balance::none || written.balance_weight > 0)
      reject(
          "[moe] is for models with experts, and no layer of this {} has any. Remove the table, or "
          "give it experts",
          model.family);
    return {};
  }
  const Balance balance = written.balance.value_or(default_balance(config, model));
  const double weight =
      written.balance_weight.value_or(balance == Balance::loss ? model.balance_weight : 0);
  if (balance == Balance::bias && !model.has_routing_bias())
    reject(
        R"(moe.balance = "bias" needs routers that have a bias, and those of {} have none. Set it to "loss")",
        model.family);
  if (balance == Balance::bias && config.lora)
    reject(
        R"(moe.balance = "bias" changes the routers, which [lora] freezes. Set it to "loss" or "none")");
  if (balance == Balance::loss && weight == 0)
    reject(
        R"(moe.balance = "loss" needs a weight above 0. Set moe.balance_weight, for example to 0.01)");
  if (balance == Balance::none && weight > 0)
    reject(R"(moe.balance_weight has no effect with moe.balance = "none". Remove one of the two)");
  return {.balance = balance, .balance_weight = weight};
}

std::string describe(const MoeSection& moe) {
  const std::string loss = fmt::format("a loss of weight {:g}", moe.balance_weight.value_or(0));
  if (moe.balance == Balance::loss) return "balanced by " + loss;
  if (moe.balance == Balance::none) return "not balanced";
  return moe.balance_weight > 0 ? "balanced by a bias and " + loss : "balanced by a bias";
}

}  // namespace grappe
