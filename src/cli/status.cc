#include "cluster/control/status.h"

#include <unistd.h>

#include <thread>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "cli/find_run.h"
#include "cli/trends.h"
#include "io/console.h"
#include "launch/jobs.h"

namespace grappe::cli {
namespace {

constexpr size_t kWatchedRows = 16;

std::string worker_table(const Json& workers) {
  constexpr auto kRow = "{:>5} {:<16} {:>8} {:<7} {:>6} {:>7} {:>6} {:>5} {:>5} {:>8} {:>8} {}\n";
  std::string text = fmt::format(kRow, "rank", "host", "pid", "device", "share", "compute", "peers",
                                 "data", "rest", "power", "temp", "throttling");
  for (const Json& worker : workers) {
    double step_s = 0;
    for (const char* key : {"compute_s", "peer_wait_s", "data_wait_s", "rest_s"})
      step_s += member_or(worker, key, 0.0);
    const auto part = [&](const char* key) {
      return step_s > 0 ? fmt::format("{:.0f}%", 100 * worker[key].get<double>() / step_s) : "-";
    };
    text += fmt::format(kRow, to_text(worker["rank"]), worker["host"].get<std::string>(),
                        to_text(worker["pid"]), member_or<std::string>(worker, "device", "-"),
                        step_s > 0 ? to_text(worker["micro_batches"]) : "-", part("compute_s"),
                        part("peer_wait_s"), part("data_wait_s"), part("rest_s"),
                        figure(worker["watts"], "W"), figure(worker["temperature_c"], "C"),
                        member_or<std::string>(worker, "throttling", "unknown"));
  }
  return text;
}

std::string power_and_network(const Json& status) {
  std::string text = "power    " + figure(status["watts"], "W");
  if (status["joules_per_token"].is_number())
    text += fmt::format(", {:.3g} J a token", status["joules_per_token"].get<double>());
  if (status["power_budget_w"].is_number())
    text += fmt::format("; the budget is {:g} W", status["power_budget_w"].get<double>());
  const Json& network = status["network"];
  if (network.is_null()) return text + "\n";
  text += fmt::format(
      "\nnetwork  {} on {}, measured at {}/s\n", network["transport"].get<std::string>(),
      network["interface"].get<std::string>(), format_bytes(network["bytes_per_s"]));
  if (network["warning"].is_string())
    text += "warning  " + network["warning"].get<std::string>() + "\n";
  return text;
}

// Of too many workers, those that compute the longest: the others wait for them.
std::string busiest_workers(Json workers, size_t most_rows) {
  const size_t count = workers.size();
  if (count <= most_rows) return worker_table(workers);
  auto& all = workers.get_ref<Json::array_t&>();
  std::ranges::stable_sort(all, std::greater(),
                           [](const Json& worker) { return member_or(worker, "compute_s", 0.0); });
  all.resize(most_rows);
  return worker_table(workers) +
         fmt::format("and {} that compute for less long\n", count - most_rows);
}

std::string status_text(const Json& status, const std::string& trends, size_t most_rows) {
  const std::string reason = status["reason"];
  std::string text = fmt::format("state    {}{}\n", status["state"].get<std::string>(),
                                 reason.empty() ? "" : ": " + reason);
  text += fmt::format(
      "step     {}{}{}\n", to_text(status["step"]),
      status["steps"].is_null() ? "" : " of " + to_text(status["steps"]),
      status["step_age_s"].is_null() ? "" : ", " + format_duration(status["step_age_s"]) + " ago");
  if (status["checkpoint_age_s"].is_number()) {
    text += fmt::format("saved    step {}, {} ago\n", to_text(status["checkpoint_step"]),
                        format_duration(status["checkpoint_age_s"]));
  } else if (status["step"] > 0) {
    text += "saved    no step\n";
  }
  for (const Json& outage : status["outages"]) {
    text += fmt::format("outage   for {}, on {}: {}\n", format_duration(outage["seconds"]),
                        outage["machines"] == 1 ? outage["hosts"][0].get<std::string>()
                                                : count_of(outage["machines"], "machine"),
                        outage["reason"].get<std::string>());
  }
  if (status["loss"].is_number()) {
    text += fmt::format("loss     {:.4f}, at {} tokens/s{}\n", status["loss"].get<double>(),
                        format_count(member_or(status, "tokens_per_s", 0.0)),
                        status["mfu"].is_number()
                            ? fmt::format(" and {:.1f}% MFU", 100 * status["mfu"].get<double>())
                            : "");
  }
  if (status["goodput"].is_number())
    text += fmt::format("goodput  {:.1f}%\n", 100 * status["goodput"].get<double>());
  for (const Json& job : status["jobs"]) {
    text += fmt::format("job      {} {}{}\n", job["scheduler"].get<std::string>(),
                        job["id"].get<std::string>(),
                        job["role"] == "extra" ? ", for the extra nodes" : "");
  }
  if (!status["workers"].empty()) {
    text += fmt::format("layout   {}\n", status["layout"].get<std::string>());
    text += power_and_network(status);
  }
  for (const Json& machine : status["machines"]) {
    if (machine["role"] == "leader" && member(machine, "page").is_string())
      text += fmt::format("page     {}\n", machine["page"].get<std::string>());
  }
  text += trends;
  if (!status["machines"].empty())
    text += fmt::format("\n{:<24} {:<8} {}\n", "host", "role", "workers");
  for (const Json& machine : status["machines"]) {
    const auto slow = member_or(machine, "sitting_out", std::vector<std::string>());
    if (status["machines"].size() > most_rows && machine["role"] == "member" && slow.empty())
      continue;
    text += fmt::format("{:<24} {:<8} {}{}\n", machine["host"].get<std::string>(),
                        machine["role"].get<std::string>(), to_text(machine["workers"]),
                        slow.empty() ? "" : "; sitting out as slow: " + join(slow, ", "));
  }
  if (status["machines"].size() > most_rows)
    text += fmt::format("of {} machines\n", status["machines"].size());
  if (!status["workers"].empty()) text += "\n" + busiest_workers(status["workers"], most_rows);
  if (!status["quarantine"].empty()) text += "\n" + quarantine_text(status["quarantine"]);
  return printable(text);
}

}  // namespace

ExitCode status(const SteerArguments& arguments) {
  const RunDirectory run = require_run(arguments.run_dir, arguments.overrides);
  const bool redraws = arguments.watch && !arguments.json && ::isatty(STDOUT_FILENO) == 1;
  History history(run.metrics_file());
  EventDigest events(run.events_file());
  while (true) {
    const Json status = status_with_jobs(run, &history);
    if (arguments.json) {
      write_result(to_text(status) + "\n");
    } else if (arguments.watch) {
      events.refresh();
      write_result((redraws ? "\x1b[H\x1b[2J" : "") +
                   status_text(status, trends_text(history, events), kWatchedRows));
    } else {
      write_result(status_text(status, "", SIZE_MAX));
    }
    if (!arguments.watch || !is_live(status)) return ExitCode::done;
    if (!redraws && !arguments.json) write_result("\n");
    std::this_thread::sleep_for(std::chrono::seconds(status["state"] == "queued" ? 5 : 1));
  }
}

}  // namespace grappe::cli
