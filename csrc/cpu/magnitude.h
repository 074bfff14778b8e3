// |x| as the integer with the same bits. Those sort as the numbers do, with infinity above every
// finite one and NaN above that, so one maximum finds an outlier of any kind.
#pragma once

#include <algorithm>
#include <limits>

#include "cpu/shuffle.h"

namespace torchops::TORCHOPS_TARGET {

template <class T>
using Magnitude = Int<T>;

// Above every magnitude, and the bits that a magnitude may have.
template <class T>
inline constexpr Magnitude<T> kTopMagnitude = std::numeric_limits<Magnitude<T>>::max();

template <class T>
constexpr Magnitude<T> magnitude_of(T value) {
  return std::bit_cast<Magnitude<T>>(value) & kTopMagnitude<T>;
}

template <class T>
inline constexpr Magnitude<T> kInfiniteMagnitude = magnitude_of(kInfinity<T>);

// Of 2^exponent.
template <class T>
constexpr Magnitude<T> power_of_two(int exponent) {
  using Limits = std::numeric_limits<T>;
  return Magnitude<T>{exponent + Limits::max_exponent - 1} << (Limits::digits - 1);
}

// Never 0, so that zeros lie under it.
template <class T>
Magnitude<T> share_of(Magnitude<T> magnitude, double share) {
  return std::max<Magnitude<T>>(magnitude_of<T>(std::bit_cast<T>(magnitude) * share), 1);
}

template <Vector V, class T = ScalarOf<V>>
TORCHOPS_INLINE IntVec<T> magnitudes(V values) {
  return (IntVec<T>)values & kTopMagnitude<T>;
}

// The largest in each lane, over a run of whole vectors.
template <class T>
TORCHOPS_INLINE IntVec<T> lane_peaks(const T* values, int64_t count) {
  IntVec<T> even{}, odd{};
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + 2 * kLanes<T> <= count; i += 2 * kLanes<T>) {
    even = max(even, magnitudes(load(values + i)));
    odd = max(odd, magnitudes(load(values + i + kLanes<T>)));
  }
  return max(even, i < count ? max(odd, magnitudes(load(values + i))) : odd);
}

template <class T>
TORCHOPS_INLINE Magnitude<T> peak_of(const T* values, int64_t count) {
  return max_lanes(lane_peaks(values, count));
}

}  // namespace torchops::TORCHOPS_TARGET
