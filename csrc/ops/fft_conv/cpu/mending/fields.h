// Receptive fields, one at a time: the search for a loud value in one, and its plain sum.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/magnitude.h"
#include "ops/fft_conv/mending.h"

namespace torchops::TORCHOPS_TARGET::mending {

constexpr int64_t volume_of(const Place& size) { return size[0] * size[1] * size[2]; }

template <class Visit>
TORCHOPS_INLINE void for_each_place(const Place counts, Visit visit) {
  for (int64_t d = 0; d < counts[0]; ++d) {
    for (int64_t h = 0; h < counts[1]; ++h) {
      for (int64_t w = 0; w < counts[2]; ++w) visit(Place{d, h, w});
    }
  }
}

// Some targets of one item and group.
struct Box {
  int64_t group, item;
  Place first, size;
};

// The taps of a target that meet elements of the source, along one axis.
struct LiveTaps {
  int64_t tap, element, count;
};

template <class T>
class Fields {
 public:
  explicit Fields(const Mending<T>& problem) : p_(problem) {
    for (int axis = 0; axis < 3; ++axis) {
      const MendingAxis& a = p_.axes[axis];
      const int64_t common = std::gcd(a.spread, a.dilation);
      tap_steps_[axis] = a.spread / common, element_steps_[axis] = a.dilation / common;
    }
  }

  // From one live tap to the next.
  int64_t tap_step(int axis) const { return tap_steps_[axis]; }

  // Among the first `taps`.
  TORCHOPS_INLINE LiveTaps live(int axis, int64_t target, int64_t taps) const {
    const MendingAxis& a = p_.axes[axis];
    const int64_t start = target * a.stride - a.before, length = p_.source.size[axis];
    if (a.spread == 1 && a.dilation == 1) {  // spares four divisions
      const int64_t tap = std::max<int64_t>(-start, 0);
      return {tap, start + tap, std::max<int64_t>(std::min(taps, length - start) - tap, 0)};
    }
    const int64_t inside = ceil_div(std::max<int64_t>(-start, 0), a.dilation);
    for (int64_t tap = inside; tap < std::min(taps, inside + tap_steps_[axis]); ++tap) {
      const int64_t position = start + tap * a.dilation, element = position / a.spread;
      if (position % a.spread != 0) continue;
      const int64_t elements =
          ceil_div(std::max<int64_t>(length - element, 0), element_steps_[axis]);
      return {tap, element, std::min(elements, ceil_div(taps - tap, tap_steps_[axis]))};
    }
    return {};
  }

  // Whether the first `taps` of a target meet a magnitude of `floor` or more. Counts what it reads.
  TORCHOPS_INLINE bool reaches(const Box& box, const Place& target, const Place& taps,
                               Magnitude<T> floor, int64_t& work) const {
    const int64_t step = element_steps_[2] * p_.source.strides[2];
    return any_row(box, target, taps, [&](const T* row, int64_t, int64_t, int64_t count) {
      int64_t i = 0;
      for (; step == 1 && i + kLanes<T> <= count; i += kLanes<T>, ++work) {
        if (any(magnitudes(load(row + i)) >= floor)) return true;
      }
      for (; i < count; ++i, ++work) {
        if (magnitude_of(row[i * step]) >= floor) return true;
      }
      return false;
    });
  }

  // Sets a target of every filter to its plain sum, and returns the number of terms.
  int64_t sum_directly(const Box& box, const Place& target) const {
    const int64_t step = element_steps_[2] * p_.source.strides[2];
    const int64_t tap_step = tap_steps_[2] * p_.filters.strides[2];
    int64_t terms = 0;
    for (int64_t k = 0; k < p_.filters.items; ++k) {
      double sum = 0;
      any_row(box, target, p_.filters.size,
              [&](const T* row, int64_t c, int64_t tap, int64_t count) {
                const T* const weights = p_.filters.at(box.group, k, c) + tap;
                for (int64_t i = 0; i < count && sum == sum; i += kRun) {
                  sum += dot(row + i * step, step, weights + i * tap_step, tap_step,
                             std::min(kRun, count - i));
                }
                terms += count;
                return sum != sum;
              });
      result(box, k, target) = sum + bias(box, k);
    }
    return terms;
  }

  T& result(const Box& box, int64_t filter, const Place& target) const {
    return p_.target.at(box.group, box.item, filter)[p_.target.offset(target)];
  }
  T bias(const Box& box, int64_t filter) const {
    return p_.bias ? p_.bias[box.group * p_.filters.items + filter] : 0;
  }

 private:
  static constexpr int64_t kRun = 64;  // terms between two looks for a NaN, which ends a sum

  static double dot(const T* a, int64_t a_step, const T* b, int64_t b_step, int64_t count) {
    double sums[4] = {};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) sums[j] += double{a[(i + j) * a_step]} * b[(i + j) * b_step];
    }
    for (; i < count; ++i) sums[0] += double{a[i * a_step]} * b[i * b_step];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  // Whether test(first element, channel, offset of the first tap, count) holds for a row of a
  // field.
  template <class Test>
  TORCHOPS_INLINE bool any_row(const Box& box, const Place& target, const Place& taps,
                               Test test) const {
    const LiveTaps deep = live(0, target[0], taps[0]), high = live(1, target[1], taps[1]),
                   wide = live(2, target[2], taps[2]);
    for (int64_t c = 0; c < p_.source.channels && wide.count > 0; ++c) {
      const T* const plane = p_.source.at(box.group, box.item, c);
      for (int64_t d = 0; d < deep.count; ++d) {
        for (int64_t h = 0; h < high.count; ++h) {
          const Place element{deep.element + d * element_steps_[0],
                              high.element + h * element_steps_[1], wide.element};
          const Place tap{deep.tap + d * tap_steps_[0], high.tap + h * tap_steps_[1], wide.tap};
          if (test(plane + p_.source.offset(element), c, p_.filters.offset(tap), wide.count)) {
            return true;
          }
        }
      }
    }
    return false;
  }

  const Mending<T>& p_;
  Place tap_steps_, element_steps_;
};

}  // namespace torchops::TORCHOPS_TARGET::mending
