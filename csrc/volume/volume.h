// A volume as kernels see it.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

namespace torchops {

using Triple = std::array<int64_t, 3>;  // depth, height, width

constexpr int64_t volume_of(const Triple& size) { return size[0] * size[1] * size[2]; }

enum class Element { kFloat, kDouble, kBFloat16, kHalf };

struct Seam;

// Which part of its seam's whole volume a Volume is.
struct SeamPart {
  const Seam* seam = nullptr;
  int64_t item = 0, channel = 0, channel_step = 1;
  bool swapped = false;
};

// A (batch, channels, depth, height, width) array with any strides, negative ones too.
struct Volume {
  void* data = nullptr;
  Element element = Element::kFloat;
  int64_t offset = 0;  // of the first element from `data`
  int64_t batch = 1, batch_stride = 0;
  int64_t channels = 1, channel_stride = 0;
  Triple size{1, 1, 1}, strides{};
  SeamPart fused{};  // work that is done on each box as it is read or written: see seam.h

  double voxels() const { return 1.0 * batch * volume_of(size); }

  Volume items(int64_t first, int64_t count) const {
    Volume part = *this;
    part.offset += first * batch_stride;
    part.batch = count;
    part.fused.item += first;
    return part;
  }

  Volume channel_range(int64_t first, int64_t count, int64_t step = 1) const {
    Volume part = *this;
    part.offset += first * channel_stride;
    part.channels = count;
    part.channel_stride *= step;
    part.fused.channel += first * fused.channel_step;
    part.fused.channel_step *= step;
    return part;
  }

  // With the batch and channel axes exchanged.
  Volume swapped() const {
    Volume other = *this;
    std::swap(other.batch, other.channels);
    std::swap(other.batch_stride, other.channel_stride);
    other.fused.swapped = !fused.swapped;
    return other;
  }
};

}  // namespace torchops
