// One frame's softmax, on the CPU.
#pragma once

#include <algorithm>

#include "cpu/shuffle.h"
#include "cpu/vec_math.h"

namespace torchops::TORCHOPS_TARGET {

// softmax(x) = exp(x - top) / (1 + others). The peak's own 1 is kept apart, since it would round
// away the others of a confident frame. A NaN or +inf makes `others` NaN, and only -inf makes it
// -1.
template <class T>
struct Peak {
  T top, others;
  int32_t best;  // the first class that scores `top`

  // Zero for a frame of only -inf, which no path crosses, and for what exp_of_gap makes of -inf.
  T others_or_zero() const { return others < T(1e-25) ? 0 : others; }
};

// `upcoming`, if any, is the row to be read next: it is fetched while the exponentials keep the
// core busy.
template <class S>
TORCHOPS_INLINE Peak<Compute<S>> find_peak(const S* x, int64_t classes,
                                           const S* upcoming = nullptr) {
  using T = Compute<S>;
  constexpr int kStep = kLanes<T>;
  const int64_t whole = (classes - 1) / kStep * kStep, rest = classes - whole;
  const Vec<T> tail = keep_first(load_first(x + whole, rest), rest, -kInfinity<T>);
  Vec<T> tops = tail;
  int64_t c = 0;
  for (; c + 4 * kStep <= whole; c += 4 * kStep) {
    tops = max(tops, max(max(load(x + c), load(x + c + kStep)),
                         max(load(x + c + 2 * kStep), load(x + c + 3 * kStep))));
  }
  for (; c < whole; c += kStep) tops = max(tops, load(x + c));
  const T top = std::max(max_lanes(tops), std::numeric_limits<T>::lowest());

  // Backwards, so that the first of equal scores is the last to be noted.
  IntVec<T> best = broadcast(static_cast<Int<T>>(classes));
  IntVec<T> indices = lane_indices<T>() + static_cast<Int<T>>(whole);
  Vec<T> lower{};
  IntVec<T> peaks{};
  const auto add = [&](Vec<T> scores) __attribute__((always_inline)) {
    const Vec<T> gap = scores - top;
    best = gap == 0 ? indices : best;
    lower = gap == 0 ? lower : lower + exp_of_gap(gap);
    peaks = gap == 0 ? peaks + 1 : peaks;
    indices -= kStep;
  };
  add(tail);
  if (upcoming) __builtin_prefetch(upcoming + whole, 0, 2);
  for (c = whole - kStep; c >= 0; c -= kStep) {
    if (upcoming) __builtin_prefetch(upcoming + (whole - kStep - c), 0, 2);
    add(load(x + c));
  }
  best = fold(best, [](IntVec<T> a, IntVec<T> b) { return min(a, b); });
  return {top, sum_lanes(lower) + (sum_lanes(peaks) - 1), static_cast<int32_t>(best[0])};
}

}  // namespace torchops::TORCHOPS_TARGET
