// Nearest and trilinear resampling, and their adjoints. Each is a sparse matrix along every axis.
#pragma once

#include <vector>

#include "core/scalar.h"
#include "cpu/isa.h"
#include "volume/shape.h"

namespace torchops {

struct Tap {
  int64_t source;
  double weight;  // never zero, so a NaN reaches only the targets that depend on it
};

using AxisTaps = std::vector<std::vector<Tap>>;  // for each target, by rising source

// The input that each output of an axis copies, by "nearest" or by "nearest-exact".
std::vector<int64_t> nearest_sources(int64_t inputs, int64_t outputs, double scale, bool exact);

template <class S>
struct Resampling {
  VolumeShape source_shape, target_shape;
  const std::array<AxisTaps, 3>& taps;
  const S* source;
  S* target;  // out
};

// clang-format off
TORCHOPS_CPU_KERNELS(
  template <class S> void resample(const Resampling<S>& problem);
)
// clang-format on

}  // namespace torchops
