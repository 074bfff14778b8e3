// Reductions in a fixed order. Every thread of the warp or block must call, and all get the result.
#pragma once

#include "cuda/launch.cuh"

namespace torchops::cuda {

// `combine` must commute, or lanes would disagree.
template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

template <class T>
__device__ T warp_sum(T value) {
  return warp_reduce(value, [](T a, T b) { return a + b; });
}

// Ignores NaN.
template <class T>
__device__ T warp_max(T value) {
  return warp_reduce(value, [](T a, T b) { return a > b || b != b ? a : b; });
}

// `partials` is shared memory for kWarpSize values, and is free again on return.
template <class T>
__device__ T block_sum(T value, T* partials) {
  value = warp_sum(value);
  if (lane() == 0) partials[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = warp_sum(lane() < static_cast<int>(blockDim.x) / kWarpSize ? partials[lane()] : T(0));
  __syncthreads();
  return value;
}

}  // namespace torchops::cuda
