// A transform mixes a whole tile: its rounding errors scale with the tile's loudness, and an
// inf or a NaN reaches all of it. Mending finds the results whose own receptive field is far
// quieter than that, and computes them again. All three passes are one problem to it.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "cpu/isa.h"

namespace torchops {

using Place = std::array<int64_t, 3>;

// (groups, items, channels, three axes), with any strides. Fewer axes have leading ones of 1.
template <class T>
struct Grouped {
  T* data;
  int64_t group_stride, items, item_stride, channels, channel_stride;
  Place size{1, 1, 1}, strides{};

  T* at(int64_t group, int64_t item, int64_t channel) const {
    return data + group * group_stride + item * item_stride + channel * channel_stride;
  }
  int64_t offset(const Place& place) const {
    return place[0] * strides[0] + place[1] * strides[1] + place[2] * strides[2];
  }

  // With items and channels exchanged.
  Grouped swapped() const {
    return {data, group_stride, channels, channel_stride, items, item_stride, size, strides};
  }

  Grouped mirrored() const {
    Grouped result = *this;
    result.data += offset({size[0] - 1, size[1] - 1, size[2] - 1});
    for (int64_t& stride : result.strides) stride = -stride;
    return result;
  }
};

struct MendingAxis {
  // Element j of the source lies at position j * spread, and tap t of target i reads position
  // i * stride + t * dilation - before.
  int64_t stride = 1, spread = 1, dilation = 1, before = 0;
  // Tile j of the source has reached the `reached` targets from j * step - offset on.
  int64_t step = 0, offset = 0, reached = 1;
  int64_t box = 1;  // targets that are mended together
};

// target[g, n, k] = bias[g, 0, k] + sum over c of source[g, n, c] correlated with filters[g, k, c].
template <class T>
struct Mending {
  int64_t groups;
  Grouped<const T> source, filters;
  Grouped<const T> source_loudness, filter_loudness;  // of each tile, as cut_spectra has it
  Grouped<T> target;                                  // as the transforms gave it
  const T* bias;                                      // (groups, filters), or null
  std::array<MendingAxis, 3> axes;
  bool may_count;  // whether filters of whole numbers must give whole numbers
};

// clang-format off
TORCHOPS_CPU_KERNELS(
  template <class T> void mend(const Mending<T>& problem);
  // For the weight's gradient, whose filters can hide a huge value behind zeros: the most by which
  // the products of the tiles' loudness exceed an item's largest result. Infinite if an inf or a NaN
  // hides the loudness behind some finite result.
  template <class T> double cancellation(const Mending<T>& problem);
)
// clang-format on

}  // namespace torchops
