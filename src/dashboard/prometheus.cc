// Each metric is named grappe_*, and has the run's name as a label.
#include "dashboard/prometheus.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>

#include "base/text.h"

namespace grappe {
namespace {

class Exposition {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  explicit Exposition(std::string run) : run_(std::move(run)) {}

  // Skips a value that is unknown. A name that ends in _total makes a counter, any other a gauge.
  void add(const std::string& name, const char* help, const Json& value, Labels labels = {}) {
    if (!value.is_number() && !value.is_boolean()) return;
    const std::string full_name = "grappe_" + name;
    auto family = std::ranges::find(families_, full_name, &prometheus::MetricFamily::name);
    if (family == families_.end()) {
      using prometheus::MetricType;
      const MetricType type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge;
      family =
          families_.insert(family, {.name = full_name, .help = help, .type = type, .metric = {}});
    }
    prometheus::ClientMetric& metric = family->metric.emplace_back();
    if (value.is_boolean()) {
      metric.counter.value = value == true ? 1 : 0;
    } else {
      metric.counter.value = value.get<double>();
    }
    metric.gauge.value = metric.counter.value;
    labels.insert(labels.begin(), {"run", run_});
    for (auto& label : labels) label.value = take_characters(label.value, true);
    metric.label = std::move(labels);
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::string run_;
  std::vector<prometheus::MetricFamily> families_;
};

void expose_run(const Json& overview, Exposition& out) {
  const Json& status = overview.at("status");
  const Json& last = overview.at("last_step");
  for (const char* state : {"starting", "training", "regrouping", "saving", "waiting"})
    out.add("state", "1 for the state that the run is in.", status.at("state") == state,
            {{"state", state}});
  // From the line that has the loss: the status was read earlier, and a step may have ended since.
  out.add("step", "The last committed step.", member_or<int64_t>(last, "step", 0));
  out.add("target_step", "The step at which the run finishes.", status.at("steps"));
  out.add("step_age_seconds", "The time since the last step ended.", status.at("step_age_s"));
  out.add("step_duration_seconds", "The duration of the last step.", member(last, "step_s"));
  out.add("loss", "The loss of the last step.", member(last, "loss"));
  out.add("grad_norm", "The last step's gradient norm, before clipping.",
          member(last, "grad_norm"));
  out.add("learning_rate", "The last step's learning rate.", member(last, "lr"));
  out.add("tokens_per_second", "The last step's throughput.", member(last, "tokens_per_s"));
  out.add("mfu_ratio", "Model FLOPs utilization.", member(last, "mfu"));
  out.add("balance_loss", "The routers' balance loss in the last step.",
          member(last, "balance_loss"));
  out.add("expert_load_max_ratio", "The busiest expert's tokens in the last step, over the mean.",
          member(last, "expert_load_max"));
  out.add("goodput_ratio", "Time in steps that were kept, over wall time.", status.at("goodput"));
  out.add("eval_loss", "The loss of the last evaluation.",
          member(overview.at("last_eval"), "loss"));
  out.add("checkpoint_step", "The step of the newest checkpoint.",
          member(overview.at("last_checkpoint"), "step"));
  out.add("checkpoint_timestamp_seconds", "When the newest checkpoint was written.",
          member(overview.at("last_checkpoint"), "time"));
  out.add("checkpoint_age_seconds", "The age of the newest checkpoint.",
          status.at("checkpoint_age_s"));
  out.add("workers", "The workers that train now.", status.at("workers").size());
  out.add("machines", "The run's machines, with spares.", status.at("machines").size());
  out.add("quarantined_devices", "Faulty devices that are kept out of the run.",
          status.at("quarantine").size());
  out.add("power_watts", "The power that all devices draw.", status.at("watts"));
  out.add("power_budget_watts", "The power budget of all devices.", status.at("power_budget_w"));
  out.add("lost_steps_total", "Steps that recoveries had to repeat.", overview.at("steps_lost"));
  // Counters start at 0, or the first event of a kind would not show as an increase.
  Json counts = {{"failure", 0},    {"recovery", 0},   {"corruption", 0},
                 {"spike", 0},      {"non_finite", 0}, {"straggler", 0},
                 {"quarantine", 0}, {"over_limit", 0}, {"damaged_checkpoint", 0},
                 {"outage", 0}};
  counts.update(overview.at("event_counts"));
  for (const auto& [kind, count] : counts.items())
    out.add("events_total", "The events in events.jsonl, by kind.", count, {{"kind", kind}});
}

void expose_worker(const Json& worker, Exposition& out) {
  const Exposition::Labels labels = {{"host", worker.at("host")},
                                     {"device", member_or<std::string>(worker, "device", "")},
                                     {"rank", to_text(worker.at("rank"))}};
  for (const std::string activity : {"compute", "peer_wait", "data_wait", "rest"}) {
    Exposition::Labels more = labels;
    more.push_back({"activity", activity});
    out.add("worker_step_seconds", "Where a recent step's time went.", worker.at(activity + "_s"),
            more);
  }
  const Json& throttling = worker.at("throttling");
  out.add("worker_micro_batches", "The worker's micro-batches in a step.",
          worker.at("micro_batches"), labels);
  out.add("worker_duty_ratio", "The fraction of the time in which the worker may compute.",
          worker.at("duty"), labels);
  out.add("worker_power_watts", "The power that the worker's device draws.", worker.at("watts"),
          labels);
  out.add("worker_temperature_celsius", "The temperature of the worker's device.",
          worker.at("temperature_c"), labels);
  out.add("worker_throttled", "1 where heat or its hardware slows the device.",
          throttling.is_null() ? Json() : Json(throttling == "heat" || throttling == "hardware"),
          labels);
}

}  // namespace

std::string prometheus_text(const Json& overview, const std::string& host,
                            const std::string& address, bool leads, const Problems& problems) {
  Exposition out(overview.at("name"));
  out.add("agent_leads", "1 on the leader's machine, and 0 on the others.", leads,
          {{"host", host}});
  for (size_t kind = 0; kind < kOutageNames.size(); ++kind) {
    out.add("outage", "1 while this machine has an outage of this kind.",
            problems.contains(static_cast<Outage>(kind)),
            {{"host", host}, {"of", kOutageNames.at(kind)}});
  }
  if (leads && overview.contains("last_step")) expose_run(overview, out);
  for (const Json& worker : member(member(overview, "status"), "workers")) {
    if (worker.at("address") == address) expose_worker(worker, out);
  }
  return out.text();
}

}  // namespace grappe
