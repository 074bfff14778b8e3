// The layers whose source is small enough to be unfolded whole.
#pragma once

#include <cmath>

#include "ops/conv3d/costs.h"
#include "ops/conv3d/cpu/direct/patch.h"

namespace torchops::TORCHOPS_TARGET {

inline double unfolded_product_cycles() {
  return (kVectorRegisters == 32 ? conv3d_costs.unfolded_ratio_32
                                 : conv3d_costs.unfolded_ratio_16) *
         conv3d_costs.product;
}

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
