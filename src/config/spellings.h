// Lists the run file's spellings of each choice, in the order of the enumerators.
#pragma once

#include <array>
#include <string_view>

namespace grappe {

template <size_t N>
using Spellings = std::array<std::string_view, N>;
inline constexpr Spellings<2> kDevices = {"cpu", "cuda"};
inline constexpr Spellings<2> kInits = {"pretrained", "random"};
inline constexpr Spellings<2> kOverlongPolicies = {"truncate", "skip"};
inline constexpr Spellings<2> kPrecisions = {"fp32", "bf16"};
inline constexpr Spellings<4> kSchedules = {"cosine", "linear", "wsd", "constant"};
inline constexpr Spellings<3> kShards = {"none", "optimizer", "all"};
inline constexpr Spellings<2> kRecomputes = {"none", "block"};
inline constexpr Spellings<3> kPipelineSchedules = {"1f1b", "interleaved", "zero-bubble"};
inline constexpr Spellings<2> kOptimizers = {"adamw", "muon"};
inline constexpr Spellings<3> kMoments = {"fp32", "bf16", "8bit"};
inline constexpr Spellings<3> kBaseTypes = {"fp32", "bf16", "nf4"};
inline constexpr Spellings<3> kOffloads = {"none", "optimizer", "all"};
inline constexpr Spellings<3> kBalances = {"loss", "bias", "none"};
inline constexpr Spellings<3> kStepPolicies = {"stop", "skip", "apply"};

}  // namespace grappe
