// fft_conv's native steps: cutting signals into zero-padded tiles, and its adjoint.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/isa.h"

namespace torchops {

// Along one axis, for t < tiles and j < count:
//   tile t [j * spacing]  <->  signal [t * step - offset + j], where the signal has that position.
struct TileAxis {
  int64_t size = 1;  // of a tile, above (count - 1) * spacing
  int64_t tiles = 1, step = 0, offset = 0, count = 1, spacing = 1;
  int64_t length = 1, stride = 0;  // of the signal
};

// The tiles of all signals are numbered in the order (batch, tile, channel). A call handles `count`
// of them from `first` on, which lie one after the other in a contiguous buffer.
struct Tiling {
  std::array<TileAxis, 3> axes;  // a signal with fewer has leading axes of length 1
  int64_t channels, batch_stride, channel_stride;
  int64_t first, count;
};

// The CPU's transforms take lengths that are whole pairs of vectors on every target, and have no
// prime factor above 5.
constexpr bool is_transform_length(int64_t length) {
  if (length <= 0 || length % 32) return false;
  for (const int64_t factor : {2, 3, 5}) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

// On the CPU each copy is one with its transform. A tile is padded with zeros to `length` reals,
// and its spectrum has as many.
// clang-format off
TORCHOPS_CPU_KERNELS(
  // Every element of a tile that stands for no element of the signal is zero. `loudness` gets
  // each tile's, at the tile's number: a bound on its root mean square, but no less than a quarter
  // of its largest |value|. Rounding errors are in proportion to it.
  template <class T> void cut_spectra(const Tiling& tiling, int64_t length, const T* signal,
                                      T* spectra, T* loudness);
  // signal = tiles + bias[channel] (which may be null), or with `add`, signal += the same.
  // Without `add` the tiles must not overlap.
  template <class T> void paste_spectra(const Tiling& tiling, int64_t length, const T* spectra,
                                        const T* bias, bool add, T* signal);
)
// clang-format on

}  // namespace torchops
