// One complex matrix product per frequency, on operands of any strides:
//   out[f, i, j] = sum over s and k of a[f, s, i, k] b[f, s, k, j]
// The axes s are frequencies that the result lacks, as in the gradient of a broadcast operand.
#pragma once

#include <cstdint>
#include <span>

#include "cpu/isa.h"

namespace torchops {

// A distance in each of the three tensors, in real scalars.
struct ProductStrides {
  int64_t a = 0, b = 0, out = 0;
};

// The stride is 0 in a tensor that lacks the axis.
struct ProductAxis {
  int64_t size;
  ProductStrides stride;
};

// Axes that count as one, outermost first.
struct ProductAxes {
  std::span<const ProductAxis> axes;
  int64_t count;

  ProductStrides locate(int64_t index) const {
    ProductStrides at;
    for (size_t axis = axes.size(); axis-- > 0;) {
      const auto& [size, stride] = axes[axis];
      const int64_t position = axis ? index % size : index;
      if (axis) index /= size;
      at = {at.a + position * stride.a, at.b + position * stride.b, at.out + position * stride.out};
    }
    return at;
  }
};

// Only `depth` may be empty. `out` overlaps neither itself nor an operand.
template <class S>
struct ComplexProduct {
  const S* a;
  const S* b;
  S* out;
  ProductAxis rows, columns, depth;  // i, j, k
  ProductAxes frequencies, summed;   // f, s
  ProductStrides imaginary;          // from a real part to its imaginary part
  bool conjugate_a, conjugate_b;
  bool accumulate;  // adds to `out`
};

inline constexpr int kMostTinyDepth = 8;

TORCHOPS_CPU_KERNELS(
    // Vector lanes hold neighbouring frequencies.
    template <class S> void multiply_across_frequencies(const ComplexProduct<S>& problem);
    // The same, for no summed axes and a last frequency axis of adjacent complex numbers.
    template <class S> void multiply_thin(const ComplexProduct<S>& problem);
    // Vector lanes hold neighbouring columns of one matrix.
    template <class S> void multiply_each_frequency(const ComplexProduct<S>& problem);
    // The same, for a depth from 1 to kMostTinyDepth, no summed axes, and a result that is
    // contiguous over the last frequency axis and is not added to.
    template <class S> void multiply_tiny(const ComplexProduct<S>& problem);
    // Vector lanes run along the depth, which is adjacent complex numbers in both operands. For no
    // summed axes, and a result that is not added to.
    template <class S> void multiply_dots(const ComplexProduct<S>& problem);)

}  // namespace torchops
