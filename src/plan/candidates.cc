// Enumerates the tensor, pipeline and context degrees, and says why others cannot work.
#include "plan/candidates.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "compile/passes/graph_passes.h"
#include "plan/search_space.h"

namespace grappe {
namespace {

// A token's position in a micro-batch is a 32-bit number.
constexpr int64_t kMaxMicroBatchTokens = int64_t{1} << 30;

class CandidateLister : SearchSpace {
 public:
  explicit CandidateLister(SearchSpace space) : SearchSpace(std::move(space)) {}

  std::vector<Layout> candidates(const ConstraintCheck& fits) const {
    check_constraints();
    std::vector<Degrees> matching = possible_degrees();
    std::erase_if(matching, [&](Degrees d) {
      return requested.tensor.value_or(d.tensor) != d.tensor ||
             requested.pipeline.value_or(d.pipeline) != d.pipeline ||
             requested.context.value_or(d.context) != d.context;
    });
    if (matching.empty()) reject_degrees(fits);
    std::ranges::sort(matching, {}, [&](Degrees d) {
      const bool leaves_some_idle = data_degree(d) > work.batch;
      return std::tuple(leaves_some_idle, d.workers(), d.tensor, d.context);
    });
    std::vector<Layout> layouts;
    for (const Degrees degrees : matching) add_variants(*this, degrees, layouts);
    // Exact results depend on the tensor and context degrees and the micro-batch size, so those
    // change last.
    if (constraints.exact) {
      std::ranges::stable_sort(layouts, {}, [](const Layout& layout) {
        return std::tuple(layout.mesh.tensor, layout.mesh.context, -layout.micro_batch);
      });
    }
    return layouts;
  }

 private:
  void check_constraints() const {
    const int expert = requested.expert.value_or(1);
    if (expert > 1 && work.model.experts() == nullptr)
      reject("parallel.expert is for models with experts, and this {} has none", work.model.family);
    if (!divides_experts(expert)) {
      const bool is_own = work.model.experts()->router.experts % expert != 0;
      const ModelConfig& model = is_own ? work.model : work.distillation.value().teacher;
      reject("parallel.expert = {} must divide the {}'s {}", expert, is_own ? "model" : "teacher",
             count_of(model.experts()->router.experts, "expert"));
    }
    if (const int group = fixed_shard_group();
        group % expert != 0 || group % requested.context.value_or(1) != 0) {
      reject(
          "parallel.shard_group = {} must be a multiple of parallel.context and of "
          "parallel.expert, whose groups lie within it",
          group);
    }
    if (requested.shard == Shard::none && requested.shard_group.value_or(1) > 1) {
      reject("parallel.shard_group needs parallel.shard = \"optimizer\" or \"all\"");
    }
    const bool wants_sharding = requested.shard.value_or(Shard::none) != Shard::none;
    if (work.has_outer_step() && wants_sharding && !requested.shard_group) {
      reject(
          "with parallel.sync_every above 1, replicas keep whole states of their own. Set "
          "parallel.shard_group to the workers that shard one replica, or parallel.shard = "
          "\"none\"");
    }
    if (std::min<int64_t>(constraints.micro_batch.value_or(1), work.batch) * work.seq_len >
        kMaxMicroBatchTokens) {
      reject("train.micro_batch times data.seq_len is over {} tokens. Lower one",
             kMaxMicroBatchTokens);
    }
  }

  // Why the degrees cannot work, or an empty string if they can.
  std::string why_impossible(Degrees d) const {
    const auto [can_shard, is_new] = can_shard_tensors_.try_emplace(d.tensor);
    if (is_new) can_shard->second = can_shard_tensors(graph, d.tensor);
    if (!can_shard->second) {
      const auto heads_of = [](const ModelConfig& model) {
        std::string heads = count_of(model.attention().heads.key_value, "key-value head");
        if (const LinearAttentionSpec* linear = model.linear_attention())
          heads += " and " + count_of(linear->heads.keys, "key head") + " of linear attention";
        return heads;
      };
      std::string heads = heads_of(work.model);
      if (work.distillation) heads += " and the teacher's " + heads_of(work.distillation->teacher);
      return fmt::format(
          "tensor = {} must divide the model's {}, and leave each rank some of its MLP and "
          "vocabulary",
          d.tensor, heads);
    }
    if (work.lora && work.lora->base == BaseType::nf4 && !fits_nf4_blocks(work.model, d.tensor))
      return fmt::format("tensor = {} would cut through NF4's blocks of 64 weights", d.tensor);
    const bool interleaves = d.pipeline > 1 && requested.schedule == PipelineSchedule::interleaved;
    if (const int stages = d.pipeline * (interleaves ? 2 : 1); stages > max_stages(graph)) {
      return fmt::format("pipeline = {} makes {} stages, and the model has only {} and a head",
                         d.pipeline, stages, count_of(std::ssize(work.model.layers), "layer"));
    }
    if (d.context > 1 && !can_shard_context(graph))
      return fmt::format(
          "context = {} cannot divide the sequences of a model with linear attention", d.context);
    if (d.context > work.seq_len)
      return fmt::format("context = {} is more than the {} tokens of a sequence", d.context,
                         work.seq_len);
    if (constraints.workers % d.workers() != 0)
      return fmt::format("{} need {}{} workers", d.text(" and "),
                         work.decoding ? "" : "a multiple of ", d.workers());
    if (const int expert = requested.expert.value_or(1); work.decoding && token_ranks(d) > expert)
      return fmt::format("{} need {} workers", d.text(" and "), d.workers() * expert);
    const char* degree = d.context > 1 ? "the data degree times context" : "the data degree";
    if (const int expert = requested.expert.value_or(1); token_ranks(d) % expert != 0)
      return fmt::format("expert = {} must divide {}, {}", expert, degree, token_ranks(d));
    const int group = fixed_shard_group();
    if (group > 0 && token_ranks(d) % group != 0)
      return fmt::format("shard_group = {} must divide {}, {}", group, degree, token_ranks(d));
    if (work.has_outer_step() && token_ranks(d) / group > work.batch) {
      return fmt::format("each of {} DiLoCo replicas needs a sequence, and train.batch is {}",
                         token_ranks(d) / group, work.batch);
    }
    return "";
  }

  // Short sequences are not worth dividing, unless the run file asks for it.
  bool is_worth_trying(int context) const {
    if (context == 1 || context == requested.context) return true;
    return !work.decoding && fixed_shard_group() % context == 0 &&
           work.seq_len / context >= device.micro_batch_tokens / 4;
  }

  std::vector<Degrees> possible_degrees() const {
    std::vector<Degrees> possible;
    for (const int tensor : divisors_of(constraints.workers)) {
      for (const int pipeline : divisors_of(constraints.workers / tensor)) {
        for (const int context : divisors_of(constraints.workers / tensor / pipeline)) {
          const Degrees degrees{.tensor = tensor, .pipeline = pipeline, .context = context};
          if (is_worth_trying(context) && why_impossible(degrees).empty())
            possible.push_back(degrees);
        }
      }
    }
    return possible;
  }

  // A line that suggests a lower expert degree, if nothing else need change.
  std::string with_fewer_expert_ranks(Degrees asked, const ConstraintCheck& fits) const {
    if (!requested.expert) return "";
    LayoutConstraints changed = constraints;
    const int degree = std::gcd(*requested.expert, token_ranks(asked));
    changed.parallel.expert = degree;
    if (!CandidateLister({work, changed, device}).why_impossible(asked).empty()) return "";
    return !fits || fits(changed) ? fmt::format("\n  expert = {}", degree) : "";
  }

  [[noreturn]] void reject_degrees(const ConstraintCheck& fits) const {
    constexpr size_t kMaxTried = 12;
    constexpr int kMaxSuggested = 4;
    const Degrees asked{requested.tensor.value_or(1), requested.pipeline.value_or(1),
                        requested.context.value_or(1)};
    std::vector<Degrees> possible = possible_degrees();
    std::ranges::stable_sort(possible, {}, [&](Degrees d) {
      return std::abs(d.tensor - asked.tensor) + std::abs(d.pipeline - asked.pipeline) +
             std::abs(d.context - asked.context);
    });
    const auto leaves_some_idle = [&](Degrees d) { return data_degree(d) > work.batch; };
    if (!std::ranges::all_of(possible, leaves_some_idle)) std::erase_if(possible, leaves_some_idle);
    possible.resize(std::min(possible.size(), kMaxTried));
    const auto can_run = [&](LayoutConstraints changed, Degrees d) {
      changed.parallel.tensor = d.tensor;
      changed.parallel.pipeline = d.pipeline;
      changed.parallel.context = d.context;
      return !fits || fits(changed);
    };
    const int expert = requested.expert.value_or(1);
    const std::string and_expert = expert > 1 ? fmt::format(", expert = {}", expert) : "";
    std::string suggestions = with_fewer_expert_ranks(asked, fits);
    for (int suggested = 0; const Degrees d : possible) {
      if (suggested == kMaxSuggested || !can_run(constraints, d)) continue;
      ++suggested;
      suggestions +=
          fmt::format("\n  {}{}{} (data {}{})", d.text(", "),
                      d.context == 1 && asked.context > 1 ? ", context = 1" : "", and_expert,
                      data_degree(d), leaves_some_idle(d) ? ", which leaves some idle" : "");
    }
    LayoutConstraints resized = constraints;
    const int64_t unit = requested.worker_unit();
    const bool suggests_one_unit = work.decoding || work.has_outer_step();
    const int64_t workers = suggests_one_unit ? unit : round_up(constraints.workers, unit);
    resized.workers = static_cast<int>(std::min<int64_t>(1 << 30, workers));
    if (CandidateLister({work, resized, device}).why_impossible(asked).empty() &&
        can_run(resized, asked)) {
      suggestions +=
          fmt::format("\n  {}{} with --workers {}", asked.text(", "), and_expert, resized.workers);
    }
    reject("this layout cannot run on {}: {}. {}", count_of(constraints.workers, "worker"),
           why_impossible(asked),
           suggestions.empty() ? "None near it can either. Leave [parallel] on \"auto\""
                               : "The nearest that work:" + suggestions);
  }

  mutable std::map<int, bool> can_shard_tensors_;  // by degree
};

}  // namespace

std::vector<Layout> candidate_layouts(const Workload& work, const LayoutConstraints& constraints,
                                      const DeviceTraits& device, const ConstraintCheck& fits) {
  return CandidateLister({work, constraints, device}).candidates(fits);
}

int idle_workers(const Layout& layout, int64_t batch) {
  const int64_t idle_ranks =
      std::max<int64_t>(0, layout.data() - ceil_div(batch, layout.micro_batch));
  return static_cast<int>(idle_ranks) * (layout.workers() / layout.data());
}

}  // namespace grappe
