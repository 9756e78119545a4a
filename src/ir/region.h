// The separately allocated regions of a rank's memory. All but the offloaded ones are on its
// device.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string_view>

namespace grappe {

struct Region {
  enum class Kind : uint8_t {
    arena,            // all that lives within one run of a program: activations and gradients
    weights,          // of a parameter group, in the type that kernels read
    master,           // its fp32 master weights, if kernels read another type
    optimizer_state,  // one named tensor of its optimizer's state
    gradients,        // their sums over the step, if they are offloaded and so not in the arena
    column,           // a named column of this rank's batch, with a value for each token
    constant,         // such as a RoPE table
    scalars,          // StepScalars
    totals,           // StepTotals
    margins,          // for each token of the batch, its preference pair's margin
    expert_loads,     // [sparse layers, experts]: how many of the step's tokens each expert got
    kv_cache,
    page_table,  // [slots, pages]: which pages of the KV cache each sequence has
    logits,
  };

  Kind kind = Kind::arena;
  int32_t index = 0;        // of the parameter group, or of the constant
  std::string_view name{};  // a literal

  bool is_arena() const { return kind == Kind::arena; }
  auto operator<=>(const Region&) const = default;
};

inline constexpr Region kArena{};
inline constexpr Region kScalars{.kind = Region::Kind::scalars};
inline constexpr Region kTotals{.kind = Region::Kind::totals};
inline constexpr Region kGradients{.kind = Region::Kind::gradients};
inline constexpr Region kMargins{.kind = Region::Kind::margins};
inline constexpr Region kExpertLoads{.kind = Region::Kind::expert_loads};
inline constexpr Region kKvCache{.kind = Region::Kind::kv_cache};
inline constexpr Region kPageTable{.kind = Region::Kind::page_table};
inline constexpr Region kLogits{.kind = Region::Kind::logits};

constexpr Region column_region(std::string_view name) {
  return {.kind = Region::Kind::column, .name = name};
}

using RegionSizes = std::map<Region, int64_t>;  // in bytes

}  // namespace grappe
