// The table has a row for each layout. The lines after it say more about the chosen one.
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
  std::string text = "With layout 1, ";
  text += snapshot_bytes > 0
              ? fmt::format("snapshots take up to {} more for each worker, on the host.\n",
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

std::string step_text(const Json& layout) {
  const Json& range = layout["step_s_range"];
  std::string likely = time_text(layout["step_s"]);
  if (range.is_null()) return likely;
  const double unit_s = layout["step_s"] < 1 ? 1e-3 : 1;
  if (range[1].get<double>() / unit_s >= 999.5)
    return fmt::format("{} ({} to {})", likely, time_text(range[0]), time_text(range[1]));
  return fmt::format("{} ({:.3g} to {:.3g})", likely, range[0].get<double>() / unit_s,
                     range[1].get<double>() / unit_s);
}

using Cells = std::vector<std::pair<std::string_view, std::string>>;  // with their headings

Cells cells_of(const Json& layout, size_t number) {
  const Json& settings = layout["settings"];
  const auto degree = [&](const char* key) { return to_text(settings[key]); };
  std::string pipeline = degree("parallel.pipeline");
  if (pipeline != "1") pipeline += " " + settings["parallel.schedule"].get<std::string>();
  if (const int each = layout["stages"].get<int>() / settings["parallel.pipeline"].get<int>();
      each > 2)
    pipeline += fmt::format(" x{}", each);
  return {{"#", std::to_string(number)},
          {"data", to_text(layout["data"])},
          {"tensor", degree("parallel.tensor")},
          {"pipeline", pipeline},
          {"context", degree("parallel.context")},
          {"expert", degree("parallel.expert")},
          {"shard/group", sharding_of(settings)},
          {"recompute", settings["parallel.recompute"]},
          {"micro", degree("train.micro_batch")},
          {"memory", format_bytes(layout["peak_bytes"])},
          {"step", step_text(layout)},
          {"MFU", layout["mfu"].is_null() ? "-" : percent(layout["mfu"])},
          {"to finish", time_text(86400 * layout["days"].get<double>())}};
}

// Leaves out the kinds of parallelism that no layout has.
std::string layout_rows(const Json& layouts) {
  std::vector<Cells> rows;
  for (const Json& layout : layouts) rows.push_back(cells_of(layout, rows.size() + 1));
  std::vector<std::string> lines(rows.size() + 1);
  for (size_t column = 0; column < rows[0].size(); ++column) {
    const std::string_view heading = rows[0][column].first;
    size_t width = heading.size();
    bool is_shown = heading != "context" && heading != "expert";
    for (const Cells& row : rows) {
      width = std::max(width, row[column].second.size());
      is_shown = is_shown || row[column].second != "1";
    }
    for (size_t line = 0; is_shown && line < lines.size(); ++line)
      lines[line] += fmt::format("{}{:>{}}", column == 0 ? "" : "  ",
                                 line == 0 ? heading : rows[line - 1][column].second, width);
  }
  return join(lines, "\n") + "\n";
}

std::string details_of(const Json& layout) {
  const auto bytes = [&](const char* kind) { return format_bytes(layout["memory"][kind]); };
  const auto share = [&](const char* part) {
    return percent(layout[part].get<double>() / layout["step_s"].get<double>());
  };
  return fmt::format(
      "Layout 1 trains {} tokens a second. Exposed communication is {} of its step, and the "
      "pipeline bubble {}.\n"
      "Its largest worker holds: weights {}, optimizer {}, gradients {}, activations {}, other "
      "{}.\n"
      "Its goodput is {}, with a save every {}.\n",
      format_count(layout["tokens_per_s"]), share("exposed_s"), share("bubble_s"), bytes("weights"),
      bytes("optimizer"), bytes("gradients"), bytes("activations"), bytes("other"),
      percent(layout["goodput"]), format_duration(layout["checkpoint_every_s"]));
}

std::string parameters_text(const Json& plans) {
  const Json& all = plans["parameters"];
  std::string text = format_count(all) + " parameters";
  if (plans["active_parameters"] != all)
    text += fmt::format(" ({} active)", format_count(plans["active_parameters"]));
  if (plans["trained_parameters"] != all)
    text += " and an adapter of " + format_count(plans["trained_parameters"]);
  return text;
}

}  // namespace

std::string plan_table(const Json& plans) {
  const Json& chosen = plans["layouts"][0];
  return fmt::format(
      "model    {} in {}; {} steps of {} tokens\n"
      "cluster  {} on {}, in {}; {}\n"
      "failures one in {}\n"
      "chosen   1: {}\n\n{}\n{}{}",
      parameters_text(plans), plans["precision"].get<std::string>(), to_text(plans["steps"]),
      format_count(plans["tokens_per_step"]), count_of(plans["workers"], "worker"),
      plans["device"].get<std::string>(), count_of(plans["nodes"], "node"),
      plans["measured"] == true ? "kernels and links were timed just now"
                                : "times are predictions from its rates",
      time_text(plans["failure_every_s"]), chosen["layout"].get<std::string>(),
      layout_rows(plans["layouts"]), details_of(chosen),
      slow_path_rows(plans) + remarks_on_method(plans) + remarks(plans["layouts"]));
}

}  // namespace grappe::cli
