// 3D convolution on a GPU. The kernels take the problem of conv3d.h as it is.
#pragma once

#include "core/device.h"
#include "ops/conv3d/conv3d.h"

namespace torchops::cuda {

// The weight's gradient is summed over slabs of voxels, which depend on the shapes alone, and the
// slabs are then added in order.
struct ConvPlan {
  Device device;
  bool tiled;     // a matrix product in shared memory, or else depthwise: a thread per result
  int64_t slabs;  // 0 for a convolution
};

ConvPlan plan_conv3d(Device device, const Conv3d& conv, Conv3dResult result, bool depthwise);

// `partials` is workspace of (slabs, taps, sources, groups, targets), for the weight's gradient.
template <class S>
void run_conv3d(const Conv3d& conv, const ConvPlan& plan, Compute<S>* partials);

// What run_conv3d chooses between. For the weight's gradient they fill `partials`.
template <class S>
void run_tiled(const Conv3d& conv, const ConvPlan& plan, Compute<S>* partials);

}  // namespace torchops::cuda
