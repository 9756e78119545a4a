// Enumerates the tensor and pipeline degrees, and then the variants of each pair.
#include "plan/candidates.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "compile/passes/graph_passes.h"
#include "plan/slow_paths.h"

namespace grappe {
namespace {

// A token's position in a micro-batch is a 32-bit number.
constexpr int64_t kMaxMicroBatchTokens = int64_t{1} << 30;

struct Degrees {
  int tensor;
  int pipeline;
};

class CandidateLister {
 public:
  CandidateLister(const Workload& work, const LayoutConstraints& constraints,
                  const DeviceTraits& device)
      : work_(work),
        constraints_(constraints),
        requested_(constraints.parallel),
        device_(device),
        graph_(loss_graph(work)) {}

  std::vector<Layout> candidates(const ConstraintCheck& fits) const {
    check_constraints();
    std::vector<Degrees> matching = possible_degrees();
    std::erase_if(matching, [&](Degrees d) {
      return requested_.tensor.value_or(d.tensor) != d.tensor ||
             requested_.pipeline.value_or(d.pipeline) != d.pipeline;
    });
    if (matching.empty()) reject_degrees(fits);
    std::ranges::sort(matching, {}, [&](Degrees d) {
      const bool leaves_some_idle = data_degree(d) > work_.batch;
      return std::tuple(leaves_some_idle, d.tensor * d.pipeline, d.tensor);
    });
    std::vector<Layout> layouts;
    for (const Degrees degrees : matching) add_variants(degrees, layouts);
    // Exact results depend on the tensor degree and the micro-batch size, so those change last.
    if (constraints_.exact) {
      std::ranges::stable_sort(layouts, {}, [](const Layout& layout) {
        return std::pair(layout.mesh.tensor, -layout.micro_batch);
      });
    }
    return layouts;
  }

 private:
  int data_degree(Degrees d) const { return constraints_.workers / (d.tensor * d.pipeline); }

  void check_constraints() const {
    if (requested_.shard == Shard::none && requested_.shard_group.value_or(1) > 1) {
      reject("parallel.shard_group needs parallel.shard = \"optimizer\" or \"all\"");
    }
    const bool wants_sharding = requested_.shard.value_or(Shard::none) != Shard::none;
    if (work_.has_outer_step() && wants_sharding && !requested_.shard_group) {
      reject(
          "with parallel.sync_every above 1, replicas keep whole states of their own. Set "
          "parallel.shard_group to the workers that shard one replica, or parallel.shard = "
          "\"none\"");
    }
    if (std::min<int64_t>(constraints_.micro_batch.value_or(1), work_.batch) * work_.seq_len >
        kMaxMicroBatchTokens) {
      reject("train.micro_batch times data.seq_len is over {} tokens. Lower one",
             kMaxMicroBatchTokens);
    }
  }

  // Why the degrees cannot work, or an empty string if they can.
  std::string why_impossible(Degrees d) const {
    if (!can_shard_tensors(graph_, d.tensor)) {
      const auto heads_of = [](const ModelConfig& model) {
        return count_of(model.attention().heads.key_value, "key-value head");
      };
      std::string heads = heads_of(work_.model);
      if (work_.distillation)
        heads += " and the teacher's " + heads_of(work_.distillation->teacher);
      return fmt::format(
          "tensor = {} must divide the model's {}, and leave each rank some of its MLP and "
          "vocabulary",
          d.tensor, heads);
    }
    if (work_.lora && work_.lora->base == BaseType::nf4 && !fits_nf4_blocks(work_.model, d.tensor))
      return fmt::format("tensor = {} would cut through NF4's blocks of 64 weights", d.tensor);
    const bool interleaves = d.pipeline > 1 && requested_.schedule == PipelineSchedule::interleaved;
    if (const int stages = d.pipeline * (interleaves ? 2 : 1); stages > max_stages(graph_)) {
      return fmt::format("pipeline = {} makes {} stages, and the model has only {} and a head",
                         d.pipeline, stages, count_of(std::ssize(work_.model.layers), "layer"));
    }
    const int64_t workers_per_replica = int64_t{d.tensor} * d.pipeline;
    if (constraints_.workers % workers_per_replica != 0 ||
        (work_.decodes && constraints_.workers != workers_per_replica)) {
      return fmt::format("tensor = {} and pipeline = {} need {}{} workers", d.tensor, d.pipeline,
                         work_.decodes ? "" : "a multiple of ", workers_per_replica);
    }
    const int group = requested_.shard_group.value_or(1);
    if (data_degree(d) % group != 0) {
      return fmt::format("shard_group = {} must divide the data degree, {}", group, data_degree(d));
    }
    if (work_.has_outer_step() && data_degree(d) / group > work_.batch) {
      return fmt::format("each of {} DiLoCo replicas needs a sequence, and train.batch is {}",
                         data_degree(d) / group, work_.batch);
    }
    return "";
  }

  std::vector<Degrees> possible_degrees() const {
    std::vector<Degrees> possible;
    for (int tensor = 1; tensor <= constraints_.workers; ++tensor) {
      if (constraints_.workers % tensor != 0) continue;
      for (int pipeline = 1; tensor * pipeline <= constraints_.workers; ++pipeline) {
        if (constraints_.workers % (tensor * pipeline) != 0) continue;
        if (why_impossible({tensor, pipeline}).empty()) possible.push_back({tensor, pipeline});
      }
    }
    return possible;
  }

  [[noreturn]] void reject_degrees(const ConstraintCheck& fits) const {
    constexpr size_t kMaxTried = 12;
    constexpr int kMaxSuggested = 4;
    const Degrees requested{requested_.tensor.value_or(1), requested_.pipeline.value_or(1)};
    std::vector<Degrees> possible = possible_degrees();
    std::ranges::stable_sort(possible, {}, [&](Degrees d) {
      return std::abs(d.tensor - requested.tensor) + std::abs(d.pipeline - requested.pipeline);
    });
    const auto leaves_some_idle = [&](Degrees d) { return data_degree(d) > work_.batch; };
    if (!std::ranges::all_of(possible, leaves_some_idle)) std::erase_if(possible, leaves_some_idle);
    possible.resize(std::min(possible.size(), kMaxTried));
    const auto can_run = [&](LayoutConstraints constraints, Degrees d) {
      constraints.parallel.tensor = d.tensor;
      constraints.parallel.pipeline = d.pipeline;
      return !fits || fits(constraints);
    };
    std::string suggestions;
    for (int suggested = 0; const Degrees d : possible) {
      if (suggested == kMaxSuggested || !can_run(constraints_, d)) continue;
      ++suggested;
      suggestions +=
          fmt::format("\n  tensor = {}, pipeline = {} (data {}{})", d.tensor, d.pipeline,
                      data_degree(d), leaves_some_idle(d) ? ", which leaves some idle" : "");
    }
    LayoutConstraints resized = constraints_;
    const int64_t unit =
        int64_t{requested.tensor} * requested.pipeline * requested_.shard_group.value_or(1);
    const bool suggests_one_unit = work_.decodes || work_.has_outer_step();
    const int64_t workers = suggests_one_unit ? unit : round_up(constraints_.workers, unit);
    resized.workers = static_cast<int>(std::min<int64_t>(1 << 30, workers));
    if (CandidateLister(work_, resized, device_).why_impossible(requested).empty() &&
        can_run(resized, requested)) {
      suggestions += fmt::format("\n  tensor = {}, pipeline = {} with --workers {}",
                                 requested.tensor, requested.pipeline, resized.workers);
    }
    reject("this layout cannot run on {}: {}. {}", count_of(constraints_.workers, "worker"),
           why_impossible(requested),
           suggestions.empty() ? "None near it can either. Leave [parallel] on \"auto\""
                               : "The nearest that work:" + suggestions);
  }

  std::vector<int> micro_batch_sizes(Degrees d) const {
    if (constraints_.micro_batch)
      return {static_cast<int>(std::min<int64_t>(*constraints_.micro_batch, work_.batch))};
    int64_t tokens = device_.micro_batch_tokens;
    // Frozen weights have no gradient to add up in each micro-batch, so small ones cost little.
    if (work_.lora) tokens = device_.micro_batch_tokens / 2;
    // Pairs fill a varying number of sequences, so a step's last micro-batch is mostly partial.
    if (work_.dpo_beta) tokens = device_.micro_batch_tokens / 4;
    const int64_t max_size = std::max<int64_t>(1, tokens / work_.seq_len);
    // In exact mode the size must not depend on the worker count. It leaves enough micro-batches
    // for eight data-parallel ranks.
    const int count_per_rank = d.pipeline > 1 ? 4 * d.pipeline : 1;
    const int64_t target_count = constraints_.exact ? 8 : int64_t{data_degree(d)} * count_per_rank;
    const int64_t sequences =
        constraints_.exact ? work_.batch : ceil_div(work_.batch, data_degree(d));
    std::vector<int> sizes;
    for (int64_t size = std::min(max_size, ceil_div(work_.batch, target_count)); size >= 1;
         size /= 2) {
      // Skip sizes whose padding adds more than an eighth to the work.
      while ((round_up(sequences, size) - sequences) * 8 > sequences) --size;
      sizes.push_back(static_cast<int>(ceil_div(sequences, ceil_div(sequences, size))));
    }
    return sizes;
  }

  // The sharding modes to try, each with the size of its shard groups.
  std::vector<std::pair<Shard, int>> shardings(int data) const {
    const int group = requested_.shard_group.value_or(work_.has_outer_step() ? 1 : data);
    if (group == 1 || !work_.trains() || requested_.shard == Shard::none) return {{Shard::none, 1}};
    if (requested_.shard) return {{*requested_.shard, group}};
    std::vector<std::pair<Shard, int>> options = {{Shard::optimizer, group}, {Shard::all, group}};
    if (requested_.shard_group) return options;
    for (int smaller = data / 2; smaller > 1; --smaller) {
      if (data % smaller == 0)
        options.insert(options.end(), {{Shard::optimizer, smaller}, {Shard::all, smaller}});
    }
    options.emplace_back(Shard::none, 1);
    return options;
  }

  std::vector<PipelineSchedule> schedules(int pipeline, Recompute recompute) const {
    using enum PipelineSchedule;
    if (pipeline == 1) return {one_f_one_b};
    if (requested_.schedule || !work_.trains()) return {requested_.schedule.value_or(one_f_one_b)};
    std::vector all = {one_f_one_b};
    // Deferred weight gradients would keep all recomputed activations alive.
    if (recompute == Recompute::none) all.push_back(zero_bubble);
    if (2 * pipeline <= max_stages(graph_)) all.push_back(interleaved);
    return all;
  }

  void add_variants(Degrees d, std::vector<Layout>& layouts) const {
    Layout layout;
    layout.mesh.tensor = d.tensor;
    layout.mesh.pipeline = d.pipeline;
    layout.exact = constraints_.exact;
    layout.offload = requested_.offload.value_or(Offload::none);
    layout.head_rows = device_.head_rows;
    layout.recomputes_elementwise = device_.recomputes_elementwise;
    layout.type = device_.preferred_type;
    if (constraints_.precision)
      layout.type = *constraints_.precision == Precision::bf16 ? DType::bf16 : DType::f32;

    std::vector recomputes = {requested_.recompute.value_or(Recompute::none)};
    if (!requested_.recompute && work_.trains()) recomputes.push_back(Recompute::block);
    for (const Recompute recompute : recomputes) {
      layout.recompute = recompute;
      for (const auto& [shard, group] : shardings(data_degree(d))) {
        layout.shard = shard;
        layout.mesh.dp_shard = group;
        const Axis replica_axis = work_.has_outer_step() ? Axis::diloco : Axis::dp_replicate;
        layout.mesh[replica_axis] = data_degree(d) / group;
        for (const int micro_batch : micro_batch_sizes(d)) {
          layout.micro_batch = micro_batch;
          layout.audits_deterministically =
              !device_.gpu || !is_determinism_costly(attention_shape(work_, layout), *device_.gpu);
          for (const PipelineSchedule schedule : schedules(d.pipeline, recompute)) {
            layout.schedule = schedule;
            layouts.push_back(layout);
          }
        }
      }
    }
  }

  const Workload& work_;
  const LayoutConstraints& constraints_;
  const ParallelSection& requested_;
  const DeviceTraits& device_;
  Graph graph_;
};

}  // namespace

std::vector<Layout> candidate_layouts(const Workload& work, const LayoutConstraints& constraints,
                                      const DeviceTraits& device, const ConstraintCheck& fits) {
  return CandidateLister(work, constraints, device).candidates(fits);
}

int idle_workers(const Layout& layout, int64_t batch) {
  const int64_t idle_ranks =
      std::max<int64_t>(0, layout.data() - ceil_div(batch, layout.micro_batch));
  return static_cast<int>(idle_ranks) * layout.mesh.tensor * layout.mesh.pipeline;
}

}  // namespace grappe
