#pragma once

#include "core/device.h"
#include "ops/fft_conv/fft_conv.h"

namespace torchops::cuda {

// As cut_spectra and paste_spectra of fft_conv.h, on bare tiles that lie one after the other.
struct TileKernels {
  template <class T>
  static void cut(Device device, const Tiling& tiling, const T* signal, T* tiles);
  template <class T>
  static void paste(Device device, const Tiling& tiling, const T* tiles, const T* bias, bool add,
                    T* signal);
};

}  // namespace torchops::cuda
