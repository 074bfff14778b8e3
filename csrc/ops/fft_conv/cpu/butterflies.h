// Complex vectors, and the DFTs of a few of them.
#pragma once

#include "cpu/vec.h"

namespace torchops::TORCHOPS_TARGET {

template <class T>
struct Complex {
  Vec<T> re, im;

  TORCHOPS_INLINE Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  TORCHOPS_INLINE Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
  TORCHOPS_INLINE Complex operator*(Complex b) const {
    return {fma(re, b.re, -(im * b.im)), fma(re, b.im, im * b.re)};
  }
  TORCHOPS_INLINE Complex operator*(T factor) const { return {re * factor, im * factor}; }
  TORCHOPS_INLINE Complex conjugate() const { return {re, -im}; }

  // This plus Sign i b.
  template <int Sign>
  TORCHOPS_INLINE Complex plus_i(Complex b) const {
    return Sign > 0 ? Complex{re - b.im, im + b.re} : Complex{re + b.im, im - b.re};
  }
};

// a[j] = sum over k of a[k] e^(Sign 2 pi i j k / R), for R from 2 to 5.
template <int Sign, class T, int R>
TORCHOPS_INLINE void small_dft(Complex<T> (&a)[R]) {
  // The results j and R - j share their cosines, and have opposite sines.
  const auto set_pair = [&](int j, Complex<T> cosines, Complex<T> sines) {
    a[j] = cosines.template plus_i<Sign>(sines);
    a[R - j] = cosines.template plus_i<-Sign>(sines);
  };
  const Complex<T> first = a[0], sum = a[1] + a[R - 1], difference = a[1] - a[R - 1];
  if constexpr (R == 2) {
    a[0] = first + a[1];
    a[1] = first - a[1];
  } else if constexpr (R == 3) {
    a[0] = first + sum;
    set_pair(1, first - sum * T(0.5), difference * T(0.86602540378443864676));
  } else if constexpr (R == 4) {
    const Complex<T> even = first + a[2];
    set_pair(1, first - a[2], difference);
    a[0] = even + sum;
    a[2] = even - sum;
  } else {
    constexpr T kCos1 = 0.30901699437494742410, kCos2 = -0.80901699437494742410;
    constexpr T kSin1 = 0.95105651629515357212, kSin2 = 0.58778525229247312917;
    const Complex<T> inner_sum = a[2] + a[3], inner_difference = a[2] - a[3];
    a[0] = first + sum + inner_sum;
    set_pair(1, first + sum * kCos1 + inner_sum * kCos2,
             difference * kSin1 + inner_difference * kSin2);
    set_pair(2, first + sum * kCos2 + inner_sum * kCos1,
             difference * kSin2 - inner_difference * kSin1);
  }
}

}  // namespace torchops::TORCHOPS_TARGET
