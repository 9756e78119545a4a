// Tests frozen parameter groups on random layouts.
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "support/draws.h"
#include "support/training.h"

namespace grappe::test {
namespace {

struct Result {
  Tensors before;
  Tensors after;
  std::set<std::string> saved;  // the tensors that a checkpoint would hold
};

void download_weights(Worker& worker, const Workload& work, Tensors& tensors) {
  std::map<std::string, Shape> shapes;
  for (const NamedTensor& tensor : work.model.tensors()) shapes[tensor.name] = tensor.shape;
  for (const StateRegion& state : worker.plan().state.regions()) {
    if (state.region.kind != Region::Kind::weights) continue;
    for (const auto& [name, box, offset] : worker.plan().state.held_slices(state.region)) {
      const auto* from = reinterpret_cast<const float*>(worker.memory(state.region)) + offset;
      tensors[name].resize(shapes[name].size());
      for (int64_t row = box.rows.begin; row < box.rows.end; ++row, from += box.columns.size())
        std::copy_n(from, box.columns.size(),
                    &tensors[name][row * shapes[name].columns + box.columns.begin]);
    }
  }
}

// Takes one step with some parameters frozen.
Result take_step(const Workload& work, const Layout& layout,
                 const std::function<bool(const std::string&)>& is_frozen) {
  Graph graph = loss_graph(work, {.sequences = layout.micro_batch,
                                  .seq_len = work.seq_len,
                                  .masks_documents = work.masks_documents});
  for (Parameter& parameter : graph.parameters)
    parameter.group = is_frozen(parameter.parts[0].name) ? 1 : 0;
  const ParameterGroups groups = {{.optimizer = work.optimizer}, {}};
  Result result;
  std::mutex mutex;
  on_each_rank(layout.workers(), *make_cpu_backend(1), [&](const WorkerEnvironment& environment) {
    const Compiler compiler(graph, groups, layout, environment.rank);
    Worker worker(work, layout, environment, plan_rank(compiler, work, layout, environment.rank));
    load_random_weights(worker, work);
    std::unique_lock lock(mutex);
    download_weights(worker, work, result.before);
    lock.unlock();
    Trajectory unused;
    start_step(worker, work, 1);
    finish_step(worker, work, 1, unused);
    worker.gather_weights();
    environment.exit_barrier();
    lock.lock();
    download_weights(worker, work, result.after);
    for (const StatePart& part : worker.state_parts(false)) {
      for (const TensorSlice& slice : part.slices) result.saved.insert(slice.name);
    }
  });
  return result;
}

TEST(ParameterGroups, FrozenOnesStayAndTheOthersTrainAsIfNoneWereFrozen) {
  // With the embedding and the first layer frozen, the first stage may have no backward pass at
  // all.
  const std::vector<std::vector<std::string>> choices = {{"embed_tokens", "layers.0."},
                                                         {"layernorm", "_norm", "lm_head"},
                                                         {"_proj", "embed_tokens", "lm_head"}};
  for (int seed = 0; seed < 9; ++seed) {
    DrawnRun run = draw_run_where(uint64_t{10} * seed, [](const DrawnRun& each) {
      return !each.work.model.has_routing_bias();
    });
    run.layout.exact = true;
    run.work.optimizer =
        make_optimizer({.lr = 3e-3, .clip_norm = 0});  // freezing would change the clipped norm
    SCOPED_TRACE(run.layout.describe());
    const auto is_frozen = [&](const std::string& name) {
      return std::ranges::any_of(choices[seed % 3], [&](const std::string& part) {
        return name.find(part) != std::string::npos;
      });
    };
    const Result all =
        take_step(run.work, run.layout, [](const std::string& /*name*/) { return false; });
    const Result some = take_step(run.work, run.layout, is_frozen);
    for (const auto& [name, weights] : some.after) {
      EXPECT_TRUE(weights == (is_frozen(name) ? all.before : all.after).at(name)) << name;
      EXPECT_EQ(some.saved.contains(name), !is_frozen(name)) << name;
    }
    EXPECT_TRUE(all.after.at("model.embed_tokens.weight") !=
                all.before.at("model.embed_tokens.weight"));
  }
}

}  // namespace

}  // namespace grappe::test
