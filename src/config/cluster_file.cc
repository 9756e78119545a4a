// A cluster file starts from one of the presets below, and overrides single figures.
#include "config/cluster_file.h"

#include <array>

#include "base/error.h"
#include "base/text.h"
#include "config/run_file.h"
#include "config/setting.h"
#include "config/toml_text.h"

namespace grappe {
namespace {

// One GPU's figures. Bandwidths are from its data sheet, in GB/s and in one direction.
struct Preset {
  std::string_view name;
  int sm_version;
  double memory_gb;
  double host_memory_gb;
  double peak_tflops;
  double matmul_tflops;
  double attention_tflops;
  double memory_gb_per_s;
  double node_link_gb_per_s;
  double network_gb_per_s;
};

// clang-format off
constexpr std::array kPresets = {
    //     name       sm   memory host  peak  matmul attention memory link network
    Preset{"a100",    80,  84,    1000, 312,  271,   190,      2039,  300, 25},
    Preset{"h100",    90,  84,    2000, 989,  795,   530,      3350,  450, 50},
    Preset{"h200",    90,  149,   2000, 989,  795,   530,      4800,  450, 50},
    Preset{"b200",    100, 190,   2000, 2250, 1745,  1100,     7700,  900, 50},
    Preset{"l40s",    89,  47,    1000, 362,  250,   170,      864,   32,  12.5},
    Preset{"rtx4090", 89,  24.5,  256,  165,  160,   130,      1008,  16,  1.25},
};
// clang-format on

constexpr auto kPresetNames = [] {
  std::array<std::string_view, kPresets.size()> names;
  std::ranges::transform(kPresets, names.begin(), &Preset::name);
  return names;
}();

// Matches the driver's whole name, since "H100 PCIe", "GH200" and "RTX 4090 D" have other figures.
constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kPresetsOfGpus = {{
    {"NVIDIA A100-SXM4-40GB", "a100"},
    {"NVIDIA A100-PCIE-40GB", "a100"},
    {"NVIDIA A100 80GB PCIe", "a100"},
    {"NVIDIA A100-SXM4-80GB", "a100"},
    {"NVIDIA H100 80GB HBM3", "h100"},
    {"NVIDIA H200", "h200"},
    {"NVIDIA B200", "b200"},
    {"NVIDIA L40S", "l40s"},
    {"NVIDIA GeForce RTX 4090", "rtx4090"},
}};

// The fraction of a data sheet's bandwidth that memory and collective benchmarks typically reach.
constexpr double kMemoryEfficiency = 0.85;
constexpr double kLinkEfficiency = 0.8;
// Rates says what these are, and docs/planning.md where they come from.
constexpr double kComputeLostToTransfers = 0.15;
constexpr double kSustained = 0.79;
constexpr double kGroupedMatmulFraction = 0.75;
constexpr double kOwnAttentionFraction = 0.5;
constexpr double kDeltaRuleFraction = 0.2;
constexpr double kSpeedDeviation = 0.01;

struct ClusterKey {
  std::string_view name;
  void (*read)(const Setting& value, ClusterDescription& cluster);
};

// The bounds keep every derived time and size finite.
double amount(const Setting& value) {
  const double number = value.positive();
  if (number < 1e-3 || number > 1e7) value.expected("a number from 0.001 to 10000000");
  return number;
}

int64_t gigabytes(const Setting& value) { return static_cast<int64_t>(amount(value) * 1e9); }

// clang-format off
#define KEY(name, statement) ClusterKey{name, [](const Setting& v, ClusterDescription& c) { statement; }}
constexpr std::array kClusterKeys = {
    KEY("preset", c.preset = kPresetNames.at(v.choice<size_t>(kPresetNames))),
    KEY("nodes", c.nodes = static_cast<int>(v.integer(1, 1'000'000))),
    KEY("gpus_per_node", c.rates.workers_per_machine = static_cast<int>(v.integer(1, 256))),
    KEY("sm_version", c.sm_version = static_cast<int>(v.integer(80, 999))),
    KEY("memory_gb", c.memory_bytes = gigabytes(v)),
    KEY("host_memory_gb", c.host_memory_bytes = gigabytes(v)),
    KEY("peak_tflops", c.rates.peak_flops = amount(v) * 1e12),
    KEY("product_tflops", c.rates.matmul_flops = amount(v) * 1e12),
    KEY("attention_tflops", c.rates.attention_flops = amount(v) * 1e12),
    KEY("memory_gb_per_s", c.rates.memory_bytes_per_s = amount(v) * 1e9),
    KEY("node_link_gb_per_s", c.rates.within_machine.bytes_per_s = amount(v) * 1e9),
    KEY("network_gb_per_s", c.rates.between_machines.bytes_per_s = amount(v) * 1e9),
    KEY("nodes_per_pod", c.rates.machines_per_pod = static_cast<int>(v.integer(1, 1'000'000))),
    KEY("oversubscription", c.rates.oversubscription = std::max(1.0, amount(v))),
    KEY("disk_gb_per_s", c.reliability.disk_bytes_per_s = amount(v) * 1e9),
    KEY("node_mtbf_hours", c.reliability.node_mtbf_hours = amount(v)),
    KEY("restart_s", c.reliability.restart_s = v.non_negative() > 0 ? amount(v) : 0),
};
#undef KEY
// clang-format on

[[noreturn]] void reject_cluster_key(const toml::node& node, std::string_view name) {
  std::vector<std::string> names;
  names.reserve(kClusterKeys.size());
  for (const ClusterKey& key : kClusterKeys) names.emplace_back(key.name);
  reject("{}: unknown key {}. Did you mean {}? There are no sections, and gb are gigabytes",
         place_of(node), name, nearest(name, names));
}

}  // namespace

std::string preset_names() {
  return join(std::vector<std::string>(kPresetNames.begin(), kPresetNames.end()), ", ");
}

std::optional<ClusterDescription> cluster_preset(std::string_view name) {
  const auto* preset = std::ranges::find(kPresets, to_lower(std::string(name)), &Preset::name);
  if (preset == kPresets.end()) return std::nullopt;
  return ClusterDescription{
      .preset = std::string(preset->name),
      .gpu_name = std::string(preset->name),
      .sm_version = preset->sm_version,
      .memory_bytes = static_cast<int64_t>(preset->memory_gb * 1e9),
      .host_memory_bytes = static_cast<int64_t>(preset->host_memory_gb * 1e9),
      .rates = {.peak_flops = preset->peak_tflops * 1e12,
                .matmul_flops = preset->matmul_tflops * 1e12,
                .attention_flops = preset->attention_tflops * 1e12,
                .memory_bytes_per_s = kMemoryEfficiency * preset->memory_gb_per_s * 1e9,
                .copy_bytes_per_s = 4e9,
                .launch_s = 3e-6,
                .within_machine = {kLinkEfficiency * preset->node_link_gb_per_s * 1e9, 5e-6},
                .between_machines = {kLinkEfficiency * preset->network_gb_per_s * 1e9, 15e-6},
                .compute_lost_to_transfers = kComputeLostToTransfers,
                .sustained = kSustained,
                .grouped_matmul_fraction = kGroupedMatmulFraction,
                .own_attention_fraction = kOwnAttentionFraction,
                .delta_rule_fraction = kDeltaRuleFraction,
                .speed_deviation = kSpeedDeviation}};
}

std::optional<ClusterDescription> preset_of_gpu(std::string_view model) {
  for (const auto& [name, preset] : kPresetsOfGpus) {
    if (name == model) return cluster_preset(preset);
  }
  return std::nullopt;
}

ClusterDescription parse_cluster_file(std::string_view text, const std::string& origin) {
  const toml::table table = parse_toml(text, origin);
  const auto read_keys = [&](ClusterDescription cluster) {
    for (const auto& [word, node] : table) {
      const auto* key = std::ranges::find(kClusterKeys, word.str(), &ClusterKey::name);
      if (key == kClusterKeys.end()) reject_cluster_key(node, word.str());
      key->read(Setting(node, std::string(word.str())), cluster);
    }
    return cluster;
  };
  // The first pass finds the preset, and the second applies the file's keys to it.
  const std::optional<ClusterDescription> preset = cluster_preset(read_keys({}).preset);
  if (!preset)
    reject("{}: no preset. Set preset to the nearest of {}, and change what differs", origin,
           preset_names());
  ClusterDescription cluster = read_keys(*preset);
  constexpr std::array kKeysOfGpu = {"sm_version", "memory_gb", "peak_tflops", "memory_gb_per_s"};
  if (std::ranges::any_of(kKeysOfGpu, [&](const char* key) { return table.contains(key); }))
    cluster.gpu_name = "a GPU described in " + Path(origin).filename().string();
  // Assume that another GPU reaches the same fraction of its peak as the preset's.
  const double scale = cluster.rates.peak_flops / preset->rates.peak_flops;
  if (!table.contains("product_tflops")) cluster.rates.matmul_flops *= scale;
  if (!table.contains("attention_tflops")) cluster.rates.attention_flops *= scale;
  if (cluster.rates.matmul_flops > cluster.rates.peak_flops)
    reject("{}: product_tflops is above peak_tflops. Change one", origin);
  return cluster;
}

ClusterDescription load_cluster(const std::string& argument) {
  if (std::filesystem::is_regular_file(argument))
    return parse_cluster_file(read_file(argument, kMaxRunFileBytes), argument);
  if (const auto preset = cluster_preset(argument)) return *preset;
  reject("--cluster {}: that is no file, and none of the presets {}", argument, preset_names());
}

}  // namespace grappe
