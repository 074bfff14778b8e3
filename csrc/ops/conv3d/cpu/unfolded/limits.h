// The layers whose source is small enough to be unfolded whole.
#pragma once

#include <cmath>

#include "ops/conv3d/cpu/costs.h"
#include "ops/conv3d/cpu/direct/patch.h"

namespace torchops::TORCHOPS_TARGET {

inline constexpr double kUnfoldedSetupCycles = 3e4;
// One operand is not packed, so on many voxels these kernels lose to the direct ones.
inline constexpr double kUnfoldedProductCycles =
    (kVectorRegisters == 32 ? 1.25 : 1.5) * kProductCycles;

template <class T>
bool suits_unfolding(const Conv3d& conv) {
  constexpr double kMostBytes = 8 << 20, kFewestWeights = 1 << 14;
  const double steps = 1.0 * conv.sources() * conv.taps();
  const double columns = (conv.transposed ? conv.source : conv.target).voxels() + kLanes<T>;
  return conv.sources() >= kLanes<T> && steps * conv.targets() >= kFewestWeights &&
         conv.groups * steps * columns * sizeof(T) <= kMostBytes &&
         conv.target.voxels() <= 8 * columns &&
         Patches(conv, kLanes<T>, 0, sizeof(T), 1).box_count() == 1;
}

}  // namespace torchops::TORCHOPS_TARGET
