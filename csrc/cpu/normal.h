// The tail of the normal distribution, Phi(-a) for a >= 0, as the product of a bell and a smooth
// factor. Unlike 1 - erf, that does not cancel.
#pragma once

#include <array>
#include <numbers>

#include "cpu/vec_math.h"

namespace torchops::TORCHOPS_TARGET {

// Vectors that take each step together. Alone, one would leave the CPU waiting on its chain of
// FMAs.
inline constexpr int kGroup = kVectorRegisters / 8;
template <class V, size_t N = kGroup>
using Group = std::array<V, N>;

// step(a[i], b[i], ...) for each i.
template <class Step, class V, size_t N, class... Others>
TORCHOPS_INLINE Group<V, N> each(Step step, const Group<V, N>& first, const Others&... others) {
  Group<V, N> results;
#pragma GCC unroll 4
  for (size_t i = 0; i < N; ++i) results[i] = step(first[i], others[i]...);
  return results;
}

template <class V, size_t N, class T, size_t Terms>
TORCHOPS_INLINE Group<V, N> horner(const Group<V, N>& x, std::array<T, Terms> coefficients) {
  Group<V, N> sum;
  sum.fill(broadcast(coefficients.back()));
#pragma GCC unroll 32
  for (int k = Terms - 2; k >= 0; --k) {
    const V term = broadcast(coefficients[k]);
    sum = each([term](V higher, V at) { return fma(higher, at, term); }, sum, x);
  }
  return sum;
}

// The polynomials interpolate at Chebyshev nodes, and are within two units of the last place.
// kExp is e^r for |r| <= ln 2 / 2. kTail is (a + 4) Phi(-a) / bell(a) for a up to kEnd, in powers
// of 4 / (a + 4) - 1 / 2. At kEnd the bell is 2^-bias, just below the normal range.
template <class T>
struct Normal;
template <>
struct Normal<float> {
  static constexpr float kEnd = 13.2687f;
  static constexpr std::array kExp{1.0000001f,  1.0f,         0.4999887f,
                                   0.16666505f, 0.041917507f, 0.008369149f};
  static constexpr std::array kTail{0.75528514f,  1.2157943f,   1.5485429f,
                                    1.4920764f,   0.96681905f,  0.24331455f,
                                    -0.23399279f, -0.21280941f, 0.118095435f};
};
template <>
struct Normal<double> {
  static constexpr double kEnd = 37.6587;
  static constexpr std::array kExp{1.0,
                                   1.0,
                                   0.5000000000000019,
                                   0.1666666666666668,
                                   0.0416666666664881,
                                   0.008333333333319601,
                                   0.0013888888952314775,
                                   0.00019841269890047113,
                                   2.4801485482328494e-05,
                                   2.755724091857897e-06,
                                   2.763263963904103e-07,
                                   2.5110037605963777e-08};
  static constexpr std::array kTail{
      0.7552851304157515,   1.2157932839437824,   1.5485496029688184,     1.4921748636780485,
      0.9663451982620683,   0.2412860468347651,   -0.22270031198079496,   -0.20874475667561637,
      0.03413615833214461,  0.11832041609283614,  -0.0019542613415245657, -0.07197261268521561,
      0.002936007709005668, 0.048453271607137825, -0.010292839710499596,  -0.03313822137683804,
      0.01744416446892106,  0.01882982317866622,  -0.019948451687617382,  -0.0037667388127921165,
      0.01257247325198212,  -0.004782628000705512};
};

// e^(-a^2 / 2) = 2^n e^r, for a up to kEnd, where it is exactly 0. The square enters r through an
// FMA: rounded, it would cost a^2 / 2 units of the last place.
template <class V, size_t N, class T = ScalarOf<V>>
TORCHOPS_INLINE Group<V, N> bell(const Group<V, N>& a) {
  using Format = FloatFormat<T>;
  const auto exponent = [](V a) { return reduce_by_ln2(a * T(-0.5) * a).n; };
  const auto remainder = [](V a, V n) {
    return fma(n, broadcast(-Format::kLn2Low), fma(a * T(-0.5), a, n * -Format::kLn2High));
  };
  const Group<V, N> n = each(exponent, a), r = each(remainder, a, n);
  return each([](V exp_r, V n) { return exp_r * pow2(n); }, horner(r, Normal<T>::kExp), n);
}

// Phi(-a) / bell(a), for a up to kEnd.
template <class V, size_t N, class T = ScalarOf<V>>
TORCHOPS_INLINE Group<V, N> tail_over_bell(const Group<V, N>& a) {
  const Group<V, N> t = each([](V a) { return 1 / (a + 4); }, a);
  const Group<V, N> s = each([](V t) { return fma(t, broadcast(T(4)), broadcast(T(-0.5))); }, t);
  return each([](V t, V sum) { return t * sum; }, t, horner(s, Normal<T>::kTail));
}

template <Vector V, class T = ScalarOf<V>>
TORCHOPS_INLINE V absolute(V x) {
  return (V)((BitVec<T>)x & ~(BitVec<T>)broadcast(T(-0.0)));
}

template <class V, size_t N, class T = ScalarOf<V>>
TORCHOPS_INLINE Group<V, N> bounded_size(const Group<V, N>& x) {
  return each([](V x) { return min(broadcast(Normal<T>::kEnd), absolute(x)); }, x);
}

// x Phi(x) = x - x Phi(-x), so it is worked out at -|x|, where it is small. The bell comes last, so
// nothing underflows before the result does. -inf times a bell of 0 is the NaN that PyTorch gives.
template <class V, size_t N>
TORCHOPS_INLINE Group<V, N> gelu_value(const Group<V, N>& x) {
  const Group<V, N> a = bounded_size(x);
  const auto finish = [](V x, V a, V bell, V tail) {
    const V lost = min(a, x) * tail * bell;
    return x < 0 ? lost : x - lost;
  };
  return each(finish, x, a, bell(a), tail_over_bell(a));
}

// Its derivative, which obeys f(x) = 1 - f(-x).
template <class V, size_t N, class T = ScalarOf<V>>
TORCHOPS_INLINE Group<V, N> gelu_slope(const Group<V, N>& x) {
  constexpr T kPeakDensity = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const Group<V, N> a = bounded_size(x);
  const auto finish = [](V x, V bell, V tail) {
    const V left = bell * fma(absolute(x), broadcast(-kPeakDensity), tail);
    return x < 0 ? left : 1 - left;
  };
  return each(finish, x, bell(a), tail_over_bell(a));
}

}  // namespace torchops::TORCHOPS_TARGET
