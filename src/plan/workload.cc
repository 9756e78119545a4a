// Joins a model and an objective, neither of which knows the other.
#include "plan/workload.h"

#include "objectives/next_token.h"

namespace grappe {

Graph loss_graph(const ModelConfig& model, const GraphRequest& request) {
  Builder builder(request);
  add_next_token_loss(builder, model.forward(builder, model));
  return builder.finish();
}

}  // namespace grappe
