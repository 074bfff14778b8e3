// An FFT that is made for convolution alone.
//
// A tile of any rank, read as one row of N reals, is a polynomial. Products modulo x^N + 1 differ
// from plain ones only where they wrap around, which overlap-save discards. That modulus is
// (x^(N/2) - i) (x^(N/2) + i), and a real polynomial is known from its remainder by the first: the
// tile's first half plus i times its second. Each level then splits every remainder,
//
//   a(x) mod (x^(R n) - s^R)  ->  a(x) mod (x^n - s w^j) = sum over k of (s w^j)^k a_k(x),
//
// for j < R, with w^R = 1 and a_k the k-th n coefficients, until N / 2 values are left. So real
// input needs no pass of its own, a block has one root s, and nothing is sorted: the order of the
// frequencies does not matter to a product. One thread does a whole tile.
#pragma once

#include <memory>
#include <vector>

#include "cpu/memory.h"
#include "cpu/threads.h"
#include "ops/fft_conv/cpu/butterflies.h"

namespace torchops::TORCHOPS_TARGET {

template <class T>
class Transform {
 public:
  // For a `length` that is_transform_length. The calling thread keeps the last few.
  static std::shared_ptr<const Transform> of(int64_t length);
  explicit Transform(int64_t length);

  // The tile is used up. A spectrum is length / 2 pairs of a real and an imaginary part.
  void forward(T* tile, T* spectrum) const;
  void inverse(const T* spectrum, T* tile) const;

 private:
  // Splits blocks of `radix` parts, each some whole vectors long.
  struct Level {
    int64_t radix, part;
    std::vector<T> roots;  // for each block, s to s^(radix - 1)
  };

  template <int Sign>
  void run_levels(size_t level, int64_t block, T* tile) const;
  template <int Sign>
  void run_level(const Level& level, cpu::Range blocks, T* tile) const;

  int64_t half_;
  std::vector<Level> levels_;
  // The levels within a vector take a square of them at a time, transposed. So each lane has a
  // block of its own, and the roots are vectors: kLanes - 1 to a square, in the order of their use.
  cpu::Buffer<Complex<T>> lane_roots_;
};

}  // namespace torchops::TORCHOPS_TARGET
