// 3D convolution: the problem as the kernels see it.
#pragma once

#include <utility>

#include "core/scalar.h"
#include "cpu/isa.h"
#include "volume/seam.h"

namespace torchops {

// In each group, with x = o * stride + t * dilation - padding along each axis, every c, o and t
// adds
//   source[n, c, x] weight[c, k, t] to target[n, k, o], or if `transposed`
//   source[n, c, o] weight[c, k, t] to target[n, k, x],   which starts at bias[k].
// The source is zero outside its bounds, so any sizes are safe. The three arrays do not overlap.
struct Conv3d {
  Volume source;  // (batch, groups * sources, ...)
  Volume target;  // (batch, groups * targets, ...)
  Volume weight;  // (sources, targets, kernel) of the first group
  Volume bias;    // (1, groups * targets, 1, 1, 1), or null data
  int64_t groups, group_stride;
  Triple stride, padding, dilation;
  bool transposed = false;
  bool whole_kernel = true;  // unless taps that meet only padding have been cut off

  int64_t sources() const { return weight.batch; }
  int64_t targets() const { return weight.channels; }
  int64_t taps() const { return volume_of(weight.size); }
  // Their bits depend on the boxes, which the threads must then have no say in.
  bool gathers_moments() const { return target.fused.seam && target.fused.seam->moments; }
  bool unit_stride() const { return stride == Triple{1, 1, 1}; }

  Volume weight_of(int64_t group) const {
    Volume part = weight;
    part.offset += group * group_stride;
    return part;
  }

  // One group as a layer of its own.
  Conv3d group(int64_t index) const {
    Conv3d part = *this;
    part.groups = 1;
    part.source = source.channel_range(index * sources(), sources());
    part.target = target.channel_range(index * targets(), targets());
    part.bias = bias.channel_range(index * targets(), targets());
    part.weight = weight_of(index);
    return part;
  }

  // The map from the target's gradient to the source's. At unit stride that is a plain convolution
  // with the kernel mirrored.
  Conv3d adjoint() const {
    Conv3d result = *this;
    std::swap(result.source, result.target);
    result.weight = weight.swapped();
    result.transposed = !unit_stride();
    for (int axis = 0; axis < 3 && unit_stride(); ++axis) {
      const int64_t last = weight.size[axis] - 1;
      result.weight.offset += last * weight.strides[axis];
      result.weight.strides[axis] = -weight.strides[axis];
      result.padding[axis] = last * dilation[axis] - padding[axis];
    }
    return result;
  }

  bool suits_winograd() const {
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t length = weight.size[axis];
      if (length != 1 && ((length != 3 && length != 5) || dilation[axis] != 1)) return false;
    }
    return unit_stride();
  }
};

// Which array is written. For kWeight it is the gradient of the weight, given that of the target.
enum class Conv3dResult { kTarget, kWeight };

enum class Conv3dAlgorithm { kAuto, kDirect, kDepthwise, kWinograd };

// What the lanes of a vector hold in a direct convolution.
enum class Lanes {
  kTargets,  // target channels: a matrix product
  kSources,  // source channels, summed at the end: for very few targets
  kGroups,   // one channel of each of several groups: depthwise
};

// The CPU's kernels.
enum class Conv3dKernel {
  kChannelSums,  // direct/channel_sums.h
  kDirect,       // direct/target.h and direct/weight.h
  kPlanar,       // direct/planar.h and planar_weight.h
  kPointwise,    // direct/pointwise.h
  kSkipping,     // the same as kDirect, without the padding: see live_taps.h
  kUnfolded,     // unfolded/
  kWinograd,     // winograd/
};

struct Conv3dPlan {
  Conv3dKernel kernel = Conv3dKernel::kDirect;
  Lanes lanes = Lanes::kTargets;  // of kDirect
  int axes = 3;                   // along which kSkipping does
  Triple tile{};                  // Winograd's outputs per tile
  double cycles = 0;              // an estimate, for one thread
};

// T is the type of the arithmetic. The result is not empty, and for kWeight neither is the target.
// clang-format off
TORCHOPS_CPU_KERNELS(
  template <class T> Conv3dPlan plan_conv3d(const Conv3d&, Conv3dResult, Conv3dAlgorithm);
  template <class T> void run_conv3d(const Conv3d&, Conv3dResult, const Conv3dPlan&);
)
// clang-format on

}  // namespace torchops
