// The ops that have a row kernel, for the back ends' tables of kernels.
#pragma once

#include <concepts>

#include "ir/op.h"

namespace grappe::rows {

template <class Definition, class... Others>
concept OneOf = (std::same_as<Definition, Others> || ...);

template <class Definition>
concept RowOp =
    OneOf<Definition, ops::QkSquares, ops::QkSquaresBackward, ops::ScaleQk, ops::ScaleQkBackward,
          ops::ScaleQkWeightGradient, ops::SinkGradient, ops::SelectColumns,
          ops::SelectColumnsBackward, ops::JoinLatentHeads, ops::JoinLatentHeadsBackward,
          ops::SplitHeads, ops::MergeHeads, ops::Route, ops::RouteBackward, ops::CountChoices,
          ops::BalanceLoss, ops::BalanceLossBackward, ops::LoadGradient, ops::SignUpdate,
          ops::SortByExpert, ops::ExpertOffsets, ops::AddExpertBias, ops::ExpertBiasGradient,
          ops::ExpertBiasRowGradient, ops::SplitQueryGates, ops::SplitQueryGatesBackward,
          ops::DeltaGates, ops::DeltaGatesBackward, ops::CachedConv, ops::CachedDeltaRule,
          ops::MuonLookahead, ops::NormalizeMatrices, ops::NewtonSchulzFactor, ops::TakeFromStack,
          ops::MuonUpdate>;

}  // namespace grappe::rows
