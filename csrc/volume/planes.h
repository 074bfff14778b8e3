// Instance, group and batch norm: the two passes over a volume that all of them are made of.
//
// A plane is one channel of one batch item. The first pass sums each plane, the host turns the sums
// into a few numbers per plane (see statistics.h), and the second pass applies those. Every x is
// measured from a centre near its mean, so a mean far larger than the spread costs no accuracy.
#pragma once

#include "core/scalar.h"
#include "cpu/isa.h"

namespace torchops {

// Of dense volumes: (batch, channels, voxels), or with `channels_last` (batch, voxels, channels).
struct PlaneShape {
  int64_t batch, channels, voxels;
  bool channels_last;

  int64_t planes() const { return batch * channels; }
};

// Over a plane, with d = x - centre: the sums of w and of w d.
struct PlaneSums {
  double first = 0, second = 0;
};

template <class S>
struct SumPlanes {
  PlaneShape shape;
  const S* x;
  const S* w;                 // null stands for d itself
  const Compute<S>* centres;  // (planes)
  PlaneSums* sums;            // (planes) out
};

// result = of_x (x - centre) + of_w w + constant, with each of the four given per plane.
template <class S>
struct MapPlanes {
  PlaneShape shape;
  const S *x, *w;  // null leaves a term out, but not both
  const Compute<S>*centres, *of_x, *of_w, *constants;
  S* result;  // out
};

// clang-format off
TORCHOPS_CPU_KERNELS(
  template <class S> void sum_planes(const SumPlanes<S>& problem);
  template <class S> void map_planes(const MapPlanes<S>& problem);
)
// clang-format on

}  // namespace torchops
