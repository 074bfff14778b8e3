#pragma once

#include <cstdint>

namespace torchops {

// A (time, batch, features) array with contiguous features.
template <class S>
struct FrameArray {
  S* data = nullptr;
  int64_t frame_stride = 0, batch_stride = 0;

  constexpr S* row(int64_t frame, int64_t b) const {
    return data + frame * frame_stride + b * batch_stride;
  }
};

}  // namespace torchops
