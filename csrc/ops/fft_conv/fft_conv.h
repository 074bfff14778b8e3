// The copies around fft_conv's transforms: cutting signals into zero-padded tiles, and its adjoint.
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

// The spectra X of real signals (count, depth, height, length), contiguous, as rfftn gives them:
// length / 2 + 1 complex numbers in a row.
template <class T>
struct HalfSpectra {
  const T* data;
  int64_t count, depth, height, length;
};

TORCHOPS_CPU_KERNELS(
    // The signals' Hartley transforms, Re X - Im X at every frequency, times `scale`.
    template <class T> void spectra_to_hartley(const HalfSpectra<T>& spectra, T scale, T* result);
    // Every element of a tile that stands for no element of the signal becomes zero.
    template <class T> void cut_tiles(const Tiling& tiling, const T* signal, T* tiles);
    // signal = tiles + bias[channel] (which may be null), or with `add`, signal += the same.
    // Without `add` the tiles must not overlap.
    template <class T>
    void paste_tiles(const Tiling& tiling, const T* tiles, const T* bias, bool add, T* signal);)

}  // namespace torchops
