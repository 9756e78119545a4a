// Choices go round the experts, or round the rows.
#include "backend/even_routing.h"

namespace grappe {

std::vector<int32_t> even_routing(const Launch& launch) {
  const Op& op = launch.op;
  const auto groups = op.expert_groups();
  if (!groups && !op.is<ops::SortByExpert, ops::RouteBackward, ops::Permute, ops::Unpermute>())
    return {};
  const Operand& last = launch.inputs.back();
  std::vector<int32_t> indices(last.size());
  for (int64_t i = 0; i < last.size(); ++i) {
    int64_t index = 0;
    if (groups) {
      index = i * groups->even_rows / (last.size() - 1);
    } else if (op.is<ops::SortByExpert>()) {
      index = i % op.as<ops::SortByExpert>().experts;
    } else if (op.is<ops::RouteBackward>()) {
      index = i % op.forward<ops::Route>().router.experts;
    } else {
      const int64_t tokens =
          (op.is<ops::Permute>() ? launch.outputs[0] : launch.inputs[0]).rows / last.columns;
      const int64_t token = i / last.columns;
      index = token < tokens ? i % last.columns * tokens + token : ops::kUnrouted;
    }
    indices[i] = static_cast<int32_t>(index);
  }
  return indices;
}

}  // namespace grappe
