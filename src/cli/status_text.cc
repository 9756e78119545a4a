// A summary of the run, then a table of its machines and one of its workers.
#include "cli/status_text.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "base/text.h"
#include "cli/display.h"
#include "health/sensors/links.h"

namespace grappe::cli {
namespace {

std::string worker_table(std::span<const WorkerStatus> workers) {
  constexpr auto kRow = "{:>5} {:<16} {:>8} {:<7} {:>7} {:>7} {:>6} {:>5} {:>5} {:>8} {:>8} {}\n";
  std::string text = fmt::format(kRow, "rank", "host", "pid", "device", "batches", "compute",
                                 "peers", "data", "rest", "power", "temp", "throttling");
  for (const WorkerStatus& worker : workers) {
    const WorkerMetrics& f = worker.figures;
    const double step_s = f.compute_s.value_or(0) + f.peer_wait_s.value_or(0) +
                          f.data_wait_s.value_or(0) + f.rest_s.value_or(0);
    const auto percent = [&](std::optional<double> seconds) {
      return step_s > 0 ? fmt::format("{:.0f}%", 100 * seconds.value_or(0) / step_s) : "-";
    };
    text += fmt::format(kRow, worker.rank, worker.host, worker.pid, f.device.value_or("-"),
                        f.micro_batches ? std::to_string(*f.micro_batches) : "-",
                        percent(f.compute_s), percent(f.peer_wait_s), percent(f.data_wait_s),
                        percent(f.rest_s), figure(f.watts, "W"), figure(f.temperature_c, "C"),
                        f.throttling.value_or("unknown"));
  }
  return text;
}

// If there are too many workers, shows those that compute the longest, since the others wait for
// them.
std::string busiest_workers(std::vector<WorkerStatus> workers, size_t max_rows) {
  const size_t count = workers.size();
  if (count <= max_rows) return worker_table(workers);
  std::ranges::stable_sort(workers, std::greater(), [](const WorkerStatus& worker) {
    return worker.figures.compute_s.value_or(0);
  });
  workers.resize(max_rows);
  return worker_table(workers) +
         fmt::format("and {} that compute for less long\n", count - max_rows);
}

std::string machine_table(std::span<const MachineStatus> machines, size_t max_rows) {
  const bool are_too_many = machines.size() > max_rows;
  std::string text = fmt::format("{:<24} {:<8} {}\n", "host", "role", "workers");
  for (const MachineStatus& machine : machines) {
    const std::vector<std::string>& evicted = machine.sitting_out;
    if (are_too_many && machine.role == MachineRole::member && evicted.empty()) continue;
    text += fmt::format("{:<24} {:<8} {}{}\n", machine.host, name_of(machine.role), machine.workers,
                        evicted.empty() ? "" : "; evicted as slow: " + join(evicted, ", "));
  }
  if (are_too_many) text += fmt::format("of {} machines\n", machines.size());
  return text;
}

std::string power_and_network(const RunStatus& status) {
  std::string text;
  if (status.watts) {
    text = "power    " + figure(status.watts, "W");
    if (status.joules_per_token)
      text += fmt::format(", {:.3g} J a token", *status.joules_per_token);
    if (status.power_budget_w)
      text += fmt::format("; the budget is {:g} W", *status.power_budget_w);
    text += "\n";
  }
  if (!status.network) return text;
  const NetworkMetrics& network = *status.network;
  text += fmt::format("network  {}, measured at {}/s\n",
                      describe_route(network.transport, network.interface),
                      format_bytes(network.bytes_per_s));
  if (network.warning) text += "warning  " + *network.warning + "\n";
  return text;
}

std::string evaluation_text(const Json& evaluation) {
  if (!member(evaluation, "loss").is_number()) return "";
  std::string text = fmt::format("held out {:.4f} at step {}", evaluation["loss"].get<double>(),
                                 to_text(evaluation["step"]));
  for (const auto& [name, score] : member(evaluation, "sets").items()) {
    if (member(score, "loss").is_number())
      text += fmt::format("; {} {:.4f}", name, score["loss"].get<double>());
  }
  return text + "\n";
}

std::string learning(const RunStatus& status) {
  std::string text;
  if (status.lr) {
    text += fmt::format(
        "lr       {:.2e}{}\n", *status.lr,
        status.grad_norm ? fmt::format(", at a gradient norm of {:.3g}", *status.grad_norm) : "");
  }
  if (!status.tokens) return text;
  text += "tokens   " + format_count(static_cast<double>(*status.tokens));
  if (status.total_tokens) text += " of " + format_count(static_cast<double>(*status.total_tokens));
  if (status.epoch) text += fmt::format(", epoch {:.2f}", *status.epoch);
  return text + "\n";
}

std::string progress(const RunStatus& status, const Json& evaluation) {
  std::string text = fmt::format("state    {}{}\n", name_of(status.state),
                                 status.reason.empty() ? "" : ": " + status.reason);
  text += fmt::format("step     {}", status.step);
  if (status.steps) text += fmt::format(" of {}", *status.steps);
  if (status.phase) text += fmt::format(", in phase {}", *status.phase);
  if (status.step_age_s) text += fmt::format(", {} ago", format_duration(*status.step_age_s));
  if (status.time_left_s) text += fmt::format("; {} left", format_duration(*status.time_left_s));
  text += "\n";
  if (status.checkpoint_step && status.checkpoint_age_s) {
    text += fmt::format("saved    step {}, {} ago\n", *status.checkpoint_step,
                        format_duration(*status.checkpoint_age_s));
  } else if (status.step > 0) {
    text += "saved    no step\n";
  }
  for (const OutageStatus& outage : status.outages) {
    const std::string where =
        outage.machines == 1 ? outage.hosts.at(0) : count_of(outage.machines, "machine");
    text += fmt::format("outage   for {}, on {}: {}\n", format_duration(outage.seconds), where,
                        outage.reason);
  }
  if (status.loss) {
    text += fmt::format("loss     {:.4f}, at {} tokens/s{}\n", *status.loss,
                        format_count(status.tokens_per_s.value_or(0)),
                        status.mfu ? fmt::format(" and {:.1f}% MFU", 100 * *status.mfu) : "");
  }
  text += evaluation_text(evaluation) + learning(status);
  if (status.goodput) text += fmt::format("goodput  {:.1f}%\n", 100 * *status.goodput);
  return text;
}

}  // namespace

std::string status_text(const RunStatus& status, const Json& evaluation,
                        std::span<const SubmittedJob> jobs, const std::string& trends,
                        size_t max_rows) {
  std::string text = progress(status, evaluation);
  for (const SubmittedJob& job : jobs) {
    text += fmt::format("job      {} {}{}\n", job.scheduler, job.id,
                        job.role == "extra" ? ", for the extra nodes" : "");
  }
  if (!status.workers.empty())
    text += fmt::format("layout   {}\n{}", status.layout, power_and_network(status));
  for (const MachineStatus& machine : status.machines) {
    if (machine.role == MachineRole::leader && machine.page)
      text += fmt::format("page     {}\n", *machine.page);
  }
  text += trends;
  if (!status.machines.empty()) text += "\n" + machine_table(status.machines, max_rows);
  if (!status.workers.empty()) text += "\n" + busiest_workers(status.workers, max_rows);
  if (!status.quarantine.empty()) text += "\n" + quarantine_text(status.quarantine);
  return printable(text);
}

}  // namespace grappe::cli
