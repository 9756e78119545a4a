// `grappe doctor`: check and measure this machine's devices, disk and network.
#include <unistd.h>

#include <optional>
#include <string>
#include <vector>

#include "base/text.h"
#include "base/version.h"
#include "cli/command_line.h"
#include "cli/display.h"
#include "cli/run_options.h"
#include "cli/store_option.h"
#include "cluster/devices/power_settings.h"
#include "cluster/supervisor/admission.h"
#include "config/run_file.h"
#include "doctor/checks.h"
#include "health/quarantine.h"
#include "health/sensors/links.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe::cli {
namespace {

struct DoctorArguments {
  std::string file;
  std::vector<std::string> overrides;
  std::optional<std::string> store;
  std::optional<int> machines;
  bool json = false;
};

void add_doctor_options(CLI::App& command, DoctorArguments& arguments) {
  command.add_option("RUN.toml", arguments.file, "Take the device, run.dir and the store from it")
      ->type_name("");
  add_overrides(command, arguments.overrides);
  add_store(command, arguments.store);
  add_number(command, "--machines", arguments.machines, 1'000'000,
             "Wait for this many machines (default: those that come within 10 s)");
  command.add_flag("--json", arguments.json, "Print the report as JSON");
}

std::string rate(const Json& bytes_per_s) { return format_bytes(bytes_per_s) + "/s"; }

std::string device_text(const Json& device) {
  std::string text = fmt::format("{:<9}{}\n", device["device"].get<std::string>(),
                                 device["model"].get<std::string>());
  if (!device["libraries"].is_null())
    text += fmt::format("  with     {}\n", device["libraries"].get<std::string>());
  if (device.contains("error")) return text;
  text += fmt::format("  ops      {} in fp32 and in bf16, {} wrong\n",
                      to_text(device["ops_checked"]), device["ops_wrong"].size());
  text +=
      fmt::format("  matmuls  {:.0f} GFLOP/s in {}\n", device["product_flops"].get<double>() / 1e9,
                  device["product_type"] == "bf16" ? "bf16" : "fp32");
  text += fmt::format("  memory   {} free, at {}; {} tested\n",
                      format_bytes(device["memory_free_bytes"]), rate(device["memory_bytes_per_s"]),
                      format_bytes(device["memory_tested_bytes"]));
  return text +
         fmt::format("  sensors  power {}, temperature {}, throttling {}, ECC errors {}\n",
                     figure(device["watts"], "W"), figure(device["temperature_c"], "C"),
                     member_or<std::string>(device, "throttling", "unknown"),
                     device["ecc_errors"].is_null() ? "unknown" : to_text(device["ecc_errors"]));
}

std::string network_text(const Json& network) {
  if (network.is_null()) return "network  not measured: give --store to measure it\n";
  if (!network.contains("interface")) return "";
  const Json& speed = network["link_bytes_per_s"];
  const auto transport = member_or<std::string>(network, "transport", "no transport");
  std::string text = "network  " + describe_route(transport, network["interface"]);
  if (transport != kSharedMemory)
    text += fmt::format(", whose link has {}", speed.is_null() ? "an unknown speed" : rate(speed));
  text += "\n";
  for (const Json& link : network["links"]) {
    text += fmt::format("  {} to {}: {}\n", link["from"].get<std::string>(),
                        link["to"].get<std::string>(), rate(link["bytes_per_s"]));
  }
  return text;
}

std::string report_text(const Json& report) {
  std::string text;
  for (const Json& device : report["devices"]) text += device_text(device);
  if (const Json& disk = report["disk"]; !disk.contains("error")) {
    const Json& free_bytes = disk["free_bytes"];
    text += fmt::format("disk     {}: {}writes {}, reads {}\n", disk["path"].get<std::string>(),
                        free_bytes.is_null() ? "" : format_bytes(free_bytes) + " free, ",
                        rate(disk["write_bytes_per_s"]), rate(disk["read_bytes_per_s"]));
  }
  for (const Json& machine : member(report["shared_directory"], "machines")) {
    if (machine["is_shared"] == false) continue;
    text += fmt::format(
        "shared   on {}: new files show after {:g} s, locks {}, the clock is {:+g} s off\n",
        machine["host"].get<std::string>(), machine["stale_lookup_s"].get<double>(),
        machine["locks_exclude"] == true ? "hold" : "do not hold",
        machine["clock_ahead_s"].get<double>());
  }
  text += network_text(report["network"]) + "\n";
  for (const Json& finding : report["findings"]) {
    text += fmt::format("{}: {}\n  {}\n", finding["severity"].get<std::string>(),
                        finding["problem"].get<std::string>(), finding["cure"].get<std::string>());
  }
  return printable(text + fmt::format("verdict: {} is {}\n", report["host"].get<std::string>(),
                                      report["verdict"].get<std::string>()));
}

ExitCode doctor(const DoctorArguments& arguments) {
  const std::vector<std::string> overrides = with_store(arguments.overrides, arguments.store);
  const bool has_run = !arguments.file.empty();
  const RunConfig config =
      has_run ? load_run_file(arguments.file, overrides) : settings_without_run(overrides);
  const ClusterSection& cluster = config.cluster;
  if (arguments.machines && cluster.store.endpoints.empty()) reject("--machines needs --store");

  const WorkerSetup hardware = choose_hardware(config.run, std::nullopt);
  Json report = {{"host", host_name()},
                 {"build", build_description()},
                 {"quarantine", Json::array()},
                 {"network", nullptr},
                 {"shared_directory", nullptr}};
  for (const FaultyDevice& device : Quarantine(config.run.dir).list())
    report["quarantine"].push_back(to_json(device));
  // The network comes first, so that machines that start together also reach this check together.
  if (!cluster.store.endpoints.empty()) {
    note("waiting for the other machines in the store");
    const std::string prefix =
        has_run || !cluster.store.prefix.empty() ? key_prefix(config) : "/grappe";
    const bool has_no_folder = (config.run.dir == "." && !has_run) || is_in_bucket(config.run.dir);
    report["network"] = check_network({.cluster = cluster,
                                       .prefix = prefix,
                                       .machines = arguments.machines,
                                       .shared_folder = has_no_folder ? Path() : config.run.dir},
                                      hardware);
    report["shared_directory"] = member(report["network"], "shared_directory");
    report["network"].erase("shared_directory");
  }
  note("checking {}, and the disk",
       hardware.gpu_uuids.empty() ? "the processor" : count_of(hardware.workers, "GPU"));
  report["devices"] = check_devices(hardware);
  // A working directory that cannot be written says nothing about the machine's health.
  const bool lacks_folder = config.run.dir == "." && ::access(".", W_OK) != 0;
  report["disk"] =
      check_disk(lacks_folder ? std::filesystem::temp_directory_path() : config.run.dir);
  report["power_objection"] = nullptr;
  try {
    check_power_settings(config.power, hardware);
  } catch (const InputError& error) {
    report["power_objection"] = error.what();
  }
  diagnose(report);
  write_result(arguments.json ? to_text(report) + "\n" : report_text(report));
  return report["verdict"] == "sick" ? ExitCode::failed : ExitCode::done;
}

}  // namespace

void add_doctor(CommandLine& line) {
  line.add({.name = "doctor",
            .summary = "Check and measure this machine's devices, disk and network",
            .example = "--store etcd://host:2379 --machines 4"},
           add_doctor_options, doctor);
}

}  // namespace grappe::cli
