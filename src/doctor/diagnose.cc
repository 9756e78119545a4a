// Turns the doctor's measurements into findings, each with a severity and a remedy.
#include <algorithm>

#include "base/statistics.h"
#include "base/text.h"
#include "doctor/checks.h"

namespace grappe {
namespace {

constexpr double kSlowDeviceFraction = 0.8;  // of the median
constexpr double kSlowLinkFraction = 0.5;    // of the median
constexpr int64_t kSlowDiskBytesPerSecond = 50'000'000;
constexpr int64_t kLowDiskBytes = 2'000'000'000;

constexpr const char* kReplaceDevice =
    "Do not train on it. Reset it, or restart the machine; if that does not help, have it replaced";

constexpr const char* kSuspectSoftware =
    "No GPU here passes, so suspect the software first: try other versions of the driver and of "
    "NVIDIA's libraries, and report this output";

class Diagnosis {
 public:
  Json findings = Json::array();

  void review_devices(const Json& devices) {
    std::vector<double> rates;
    for (const Json& device : devices) {
      if (device.contains("product_flops")) rates.push_back(device["product_flops"]);
    }
    const bool all_gpus_fail = std::ranges::all_of(devices, [](const Json& device) {
      return !member(device, "libraries").is_null() && !member(device, "ops_wrong").empty();
    });
    for (const Json& device : devices) {
      const std::string name = device["device"];
      if (device.contains("error")) {
        add("error", fmt::format("{} cannot be checked: {}", name, text(device["error"])),
            "If another program fills it, end that one. Otherwise reset it, or restart the "
            "machine");
      } else {
        review_results(name, device, all_gpus_fail ? kSuspectSoftware : kReplaceDevice);
        review_speed(name, device, median_of(rates));
      }
    }
  }

  void review_disk(const Json& disk) {
    const std::string path = disk["path"];
    if (disk.contains("error")) {
      return add("error", fmt::format("the disk of {} fails: {}", path, text(disk["error"])),
                 "Choose another run.dir, or fix the folder's rights and space");
    }
    if (disk["free_bytes"].is_number() && disk["free_bytes"] < kLowDiskBytes) {
      add("warning", fmt::format("{} has only {} free", path, format_bytes(disk["free_bytes"])),
          "Make room: each checkpoint takes 12 bytes for each parameter");
    }
    if (disk["write_bytes_per_s"] < kSlowDiskBytesPerSecond) {
      add("warning",
          fmt::format("{} takes only {}/s", path, format_bytes(disk["write_bytes_per_s"])),
          "Put run.dir on a faster disk, or raise checkpoint.every");
    }
  }

  void review_network(const Json& network) {
    if (network.contains("error")) {
      return add(
          "error", "the network cannot be measured: " + text(network["error"]),
          "Machines must reach the store, and each other on all ports. Open the firewall, or "
          "set cluster.interface");
    }
    const auto joined = std::ssize(network["machines"]);
    if (joined < member_or(network, "expected_machines", 2)) {
      add(network["expected_machines"].is_null() ? "warning" : "error",
          fmt::format("only {} came to the store", count_of(joined, "machine")),
          "Start the same command on all of them at once, with --machines N");
    }
    add_sentences("warning", network["warning"]);
    std::vector<double> rates;
    for (const Json& link : network["links"]) rates.push_back(link["bytes_per_s"]);
    for (const Json& link : network["links"]) {
      if (link["bytes_per_s"] >= kSlowLinkFraction * median_of(rates)) continue;
      add("warning",
          fmt::format("the link from {} to {} carries {}/s, under half of what most do",
                      text(link["from"]), text(link["to"]), format_bytes(link["bytes_per_s"])),
          "Check the cables and ports of a machine that is on two slow links");
    }
  }

  // A run is still correct with any of these findings except the first.
  void review_sharing(const Json& sharing) {
    if (sharing.contains("error")) {
      return add("error", "the shared directory cannot be tested: " + text(sharing["error"]),
                 "All machines must be able to write to run.dir");
    }
    const auto add_for_machines = [&](const char* severity, const char* what, const char* remedy,
                                      const auto& is_affected) {
      std::vector<std::string> hosts;
      for (const Json& machine : sharing["machines"]) {
        if (is_affected(machine)) hosts.push_back(machine["host"]);
      }
      if (!hosts.empty()) add(severity, fmt::format("on {}, {}", join(hosts, ", "), what), remedy);
    };
    add_for_machines("error", "run.dir is not the folder that the first machine has",
                     "Put run.dir on a file system that all machines mount",
                     [](const Json& machine) { return machine["is_shared"] == false; });
    add_for_machines(
        "note", "a new file stays unseen for a while",
        "A run waits for such files. On NFS, lookupcache=positive spares it that",
        [](const Json& machine) { return member_or(machine, "stale_lookup_s", 0.0) >= 0.5; });
    add_for_machines("note", "the first machine's lock does not hold",
                     "A run does without locks. Machines may then tokenize the same files twice",
                     [](const Json& machine) { return member(machine, "locks_exclude") == false; });
    add_for_machines(
        "note", "an open file cannot be removed",
        "An old checkpoint keeps its space for as long as a program reads it",
        [](const Json& machine) { return member(machine, "removes_open_files") == false; });
    add_for_machines(
        "warning", "the clock differs from the first machine's by over 5 s",
        "Run NTP. No decision rests on clocks, but the times and ages that are shown will be wrong",
        [](const Json& machine) { return std::abs(machine["clock_ahead_s"].get<double>()) > 5; });
  }

  void review_quarantine(const Json& devices) {
    for (const Json& device : devices) {
      add("warning",
          fmt::format("{} on {} is quarantined: {}", text(device["device"]), text(device["host"]),
                      text(device["reason"])),
          "Once it is repaired, clear it with `grappe quarantine`");
    }
  }

  // The message's first sentence is the problem, and the rest is its remedy.
  void add_sentences(const char* severity, const Json& message) {
    if (message.is_null()) return;
    const size_t remedy = text(message).find(". ");
    add(severity, text(message).substr(0, remedy), text(message).substr(remedy + 2));
  }

 private:
  static std::string text(const Json& value) { return value.get<std::string>(); }

  void add(const char* severity, const std::string& problem, const std::string& remedy) {
    findings.push_back({{"severity", severity}, {"problem", problem}, {"cure", remedy}});
  }

  void review_results(const std::string& name, const Json& device, const char* remedy_for_ops) {
    if (!device["ops_wrong"].empty()) {
      add("error", fmt::format("{} computes wrongly: {}", name, text(device["ops_wrong"][0])),
          remedy_for_ops);
    }
    if (device["memory_is_sound"] == false)
      add("error", name + "'s memory gives back other bits than were written", kReplaceDevice);
    if (!device["fault"].is_null())
      add("error", fmt::format("{} reports {}", name, text(device["fault"])), kReplaceDevice);
    if (member_or(device, "ecc_errors", int64_t{0}) > 0) {
      add("warning",
          fmt::format("{} has had {}", name,
                      count_of(device["ecc_errors"], "uncorrectable ECC error")),
          "Reset it, so that the driver retires that memory");
    }
    for (const auto& [what, remedy] : member(device, "sensor_cures").items())
      add("note", fmt::format("the {} of {} is unknown, so [power] cannot limit it", what, name),
          remedy);
  }

  void review_speed(const std::string& name, const Json& device, double median_flops) {
    if (device["product_flops"] < kSlowDeviceFraction * median_flops) {
      add("warning",
          fmt::format("{} has {:.0f}% of the others' matmul rate", name,
                      100 * device["product_flops"].get<double>() / median_flops),
          "Look for another program on it, a lower power limit, or poor cooling");
    }
    if (device["throttling"] == "heat" || device["throttling"] == "hardware") {
      add("warning", fmt::format("{} slows itself down ({})", name, text(device["throttling"])),
          "Check its cooling and its power supply");
    }
  }
};

}  // namespace

void diagnose(Json& report) {
  Diagnosis diagnosis;
  diagnosis.review_devices(report["devices"]);
  diagnosis.review_disk(report["disk"]);
  if (!report["network"].is_null()) diagnosis.review_network(report["network"]);
  if (const Json& sharing = member(report, "shared_directory"); !sharing.is_null())
    diagnosis.review_sharing(sharing);
  diagnosis.add_sentences("error", member(report, "power_objection"));
  diagnosis.review_quarantine(report["quarantine"]);
  const auto has = [&](const char* severity) {
    return std::ranges::any_of(
        diagnosis.findings, [&](const Json& finding) { return finding["severity"] == severity; });
  };
  if (has("error")) {
    report["verdict"] = "sick";
  } else if (has("warning")) {
    report["verdict"] = "impaired";
  } else {
    report["verdict"] = "healthy";
  }
  report["findings"] = std::move(diagnosis.findings);
}

}  // namespace grappe
