// There is one table of step times, and one of memory and run length, with a row for each layout.
#include "cli/plan_table.h"

#include <map>

#include "base/text.h"

namespace grappe::cli {
namespace {

std::string percent(double fraction) { return fmt::format("{:.1f}%", 100 * fraction); }

std::string time_text(double seconds) {
  if (seconds >= 86400) return fmt::format("{:.1f} days", seconds / 86400);
  if (seconds >= 1000) return format_duration(seconds);
  return seconds >= 1 ? fmt::format("{:.4g} s", seconds) : fmt::format("{:.3g} ms", 1e3 * seconds);
}

// Lists each slow path once, with the layouts that take it.
std::string slow_path_rows(const Json& plans) {
  std::map<std::string, std::vector<std::string>> numbers;
  for (int number = 1; const Json& layout : plans["layouts"]) {
    for (const Json& path : layout["slow_paths"]) {
      numbers[path["op"].get<std::string>() + ": " + path["cause"].get<std::string>()].push_back(
          std::to_string(number));
    }
    ++number;
  }
  std::string text;
  for (const auto& [path, layout_numbers] : numbers) {
    const bool is_in_all = layout_numbers.size() == plans["layouts"].size();
    text += fmt::format("Slow path in {}, {}.\n",
                        is_in_all ? "every layout" : "layout " + join(layout_numbers, ", "), path);
  }
  if (!text.empty() && plans["measured"] == false)
    text += "The times do not allow for slow paths.\n";
  return text;
}

std::string remarks_on_method(const Json& plans) {
  std::string text;
  if (const int64_t bytes = plans["layouts"][0]["offloaded_bytes"]; bytes > 0)
    text += fmt::format("Layout 1 offloads {} of each worker to the host.\n", format_bytes(bytes));
  if (const std::vector<std::string> settings = plans["fits_without_offload"]; !settings.empty())
    text += fmt::format("Without offloading, it fits with {}.\n", join(settings, ", or with "));
  if (plans["has_pairs"] == true) {
    text +=
        "The step times are for pairs that all have the full length. Shorter ones are packed, and "
        "take less.\n";
  }
  return text;
}

std::string remarks(const Json& layouts) {
  const int64_t snapshot_bytes = layouts[0]["copies_bytes"];
  std::string text = "Memory is the largest worker's. With layout 1, ";
  text += snapshot_bytes > 0
              ? fmt::format("snapshots take up to {} more for each, on the host.\n",
                            format_bytes(snapshot_bytes))
              : "the host has no room for snapshots, so a failure costs the steps since "
                "the last checkpoint.\n";
  for (int number = 1; const Json& layout : layouts) {
    if (layout["idle_workers"] > 0) {
      text += fmt::format(
          "Layout {} leaves {} idle: it has more data-parallel ranks than micro-batches. Raise "
          "train.batch.\n",
          number, count_of(layout["idle_workers"], "worker"));
    }
    ++number;
  }
  if (layouts.size() < 2) return text;
  const double gain = layouts[0]["step_s"].get<double>() / layouts[1]["step_s"].get<double>() - 1;
  if (gain < 0.1) return text;
  text += fmt::format(
      "Layout 2 would be {:.0f}% faster. \"auto\" goes by typical rates, ignores gains of under 5 "
      "ms a step, and keeps what exact "
      "mode and sync_every depend on. To take it:\n ",
      100 * gain);
  for (const auto& [key, value] : layouts[1]["settings"].items())
    text += fmt::format(" --set {}={}", key,
                        value.is_string() ? value.get<std::string>() : to_text(value));
  return text + "\n";
}

std::string sharding_of(const Json& settings) {
  const std::string shard = settings["parallel.shard"];
  return shard == "none" ? shard
                         : fmt::format("{}/{}", shard, to_text(settings["parallel.shard_group"]));
}

std::string time_rows(const Json& layouts) {
  constexpr auto kRow =
      "{:>2} {:>5} {:>6} {:<15} {:<15} {:<9} {:>5} {:>9} {:>7} {:>6} {:>6} {:>9}\n";
  std::string text =
      fmt::format(kRow, "#", "data", "tensor", "pipeline", "shard/group", "recompute", "micro",
                  "step", "exposed", "bubble", "MFU", "tokens/s");
  int number = 0;
  for (const Json& layout : layouts) {
    const Json& settings = layout["settings"];
    const int depth = settings["parallel.pipeline"];
    const double step_s = layout["step_s"];
    text += fmt::format(
        kRow, ++number, to_text(layout["data"]), to_text(settings["parallel.tensor"]),
        depth == 1 ? "1"
                   : fmt::format("{} {}", depth, settings["parallel.schedule"].get<std::string>()),
        sharding_of(settings), settings["parallel.recompute"].get<std::string>(),
        to_text(settings["train.micro_batch"]), time_text(step_s),
        percent(layout["exposed_s"].get<double>() / step_s),
        percent(layout["bubble_s"].get<double>() / step_s),
        layout["mfu"].is_null() ? "-" : percent(layout["mfu"]),
        format_count(layout["tokens_per_s"]));
  }
  return text;
}

std::string memory_and_run_rows(const Json& layouts) {
  constexpr auto kRow = "{:>2} {:>9} {:>9} {:>9} {:>9} {:>11} {:>9}   {:>7} {:>10} {:>10}\n";
  std::string text = fmt::format(kRow, "#", "peak", "weights", "optimizer", "gradients",
                                 "activations", "other", "goodput", "save every", "to finish");
  int number = 0;
  for (const Json& layout : layouts) {
    const auto bytes = [&](const char* kind) { return format_bytes(layout["memory"][kind]); };
    text +=
        fmt::format(kRow, ++number, format_bytes(layout["peak_bytes"]), bytes("weights"),
                    bytes("optimizer"), bytes("gradients"), bytes("activations"), bytes("other"),
                    percent(layout["goodput"]), format_duration(layout["checkpoint_every_s"]),
                    time_text(86400 * layout["days"].get<double>()));
  }
  return text;
}

}  // namespace

std::string plan_table(const Json& plans) {
  const Json& chosen = plans["layouts"][0];
  return fmt::format(
      "model    {} parameters{} in {}; {} steps of {} tokens\n"
      "cluster  {} on {}, in {}; {}\n"
      "failures one in {}\n"
      "chosen   1: {}\n\n{}\n{}\n{}",
      format_count(plans["parameters"]),
      plans["trained_parameters"] == plans["parameters"]
          ? ""
          : fmt::format(" and an adapter of {}", format_count(plans["trained_parameters"])),
      plans["precision"].get<std::string>(), to_text(plans["steps"]),
      format_count(plans["tokens_per_step"]), count_of(plans["workers"], "worker"),
      plans["device"].get<std::string>(), count_of(plans["nodes"], "node"),
      plans["measured"] == true ? "kernels and links were timed just now"
                                : "times are best-case predictions from its rates",
      time_text(plans["failure_every_s"]), chosen["layout"].get<std::string>(),
      time_rows(plans["layouts"]), memory_and_run_rows(plans["layouts"]),
      slow_path_rows(plans) + remarks_on_method(plans) + remarks(plans["layouts"]));
}

}  // namespace grappe::cli
