// What both memory formats do to a strip: a part of a volume that fits in the first cache. Strips
// are summed in the data's precision, and their sums in double. Tasks and strips depend on the
// shape alone, so sums have the same bits on any number of threads.
#pragma once

#include "cpu/shuffle.h"
#include "cpu/threads.h"
#include "volume/planes.h"

namespace torchops::TORCHOPS_TARGET {

inline constexpr int64_t kTaskElements = 1 << 15, kStripElements = 1 << 11;

template <class V>
struct Sums {
  V first{}, second{};
};

// Adds up term(first + i * stride, sums) for i < count, in chains that do not wait for one another.
template <class T, class Term>
TORCHOPS_INLINE Sums<Vec<T>> sum_vectors(int64_t first, int64_t count, int64_t stride, Term term) {
  constexpr int kChains = 4;
  Sums<Vec<T>> sums[kChains];
  for (; count >= kChains; count -= kChains) {
#pragma GCC unroll 4
    for (int i = 0; i < kChains; ++i, first += stride) term(first, sums[i]);
  }
  for (; count > 0; --count, first += stride) term(first, sums[0]);
  return {(sums[0].first + sums[1].first) + (sums[2].first + sums[3].first),
          (sums[0].second + sums[1].second) + (sums[2].second + sums[3].second)};
}

// The sums of w and of w d.
template <class V>
TORCHOPS_INLINE void add_term(V w, V d, Sums<V>& sums) {
  sums = {sums.first + w, fma(w, d, sums.second)};
}

// A plane's centre may be an outlier. So a strip's squares are taken about its own mean, which lies
// e from the centre, and moved: sum (d + e)^2 = sum d^2 + e (2 sum d + count e).
TORCHOPS_INLINE void add_moved(double first, double second, double count, double e,
                               double& total_first, double& total_second) {
  total_first += first + count * e;
  total_second += second + e * (2 * first + count * e);
}

// The factors of MapPlanes, for a vector.
template <class T>
struct Factors {
  Vec<T> centre, of_x, of_w, constant;
};

// Maps [first, first + count), with factors_of(offset from the first).
template <bool HasX, bool HasW, class S, class FactorsOf>
TORCHOPS_INLINE void map_run(const S* x, const S* w, S* result, int64_t first, int64_t count,
                             FactorsOf factors_of) {
  using T = Compute<S>;
  const auto map = [&](int64_t i, int64_t lanes) __attribute__((always_inline)) {
    const Factors<T> factors = factors_of(i);
    Vec<T> value = factors.constant;
    if (HasX) value = fma(load_first(x + first + i, lanes) - factors.centre, factors.of_x, value);
    if (HasW) value = fma(load_first(w + first + i, lanes), factors.of_w, value);
    store_first(result + first + i, value, lanes);
  };
  if (count < kLanes<T>) return map(0, count);
  for (int64_t i = 0; i < count - kLanes<T>; i += kLanes<T>) map(i, kLanes<T>);
  map(count - kLanes<T>, kLanes<T>);  // which steps back to be a whole vector
}

}  // namespace torchops::TORCHOPS_TARGET
