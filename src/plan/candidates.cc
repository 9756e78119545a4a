// Enumerates the tensor, pipeline and context degrees, and then the variants of each triple.
#include "plan/candidates.h"

#include <algorithm>
#include <tuple>

#include <map>
#include <numeric>
#include <ranges>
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
  int context;

  int64_t workers() const { return int64_t{tensor} * pipeline * context; }
  std::string text(const char* separator) const {
    const std::string more = context > 1 ? fmt::format("{}context = {}", separator, context) : "";
    return fmt::format("tensor = {}{}pipeline = {}{}", tensor, separator, pipeline, more);
  }
};

std::vector<int> divisors_of(int number) {
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= number / divisor; ++divisor) {
    if (number % divisor != 0) continue;
    divisors.push_back(divisor);
    if (divisor != number / divisor) divisors.push_back(number / divisor);
  }
  std::ranges::sort(divisors);
  return divisors;
}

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
             requested_.pipeline.value_or(d.pipeline) != d.pipeline ||
             requested_.context.value_or(d.context) != d.context;
    });
    if (matching.empty()) reject_degrees(fits);
    std::ranges::sort(matching, {}, [&](Degrees d) {
      const bool leaves_some_idle = data_degree(d) > work_.batch;
      return std::tuple(leaves_some_idle, d.workers(), d.tensor, d.context);
    });
    std::vector<Layout> layouts;
    for (const Degrees degrees : matching) add_variants(degrees, layouts);
    // Exact results depend on the tensor and context degrees and the micro-batch size, so those
    // change last.
    if (constraints_.exact) {
      std::ranges::stable_sort(layouts, {}, [](const Layout& layout) {
        return std::tuple(layout.mesh.tensor, layout.mesh.context, -layout.micro_batch);
      });
    }
    return layouts;
  }

 private:
  int data_degree(Degrees d) const { return static_cast<int>(constraints_.workers / d.workers()); }
  // The workers of a stage and a tensor rank, which have different tokens.
  int token_ranks(Degrees d) const { return data_degree(d) * d.context; }
  // What the groups that exchange activations must divide. 0 if it is free.
  int fixed_shard_group() const {
    if (requested_.shard_group > 1) return *requested_.shard_group;
    // Other groups would change the number of DiLoCo's replicas.
    return work_.has_outer_step()
               ? std::lcm(requested_.context.value_or(1), requested_.expert.value_or(1))
               : 0;
  }

  void check_constraints() const {
    const int expert = requested_.expert.value_or(1);
    if (expert > 1 && work_.model.experts() == nullptr)
      reject("parallel.expert is for models with experts, and this {} has none",
             work_.model.family);
    if (!divides_experts(expert)) {
      reject("parallel.expert = {} must divide the model's {}{}", expert,
             count_of(work_.model.experts()->router.experts, "expert"),
             work_.distillation ? ", and the teacher's if it has any" : "");
    }
    if (const int group = fixed_shard_group();
        group % expert != 0 || group % requested_.context.value_or(1) != 0) {
      reject(
          "parallel.shard_group = {} must be a multiple of parallel.context and of "
          "parallel.expert, whose groups lie within it",
          group);
    }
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

  bool divides_experts(int degree) const {
    return std::ranges::all_of(graph_.parameters, [&](const Parameter& parameter) {
      return parameter.parts[0].experts % degree == 0;
    });
  }

  // Why the degrees cannot work, or an empty string if they can.
  std::string why_impossible(Degrees d) const {
    const auto [can_shard, is_new] = can_shard_tensors_.try_emplace(d.tensor);
    if (is_new) can_shard->second = can_shard_tensors(graph_, d.tensor);
    if (!can_shard->second) {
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
    if (d.context > work_.seq_len)
      return fmt::format("context = {} is more than the {} tokens of a sequence", d.context,
                         work_.seq_len);
    if (constraints_.workers % d.workers() != 0 ||
        (work_.decodes && constraints_.workers != d.workers()))
      return fmt::format("{} need {}{} workers", d.text(" and "),
                         work_.decodes ? "" : "a multiple of ", d.workers());
    const char* degree = d.context > 1 ? "the data degree times context" : "the data degree";
    if (const int expert = requested_.expert.value_or(1); token_ranks(d) % expert != 0)
      return fmt::format("expert = {} must divide {}, {}", expert, degree, token_ranks(d));
    const int group = fixed_shard_group();
    if (group > 0 && token_ranks(d) % group != 0)
      return fmt::format("shard_group = {} must divide {}, {}", group, degree, token_ranks(d));
    if (work_.has_outer_step() && token_ranks(d) / group > work_.batch) {
      return fmt::format("each of {} DiLoCo replicas needs a sequence, and train.batch is {}",
                         token_ranks(d) / group, work_.batch);
    }
    return "";
  }

  // Short sequences are not worth dividing, unless the run file asks for it.
  bool is_worth_trying(int context) const {
    if (context == 1 || context == requested_.context) return true;
    return !work_.decodes && fixed_shard_group() % context == 0 &&
           work_.seq_len / context >= device_.micro_batch_tokens / 4;
  }

  std::vector<Degrees> possible_degrees() const {
    std::vector<Degrees> possible;
    for (const int tensor : divisors_of(constraints_.workers)) {
      for (const int pipeline : divisors_of(constraints_.workers / tensor)) {
        for (const int context : divisors_of(constraints_.workers / tensor / pipeline)) {
          const Degrees degrees{.tensor = tensor, .pipeline = pipeline, .context = context};
          if (is_worth_trying(context) && why_impossible(degrees).empty())
            possible.push_back(degrees);
        }
      }
    }
    return possible;
  }

  [[noreturn]] void reject_degrees(const ConstraintCheck& fits) const {
    constexpr size_t kMaxTried = 12;
    constexpr int kMaxSuggested = 4;
    const Degrees requested{requested_.tensor.value_or(1), requested_.pipeline.value_or(1),
                            requested_.context.value_or(1)};
    std::vector<Degrees> possible = possible_degrees();
    std::ranges::stable_sort(possible, {}, [&](Degrees d) {
      return std::abs(d.tensor - requested.tensor) + std::abs(d.pipeline - requested.pipeline) +
             std::abs(d.context - requested.context);
    });
    const auto leaves_some_idle = [&](Degrees d) { return data_degree(d) > work_.batch; };
    if (!std::ranges::all_of(possible, leaves_some_idle)) std::erase_if(possible, leaves_some_idle);
    possible.resize(std::min(possible.size(), kMaxTried));
    const auto can_run = [&](LayoutConstraints constraints, Degrees d) {
      constraints.parallel.tensor = d.tensor;
      constraints.parallel.pipeline = d.pipeline;
      constraints.parallel.context = d.context;
      return !fits || fits(constraints);
    };
    std::string suggestions;
    for (int suggested = 0; const Degrees d : possible) {
      if (suggested == kMaxSuggested || !can_run(constraints_, d)) continue;
      ++suggested;
      suggestions +=
          fmt::format("\n  {}{} (data {}{})", d.text(", "),
                      d.context == 1 && requested.context > 1 ? ", context = 1" : "",
                      data_degree(d), leaves_some_idle(d) ? ", which leaves some idle" : "");
    }
    LayoutConstraints resized = constraints_;
    const int64_t unit = requested_.worker_unit();
    const bool suggests_one_unit = work_.decodes || work_.has_outer_step();
    const int64_t workers = suggests_one_unit ? unit : round_up(constraints_.workers, unit);
    resized.workers = static_cast<int>(std::min<int64_t>(1 << 30, workers));
    if (CandidateLister(work_, resized, device_).why_impossible(requested).empty() &&
        can_run(resized, requested)) {
      suggestions += fmt::format("\n  {} with --workers {}", requested.text(", "), resized.workers);
    }
    reject("this layout cannot run on {}: {}. {}", count_of(constraints_.workers, "worker"),
           why_impossible(requested),
           suggestions.empty() ? "None near it can either. Leave [parallel] on \"auto\""
                               : "The nearest that work:" + suggestions);
  }

  std::vector<int> micro_batch_sizes(Degrees d, int expert) const {
    if (constraints_.micro_batch)
      return {static_cast<int>(std::min<int64_t>(*constraints_.micro_batch, work_.batch))};
    int64_t tokens = device_.micro_batch_tokens;
    // Frozen weights have no gradient to add up in each micro-batch, so small ones cost little.
    if (work_.lora) tokens = device_.micro_batch_tokens / 2;
    // Pairs fill a varying number of sequences, so a step's last micro-batch is mostly partial.
    if (work_.dpo_beta) tokens = device_.micro_batch_tokens / 4;
    // Each expert gets only some of the tokens, and needs enough to make up for reading its
    // weights.
    if (const ExpertsSpec* experts = work_.model.experts()) {
      const int sources = constraints_.exact ? 1 : expert;
      tokens *= std::clamp(experts->router.experts / experts->router.choices / sources, 1, 4);
    }
    const int64_t max_size = std::max<int64_t>(1, tokens * d.context / work_.seq_len);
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

  // The sharding modes to try, each with the size of its shard groups, which are multiples of
  // `unit`.
  std::vector<std::pair<Shard, int>> shardings(int ranks, int unit) const {
    const int group = fixed_shard_group() > 0 ? fixed_shard_group() : ranks;
    if (group == 1 || requested_.shard_group == 1 || !work_.trains() ||
        requested_.shard == Shard::none)
      return {{Shard::none, unit}};
    if (requested_.shard) return {{*requested_.shard, group}};
    std::vector<std::pair<Shard, int>> options = {{Shard::optimizer, group}, {Shard::all, group}};
    if (fixed_shard_group() > 0) return options;
    const std::vector<int> sizes = divisors_of(ranks);
    for (const int smaller : sizes | std::views::reverse) {
      if (smaller > 1 && smaller < ranks && smaller % unit == 0)
        options.insert(options.end(), {{Shard::optimizer, smaller}, {Shard::all, smaller}});
    }
    options.emplace_back(Shard::none, unit);
    return options;
  }

  std::vector<int> expert_degrees(Degrees d) const {
    if (requested_.expert || work_.model.experts() == nullptr)
      return {requested_.expert.value_or(1)};
    std::vector<int> degrees = divisors_of(std::gcd(token_ranks(d), fixed_shard_group()));
    std::erase_if(degrees, [&](int degree) { return !divides_experts(degree); });
    return degrees;
  }

  // Two chunks overlap with each other, and more make the buffers for the worst routing smaller.
  // The bits of exact mode would depend on them.
  int expert_chunks(const Layout& layout) const {
    if (layout.mesh.expert == 1 || layout.exact) return 1;
    const ops::Router& router = work_.model.experts()->router;
    const int64_t tokens = ceil_div(layout.micro_batch * work_.seq_len, layout.mesh.context);
    const int64_t worst_rows =
        tokens * std::min(layout.mesh.expert * router.choices, router.experts);
    const int64_t budget = device_.memory_bytes > 0 ? device_.memory_bytes / 32 : 32 << 20;
    return static_cast<int>(std::clamp<int64_t>(
        ceil_div(worst_rows * work_.model.hidden * size_of(layout.type), budget), 2, 8));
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

  // Doubling each rank's stages halves the bubble, and doubles the transfers.
  bool gains_from_more_stages(const Layout& layout) const {
    constexpr int kMaxInterleaving = 8;
    const int depth = layout.mesh.pipeline;
    if (layout.schedule != PipelineSchedule::interleaved || depth < 4) return false;
    const int turns = layout.interleaving * layout.micro_batches(work_.batch, {});
    const bool has_large_bubble = 16 * (depth - 1) > turns;
    return has_large_bubble && layout.interleaving < kMaxInterleaving &&
           2 * layout.stages() <= max_stages(graph_);
  }

  void add_variants(Degrees d, std::vector<Layout>& layouts) const {
    Layout layout;
    layout.mesh.tensor = d.tensor;
    layout.mesh.pipeline = d.pipeline;
    layout.mesh.context = d.context;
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
      for (const int expert : expert_degrees(d)) {
        layout.mesh.expert = expert;
        add_shardings(d, layout, layouts);
      }
    }
  }

  void add_shardings(Degrees d, Layout layout, std::vector<Layout>& layouts) const {
    for (const auto& [shard, group] : shardings(token_ranks(d), layout.exchanging_ranks())) {
      layout.shard = shard;
      layout.mesh.dp_shard = group;
      (work_.has_outer_step() ? layout.mesh.diloco : layout.mesh.dp_replicate) =
          token_ranks(d) / group;
      for (const int micro_batch : micro_batch_sizes(d, layout.mesh.expert)) {
        layout.micro_batch = micro_batch;
        layout.expert_chunks = expert_chunks(layout);
        layout.audits_deterministically =
            !device_.gpu || !is_determinism_costly(attention_shape(work_, layout), *device_.gpu);
        for (const PipelineSchedule schedule : schedules(d.pipeline, layout.recompute)) {
          layout.schedule = schedule;
          layout.interleaving = 2;
          layouts.push_back(layout);
          while (gains_from_more_stages(layout)) {
            layout.interleaving *= 2;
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
  mutable std::map<int, bool> can_shard_tensors_;  // by degree
};

}  // namespace

std::vector<Layout> candidate_layouts(const Workload& work, const LayoutConstraints& constraints,
                                      const DeviceTraits& device, const ConstraintCheck& fits) {
  return CandidateLister(work, constraints, device).candidates(fits);
}

int idle_workers(const Layout& layout, int64_t batch) {
  const int64_t idle_ranks =
      std::max<int64_t>(0, layout.data() - ceil_div(batch, layout.micro_batch));
  return static_cast<int>(idle_ranks) * (layout.workers() / layout.data());
}

}  // namespace grappe
