// Whether Winograd's weight gradient can be trusted. Its transforms multiply every voxel of a
// source tile by every voxel of the target's, and leave the pairs that no tap joins to cancel. That
// fails where such a pair is huge, as when a masked loss hides a no-data value, or is not finite.
//
// So the peaks of each block give the size of the rounding errors, and each tap's largest result
// must stand clear of it. Maxima have no order, so the verdict does not depend on the threads.
#pragma once

#include <atomic>
#include <cmath>
#include <vector>

#include "cpu/magnitude.h"

namespace torchops::TORCHOPS_TARGET {

template <class T>
class WeightNoise {
 public:
  WeightNoise(int64_t groups, int64_t blocks, int64_t taps)
      : blocks_(blocks),
        taps_(taps),
        sources_(groups * blocks),
        targets_(groups * blocks),
        results_(groups * taps) {}

  void note_source(int64_t group, int64_t block, Magnitude<T> peak) {
    raise(sources_[group * blocks_ + block], peak);
  }
  void note_target(int64_t group, int64_t block, Magnitude<T> peak) {
    raise(targets_[group * blocks_ + block], peak);
  }
  void note_result(int64_t group, int64_t tap, Magnitude<T> peak) {
    raise(results_[group * taps_ + tap], peak);
  }

  bool drowns(int64_t group) const {
    double noise = 0;
    for (int64_t i = group * blocks_; i < (group + 1) * blocks_; ++i) {
      noise = std::hypot(noise, value_of(sources_[i]) * value_of(targets_[i]));
    }
    for (int64_t i = group * taps_; i < (group + 1) * taps_; ++i) {
      const double result = value_of(results_[i]);
      if (!(noise <= kMostNoise * result && result < kInfinity<double>)) return true;
    }
    return false;
  }

 private:
  // With this much, float32's errors are about 1e-4 of the result. Ordinary data has under 10.
  static constexpr double kMostNoise = 64;

  using Peak = std::atomic<Magnitude<T>>;

  static void raise(Peak& peak, Magnitude<T> value) {
    for (Magnitude<T> seen = peak; seen < value && !peak.compare_exchange_weak(seen, value);) {
    }
  }
  static double value_of(const Peak& peak) { return std::bit_cast<T>(peak.load()); }

  int64_t blocks_, taps_;
  std::vector<Peak> sources_, targets_, results_;
};

}  // namespace torchops::TORCHOPS_TARGET
