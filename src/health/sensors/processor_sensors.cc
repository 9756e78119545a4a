// Reads the CPUs' power and temperature from Linux's RAPL and hwmon files in sysfs.
#include <algorithm>
#include <array>

#include "base/stopwatch.h"
#include "base/text.h"
#include "health/sensors/sensors.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {
namespace {

// The hwmon drivers of processors. Others are of disks, batteries, boards and the like.
constexpr std::array<std::string_view, 9> kProcessorChips = {
    "coretemp",   "k10temp", "k8temp",       "zenpower",   "cpu_thermal",
    "amd_energy", "zenergy", "fam15h_power", "soc_thermal"};

std::optional<double> read_scaled(const Path& path, double unit) {
  const std::optional<int64_t> number = parse_integer(first_line(path));
  return number ? std::optional(static_cast<double>(*number) * unit) : std::nullopt;
}

class ProcessorSensors : public Sensors {
 public:
  explicit ProcessorSensors(const Path& sysfs) : sysfs_(sysfs) {
    for (const Path& zone : entries_of(sysfs / "class/powercap")) add_rapl_zone(zone);
    const bool has_rapl = !counters_.empty();
    for (const Path& chip : entries_of(sysfs / "class/hwmon")) {
      if (std::ranges::count(kProcessorChips, first_line(chip / "name")) == 0) continue;
      for (const Path& file : entries_of(chip)) add_channel(file, has_rapl);
    }
    if (!counters_.empty()) power_files_.clear();
  }

  std::vector<Reading> read() override {
    std::vector<std::optional<double>> parts;
    parts.reserve(counters_.size() + power_files_.size());
    for (auto& [file, meter] : counters_)
      parts.push_back(meter.watts(read_scaled(file, 1e-6), age_.seconds()));
    for (const Path& file : power_files_) parts.push_back(read_scaled(file, 1e-6));

    Reading reading;
    if (std::ranges::all_of(parts, &std::optional<double>::has_value)) {
      for (const std::optional<double>& part : parts)
        reading.watts = reading.watts.value_or(0) + *part;
    }
    for (const Path& file : temperature_files_)
      reading.celsius = std::max(reading.celsius, read_scaled(file, 1e-3));
    return {reading};
  }

  std::string remedy(bool for_power) const override {
    if (!std::filesystem::exists(sysfs_ / "class"))
      return fmt::format("There is no {}. Mount sysfs, or fix GRAPPE_SYSFS",
                         (sysfs_ / "class").string());
    if (for_power && !unreadable_counter_.empty())
      return fmt::format("Let this user read {} and its like", unreadable_counter_.string());
    return fmt::format("Load the kernel's driver {}. A virtual machine has no such sensor",
                       for_power ? "intel_rapl_msr, which also serves AMD" : "coretemp or k10temp");
  }

 private:
  // Counts packages and memory only: cores are part of their package, and psys covers all of them
  // again.
  void add_rapl_zone(const Path& zone) {
    const std::string name = first_line(zone / "name");
    const bool is_rapl = zone.filename().string().starts_with("intel-rapl:");
    const bool is_counted = name.starts_with("package") || name == "dram";
    if (!is_rapl || !is_counted) return;
    if (!read_scaled(zone / "energy_uj", 1)) {
      unreadable_counter_ = zone / "energy_uj";
      return;
    }
    counters_.emplace_back(zone / "energy_uj",
                           read_scaled(zone / "max_energy_range_uj", 1e-6).value_or(0));
  }

  void add_channel(const Path& file, bool has_rapl) {
    const std::string name = file.filename();
    if (!name.ends_with("_input") || !read_scaled(file, 1)) return;
    if (name.starts_with("temp")) temperature_files_.push_back(file);
    const Path label = file.parent_path() / (name.substr(0, name.find('_')) + "_label");
    if (has_rapl || first_line(label).starts_with("Ecore")) return;
    if (name.starts_with("energy")) counters_.emplace_back(file, 0);
    if (name.starts_with("power")) power_files_.push_back(file);
  }

  std::vector<std::pair<Path, EnergyMeter>> counters_;
  std::vector<Path> power_files_;
  std::vector<Path> temperature_files_;
  Path sysfs_;
  Path unreadable_counter_;  // a counter that only root may read
  Stopwatch age_;
};

}  // namespace

std::unique_ptr<Sensors> open_processor_sensors(const Path& sysfs) {
  return std::make_unique<ProcessorSensors>(sysfs);
}

}  // namespace grappe
