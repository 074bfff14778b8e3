// A volume as kernels see it.
#pragma once

#include <array>
#include <cstdint>

namespace torchops {

using Triple = std::array<int64_t, 3>;  // depth, height, width

constexpr int64_t volume_of(const Triple& size) { return size[0] * size[1] * size[2]; }

enum class Element { kFloat, kDouble, kBFloat16, kHalf };

// A (batch, channels, depth, height, width) array with any strides, negative ones too.
struct Volume {
  void* data = nullptr;
  Element element = Element::kFloat;
  int64_t offset = 0;  // of the first element from `data`
  int64_t batch = 1, batch_stride = 0;
  int64_t channels = 1, channel_stride = 0;
  Triple size{1, 1, 1}, strides{};

  double voxels() const { return 1.0 * batch * volume_of(size); }

  Volume items(int64_t first, int64_t count) const {
    Volume part = *this;
    part.offset += first * batch_stride;
    part.batch = count;
    return part;
  }

  Volume channel_range(int64_t first, int64_t count, int64_t step = 1) const {
    Volume part = *this;
    part.offset += first * channel_stride;
    part.channels = count;
    part.channel_stride *= step;
    return part;
  }

  // With the batch and channel axes exchanged.
  Volume swapped() const {
    return {data, element, offset, channels, channel_stride, batch, batch_stride, size, strides};
  }
};

}  // namespace torchops
