// A Map, on the channels of one item that a box has.
#pragma once

#include "volume/cpu/activations.h"
#include "volume/cpu/through_seam.h"

namespace torchops::TORCHOPS_TARGET {

template <class T>
struct MapFactors {
  Vec<T> centre, slope, constant, leak;

  TORCHOPS_INLINE Vec<T> affine(Vec<T> x) const { return fma(x - centre, slope, constant); }
};

// Lanes past the last channel have factors of zero, and so stay zero.
template <class T>
class StagedMap {
 public:
  StagedMap(const Map& map, const SeamPart& at, int64_t channels)
      : activation_(map.activation), pitch_(round_up(channels, kLanes<T>)), values_(4 * pitch_) {
    for (int64_t i = 0, c = at.channel; i < channels; ++i, c += at.channel_step) {
      const int64_t plane = at.item * map.channels + c;
      values_[i] = map.is_affine() ? map.centres[plane] : 0;
      values_[pitch_ + i] = map.is_affine() ? map.slopes[plane] : 1;
      values_[2 * pitch_ + i] = map.is_affine() ? map.constants[plane] : -0.0;
      values_[3 * pitch_ + i] = map.leaks.empty() ? 0 : map.leaks[c];
    }
  }

  Activation activation() const { return activation_; }

  // With a channel in each lane, from `c` on; and with channel `c` in all.
  TORCHOPS_INLINE MapFactors<T> of_lanes(int64_t c) const {
    const T* const at = &values_[c];
    return {load(at), load(at + pitch_), load(at + 2 * pitch_), load(at + 3 * pitch_)};
  }
  TORCHOPS_INLINE MapFactors<T> of_plane(int64_t c) const {
    const T* const at = &values_[c];
    return {broadcast(at[0]), broadcast(at[pitch_]), broadcast(at[2 * pitch_]),
            broadcast(at[3 * pitch_])};
  }

 private:
  Activation activation_;
  int64_t pitch_;
  std::vector<T> values_;
};

}  // namespace torchops::TORCHOPS_TARGET
