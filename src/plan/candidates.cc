#include "plan/candidates.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "compile/passes/graph_passes.h"
#include "plan/slow_paths.h"

namespace grappe {
namespace {

// A token's place in a micro-batch is a 32-bit number.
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
        wanted_(constraints.parallel),
        device_(device),
        graph_(loss_graph(work.model)) {}

  std::vector<Layout> candidates(const ConstraintCheck& fits) const {
    check_constraints();
    std::vector<Degrees> shapes = possible_degrees();
    std::erase_if(shapes, [&](Degrees d) {
      return wanted_.tensor.value_or(d.tensor) != d.tensor ||
             wanted_.pipeline.value_or(d.pipeline) != d.pipeline;
    });
    if (shapes.empty()) reject_degrees(fits);
    std::ranges::sort(shapes, {}, [&](Degrees d) {
      const bool leaves_some_idle = data_degree(d) > work_.batch;
      return std::tuple(leaves_some_idle, d.tensor * d.pipeline, d.tensor);
    });
    std::vector<Layout> layouts;
    for (const Degrees degrees : shapes) add_variants(degrees, layouts);
    // Exact results depend on these two, so they are the last to give way.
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
    if (wanted_.shard == Shard::none && wanted_.shard_group.value_or(1) > 1) {
      reject("parallel.shard_group needs parallel.shard = \"optimizer\" or \"all\"");
    }
    if (work_.has_outer_step() && wanted_.shard.value_or(Shard::none) != Shard::none &&
        !wanted_.shard_group) {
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

  // Empty where the degrees work.
  std::string objection(Degrees d) const {
    if (!can_shard_tensors(graph_, d.tensor)) {
      return fmt::format(
          "tensor = {} must divide the model's {}, and leave each rank some of its MLP and "
          "vocabulary",
          d.tensor, count_of(work_.model.attention().heads.key_value, "key-value head"));
    }
    const bool interleaves = d.pipeline > 1 && wanted_.schedule == PipelineSchedule::interleaved;
    if (const int stages = d.pipeline * (interleaves ? 2 : 1); stages > max_stages(graph_)) {
      return fmt::format("pipeline = {} makes {} stages, and the model has only {} and a head",
                         d.pipeline, stages, count_of(std::ssize(work_.model.layers), "layer"));
    }
    const int64_t each_copy = int64_t{d.tensor} * d.pipeline;
    if (constraints_.workers % each_copy != 0 ||
        (work_.decodes && constraints_.workers != each_copy)) {
      return fmt::format("tensor = {} and pipeline = {} need {}{} workers", d.tensor, d.pipeline,
                         work_.decodes ? "" : "a multiple of ", each_copy);
    }
    const int group = wanted_.shard_group.value_or(1);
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
        if (objection({tensor, pipeline}).empty()) possible.push_back({tensor, pipeline});
      }
    }
    return possible;
  }

  [[noreturn]] void reject_degrees(const ConstraintCheck& fits) const {
    constexpr size_t kMostTried = 12;
    constexpr int kMostOffered = 4;
    const Degrees asked{wanted_.tensor.value_or(1), wanted_.pipeline.value_or(1)};
    std::vector<Degrees> possible = possible_degrees();
    std::ranges::stable_sort(possible, {}, [&](Degrees d) {
      return std::abs(d.tensor - asked.tensor) + std::abs(d.pipeline - asked.pipeline);
    });
    const auto leaves_some_idle = [&](Degrees d) { return data_degree(d) > work_.batch; };
    if (!std::ranges::all_of(possible, leaves_some_idle)) std::erase_if(possible, leaves_some_idle);
    possible.resize(std::min(possible.size(), kMostTried));
    const auto can_run = [&](LayoutConstraints constraints, Degrees d) {
      constraints.parallel.tensor = d.tensor;
      constraints.parallel.pipeline = d.pipeline;
      return !fits || fits(constraints);
    };
    std::string ways;
    for (int offered = 0; const Degrees d : possible) {
      if (offered == kMostOffered || !can_run(constraints_, d)) continue;
      ++offered;
      ways += fmt::format("\n  tensor = {}, pipeline = {} (data {}{})", d.tensor, d.pipeline,
                          data_degree(d), leaves_some_idle(d) ? ", which leaves some idle" : "");
    }
    LayoutConstraints resized = constraints_;
    const int64_t unit = int64_t{asked.tensor} * asked.pipeline * wanted_.shard_group.value_or(1);
    resized.workers = static_cast<int>(std::min<int64_t>(
        1 << 30,
        work_.decodes || work_.has_outer_step() ? unit : round_up(constraints_.workers, unit)));
    if (CandidateLister(work_, resized, device_).objection(asked).empty() &&
        can_run(resized, asked)) {
      ways += fmt::format("\n  tensor = {}, pipeline = {} with --workers {}", asked.tensor,
                          asked.pipeline, resized.workers);
    }
    reject("this layout cannot run on {}: {}. {}", count_of(constraints_.workers, "worker"),
           objection(asked),
           ways.empty() ? "None near it can either. Leave [parallel] on \"auto\""
                        : "The nearest that work:" + ways);
  }

  std::vector<int> micro_batches(Degrees d) const {
    if (constraints_.micro_batch)
      return {static_cast<int>(std::min<int64_t>(*constraints_.micro_batch, work_.batch))};
    const int64_t most = std::max<int64_t>(1, device_.micro_batch_tokens / work_.seq_len);
    // In exact mode the choice must not depend on the workers: it leaves enough pieces for eight.
    const int64_t pieces =
        constraints_.exact ? 8 : int64_t{data_degree(d)} * (d.pipeline > 1 ? 4 * d.pipeline : 1);
    const int64_t share = constraints_.exact ? work_.batch : ceil_div(work_.batch, data_degree(d));
    std::vector<int> sizes;
    for (int64_t size = std::min(most, ceil_div(work_.batch, pieces)); size >= 1; size /= 2) {
      // A size that leaves over an eighth of the work to padding is not worth having.
      while ((round_up(share, size) - share) * 8 > share) --size;
      sizes.push_back(static_cast<int>(ceil_div(share, ceil_div(share, size))));
    }
    return sizes;
  }

  // Each with the size of its groups.
  std::vector<std::pair<Shard, int>> shardings(int data) const {
    const int group = wanted_.shard_group.value_or(work_.has_outer_step() ? 1 : data);
    if (group == 1 || !work_.trains() || wanted_.shard == Shard::none) return {{Shard::none, 1}};
    if (wanted_.shard) return {{*wanted_.shard, group}};
    std::vector<std::pair<Shard, int>> ways = {{Shard::optimizer, group}, {Shard::all, group}};
    if (wanted_.shard_group) return ways;
    for (int smaller = data / 2; smaller > 1; --smaller) {
      if (data % smaller == 0)
        ways.insert(ways.end(), {{Shard::optimizer, smaller}, {Shard::all, smaller}});
    }
    ways.emplace_back(Shard::none, 1);
    return ways;
  }

  std::vector<PipelineSchedule> schedules(int pipeline, Recompute recompute) const {
    using enum PipelineSchedule;
    if (pipeline == 1) return {one_f_one_b};
    if (wanted_.schedule || !work_.trains()) return {wanted_.schedule.value_or(one_f_one_b)};
    std::vector all = {one_f_one_b};
    // Weight gradients that trail would keep all that was computed again.
    if (recompute == Recompute::none) all.push_back(zero_bubble);
    if (2 * pipeline <= max_stages(graph_)) all.push_back(interleaved);
    return all;
  }

  void add_variants(Degrees d, std::vector<Layout>& layouts) const {
    Layout layout;
    layout.mesh.tensor = d.tensor;
    layout.mesh.pipeline = d.pipeline;
    layout.exact = constraints_.exact;
    layout.head_rows = device_.head_rows;
    layout.recomputes_elementwise = device_.recomputes_elementwise;
    layout.type = device_.preferred_type;
    if (constraints_.precision)
      layout.type = *constraints_.precision == Precision::bf16 ? DType::bf16 : DType::f32;

    std::vector recomputes = {wanted_.recompute.value_or(Recompute::none)};
    if (!wanted_.recompute && work_.trains()) recomputes.push_back(Recompute::block);
    for (const Recompute recompute : recomputes) {
      layout.recompute = recompute;
      for (const auto& [shard, group] : shardings(data_degree(d))) {
        layout.shard = shard;
        layout.mesh.dp_shard = group;
        layout.mesh[work_.has_outer_step() ? Axis::diloco : Axis::dp_replicate] =
            data_degree(d) / group;
        for (const int micro_batch : micro_batches(d)) {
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
  const ParallelSection& wanted_;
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
