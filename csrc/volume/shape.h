// A dense volume as (outer, depth, height, width, inner), which covers both memory formats: the
// channels join the batch in `outer`, or are `inner`.
#pragma once

#include "volume/volume.h"

namespace torchops {

struct VolumeShape {
  int64_t outer;
  Triple size;
  int64_t inner;

  static VolumeShape of(const auto& sizes, bool channels_last) {
    return {channels_last ? sizes[0] : sizes[0] * sizes[1],
            {sizes[2], sizes[3], sizes[4]},
            channels_last ? sizes[1] : 1};
  }

  int64_t voxels() const { return volume_of(size); }
  int64_t row() const { return size[2] * inner; }
  int64_t slice() const { return size[1] * row(); }
};

}  // namespace torchops
