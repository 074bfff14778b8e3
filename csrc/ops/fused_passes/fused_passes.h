// What a fused network does outside of its convolutions. Each is one pass, through seams.
#pragma once

#include "cpu/isa.h"
#include "volume/seam.h"

namespace torchops {

// Output o is the maximum or the mean of the inputs o stride + tap - padding that exist. There is
// always one.
struct PoolWindow {
  Triple taps, stride, padding;
  bool averages;
};

// With z = (x - centre) slope + constant and a gradient g of activation(z):
//   result = g activation'(z),
// and for each plane the sums of the result, of result (x - centre), and of g min(z, 0).
struct ActivationGradient {
  Volume grad, result;
  const Piece& piece;  // x, without repeats
  double* sums;        // (3, batch, channels) out
};

// clang-format off
TORCHOPS_CPU_KERNELS(
  template <class T> void copy_volume(const Volume& source, const Volume& target);
  template <class T> void pool_volume(const Volume& source, const PoolWindow&, const Volume& target);
  template <class T> void activation_gradient(const ActivationGradient& problem);
)
// clang-format on

}  // namespace torchops
