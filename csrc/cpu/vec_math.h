// Elementary functions on vectors of float and double. Errors in units of the last place:
// exp 1.5, log 2.5, sigmoid 3, tanh 3.5. Infinities and NaN give what the C library gives.
#pragma once

#include <numbers>

#include "cpu/vec.h"

namespace torchops::TORCHOPS_TARGET {

template <class T>
struct FloatFormat {
  static constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
  static constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;
  // Adding this rounds a small number to a whole one and leaves it in the sum's low bits.
  static constexpr T kRounder = T(3) * (int64_t{1} << (kFractionBits - 1));
  // ln 2 in two parts. The first is short, so its product with any exponent is exact.
  static constexpr T kLn2High = sizeof(T) == 4 ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  static constexpr T kLn2Low = sizeof(T) == 4 ? 0x1.7f7d1cf79abcap-20 : 0x1.a39ef35793c76p-33;
};

// 2^n for whole n in [-bias, bias]; -bias gives 0, and bias + 1 infinity.
template <Vector V>
TORCHOPS_INLINE V pow2(V n) {
  using Format = FloatFormat<ScalarOf<V>>;
  return (V)((BitVec<ScalarOf<V>>)(n + (Format::kRounder + Format::kBias))
             << Format::kFractionBits);
}

// mantissa * 2^exponent, with the exponent a whole number held in a float.
template <class V>
struct Scaled {
  V mantissa, exponent;
};

// Splits a positive normal x so that the mantissa lies in [lowest, 2 lowest).
template <Vector V>
TORCHOPS_INLINE Scaled<V> split_exponent(V x, ScalarOf<V> lowest) {
  using T = ScalarOf<V>;
  using Format = FloatFormat<T>;
  const auto bias = (BitVec<T>)broadcast(T(1));
  const auto biased = ((BitVec<T>)x - (BitVec<T>)broadcast(lowest) + bias) >> Format::kFractionBits;
  const V rounder = broadcast(Format::kRounder);
  return {(V)((BitVec<T>)x + bias - (biased << Format::kFractionBits)),
          (V)((BitVec<T>)rounder + biased) - (Format::kRounder + Format::kBias)};
}

// x = n ln 2 + r, with n whole and |r| <= ln 2 / 2.
template <class V>
struct Reduced {
  V n, r;
};

template <Vector V>
TORCHOPS_INLINE Reduced<V> reduce_by_ln2(V x) {
  using T = ScalarOf<V>;
  using Format = FloatFormat<T>;
  const V rounder = broadcast(Format::kRounder);
  const V n = fma(x, broadcast(std::numbers::log2e_v<T>), rounder) - rounder;
  return {n, fma(n, broadcast(-Format::kLn2Low), fma(n, broadcast(-Format::kLn2High), x))};
}

// sum over k = First .. Last of Coefficient{}(k) x^(k - First), by Horner's rule.
template <int First, int Last, Vector V, class Coefficient>
TORCHOPS_INLINE V polynomial(V x, Coefficient coefficient) {
  constexpr auto kLowest = static_cast<ScalarOf<V>>(Coefficient{}(First));
  if constexpr (First == Last) {
    return broadcast(kLowest);
  } else {
    return fma(polynomial<First + 1, Last>(x, coefficient), x, broadcast(kLowest));
  }
}

// Taylor's series of e^r from the term r^First on, divided by r^First, for |r| <= ln 2 / 2.
template <int First, Vector V>
TORCHOPS_INLINE V exp_series(V r) {
  return polynomial<First, (kIsFloat<V> ? 7 : 13)>(r, [](int k) {
    double factorial = 1;
    for (int factor = 2; factor <= k; ++factor) factorial *= factor;
    return 1 / factorial;
  });
}

template <Vector V>
TORCHOPS_INLINE V exp(V x) {
  using T = ScalarOf<V>;
  // Beyond these the result is 0 or infinity anyway.
  const V lowest = broadcast<T>(kIsFloat<V> ? -104 : -746);
  const V highest = broadcast<T>(kIsFloat<V> ? 89 : 710);
  const auto [n, r] = reduce_by_ln2(min(highest, max(lowest, x)));
#if defined(__AVX512F__)
  if constexpr (kIsFloat<V>) return _mm512_scalef_ps(exp_series<0>(r), n);
#endif
  // 2^n itself may be out of range, so scale in two halves.
  const V rounder = broadcast(FloatFormat<T>::kRounder);
  const V half = fma(n, broadcast(T(0.5)), rounder) - rounder;
  return exp_series<0>(r) * pow2(half) * pow2(n - half);
}

// e^x for x <= 0, as a term to add to 1. It stops at e^-80, which no sum notices, and so needs no
// range checks and makes no slow subnormals. NaN passes through.
template <Vector V>
TORCHOPS_INLINE V exp_of_gap(V x) {
  const auto [n, r] = reduce_by_ln2(max(broadcast(ScalarOf<V>(-80)), x));
  return exp_series<0>(r) * pow2(n);
}

// ln(m 2^e) = e ln 2 + 2 atanh(s), with s = (m - 1) / (m + 1) and m within a factor sqrt 2 of 1.
template <Vector V>
TORCHOPS_INLINE V log(V x) {
  using T = ScalarOf<V>;
  using Format = FloatFormat<T>;
  const auto subnormal = x < std::numeric_limits<T>::min();
  auto [m, e] = split_exponent(subnormal ? x * T(0x1p64) : x, std::numbers::sqrt2_v<T> / 2);
  e = subnormal ? e - 64 : e;
  const V f = m - 1, s = f / (m + 1), square = s * s;
  const V tail =
      polynomial<1, (kIsFloat<V> ? 4 : 10)>(square, [](int k) { return 2.0 / (2 * k + 1); });
  // 2 s = f - s f, which keeps the division's rounding out of the leading term.
  const V log_m = fma(s, fma(square, tail, -f), f);
  const V finite = fma(e, broadcast(Format::kLn2High), fma(e, broadcast(Format::kLn2Low), log_m));
  const V special = x == 0  ? broadcast(-kInfinity<T>)
                    : x < 0 ? broadcast(std::numeric_limits<T>::quiet_NaN())
                            : x;
  return ((x > 0) & (x < kInfinity<T>)) ? finite : special;
}

// ln(1 + x), for finite x >= 0. The second term restores what the sum rounds away.
template <Vector V>
TORCHOPS_INLINE V log1p(V x) {
  const V sum = 1 + x;
  return log(sum) + (x - (sum - 1)) / sum;
}

// Results below the normal range may come out as 0: at the upper bound 2^n is infinite. At the
// lower one e^-x is lost beside 1.
template <Vector V>
TORCHOPS_INLINE V sigmoid(V x) {
  using T = ScalarOf<V>;
  const V highest = broadcast<T>(kIsFloat<V> ? 88.7 : 709.7);
  const auto [n, r] = reduce_by_ln2(min(highest, max(broadcast(T(-80)), -x)));
  return 1 / fma(exp_series<0>(r), pow2(n), broadcast(T(1)));
}

// tanh |x| = t / (t + 2) with t = e^(2 |x|) - 1 = 2^n (e^r - 1) + (2^n - 1), which does not cancel.
template <Vector V>
TORCHOPS_INLINE V tanh(V x) {
  using T = ScalarOf<V>;
  const auto sign = (BitVec<T>)x & (BitVec<T>)broadcast(T(-0.0));
  const V size = min(broadcast(T(20)), (V)((BitVec<T>)x ^ sign));
  const auto [n, r] = reduce_by_ln2(size + size);
  const V scale = pow2(n);
  const V t = fma(scale, fma(r * r, exp_series<2>(r), r), scale - 1);
  return (V)((BitVec<T>)(t / (t + 2)) | sign);
}

}  // namespace torchops::TORCHOPS_TARGET
