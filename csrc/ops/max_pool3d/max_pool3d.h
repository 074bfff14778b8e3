// Max pooling. A window's winner is its first maximum in the order of the voxels, or its last NaN.
#pragma once

#include "core/scalar.h"
#include "cpu/isa.h"
#include "volume/shape.h"

namespace torchops {

// Output o reads the inputs o stride + tap dilation - padding that exist.
struct PoolAxis {
  int64_t taps, stride, padding, dilation;
};

// A winner is a voxel's number within its channel. It is as wide as a lane of the values.
template <class S>
using Winner = std::conditional_t<sizeof(S) == 8, int64_t, int32_t>;

template <class S>
struct MaxPool {
  VolumeShape input_shape, output_shape;
  std::array<PoolAxis, 3> axes;
  const S* input;
  S* output;           // out
  Winner<S>* winners;  // out, shaped like the output; or null
};

template <class T>
struct MaxPoolGradient {
  VolumeShape input_shape, output_shape;
  const T* grad;
  const Winner<T>* winners;  // one that is no voxel is passed over
  T* result;                 // out
};

// clang-format off
TORCHOPS_CPU_KERNELS(
  template <class S> void max_pool(const MaxPool<S>& problem);
  template <class T> void max_pool_gradient(const MaxPoolGradient<T>& problem);
)
// clang-format on

}  // namespace torchops
