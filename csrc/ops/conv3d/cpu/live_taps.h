// A tap that meets only padding adds nothing. On a thin volume, or with a large dilation, that is
// most of them.
#pragma once

#include <vector>

#include "cpu/threads.h"
#include "ops/conv3d/conv3d.h"

namespace torchops {

// Without the outer taps that meet no voxel. One always stays.
Conv3d without_dead_taps(Conv3d conv);

// The rest is for plain convolutions.

// The coordinates of the target along an axis at which a tap meets a voxel.
cpu::Range live_outputs(const Conv3d& conv, int axis, int64_t tap);

// The share of the multiplications that meet no padding along the first `axes` axes.
double live_share(const Conv3d& conv, int axes);

// For the weight's gradient: each tap by itself, with just the targets at which it meets a voxel.
std::vector<Conv3d> live_pieces(const Conv3d& conv);

}  // namespace torchops
