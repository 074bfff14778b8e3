// The activations of a seam and their derivatives, on groups of vectors.
#pragma once

#include "core/denormals.h"
#include "cpu/normal.h"
#include "volume/seam.h"

namespace torchops::TORCHOPS_TARGET {

// Calls body.operator()<Kind>().
template <class Body>
TORCHOPS_INLINE void with_activation(Activation kind, Body body) {
  using enum Activation;
  if (kind == kNone) return body.template operator()<kNone>();
  if (kind == kRelu) return body.template operator()<kRelu>();
  if (kind == kLeaky) return body.template operator()<kLeaky>();
  const FlushDenormals flush;  // the others have exponentials
  if (kind == kGelu) return body.template operator()<kGelu>();
  if (kind == kSilu) return body.template operator()<kSilu>();
  body.template operator()<kElu>();
}

// e^x - 1 for x <= 0, as 2 t / (1 - t) with t = tanh(x / 2), which does not cancel.
template <Vector V>
TORCHOPS_INLINE V exp_less_one(V x) {
  const V t = tanh(x / 2);
  return 2 * t / (1 - t);
}

template <Activation Kind, class V, size_t N>
TORCHOPS_INLINE Group<V, N> activate(const Group<V, N>& x, V leak) {
  using enum Activation;
  if constexpr (Kind == kGelu) return gelu_value(x);
  const auto one = [=](V x) __attribute__((always_inline)) {
    if constexpr (Kind == kRelu) return max(V{}, x);
    if constexpr (Kind == kLeaky) return x < 0 ? x * leak : x;
    if constexpr (Kind == kSilu) return x * sigmoid(x);
    if constexpr (Kind == kElu) return x < 0 ? exp_less_one(x) * leak : x;
    return x;
  };
  return each(one, x);
}

// grad times the derivative at x. At 0 and at NaN it is PyTorch's.
template <Activation Kind, class V, size_t N>
TORCHOPS_INLINE Group<V, N> pull_back(const Group<V, N>& grad, const Group<V, N>& x, V leak) {
  using enum Activation;
  if constexpr (Kind == kGelu)
    return each([](V g, V slope) { return g * slope; }, grad, gelu_slope(x));
  const auto one = [=](V g, V x) __attribute__((always_inline)) {
    if constexpr (Kind == kRelu) return x <= 0 ? V{} : g;
    if constexpr (Kind == kLeaky) return x > 0 ? g : g * leak;
    if constexpr (Kind == kElu) return x <= 0 ? g * leak * exp(x) : g;
    if constexpr (Kind == kSilu) {
      const V s = sigmoid(x);
      return g * s * (1 + x * (1 - s));
    }
    return g;
  };
  return each(one, grad, x);
}

}  // namespace torchops::TORCHOPS_TARGET
