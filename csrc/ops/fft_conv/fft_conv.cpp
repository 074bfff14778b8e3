// The schemas of fft_conv's native steps, and their CPU back end.
#include "ops/fft_conv/front_end.h"

namespace torchops {
namespace {

struct CpuBackend {
  template <class T>
  static void cut(Device, const Tiling& tiling, const T* signal, T* tiles) {
    TORCHOPS_ON_CPU(cut_tiles<T>)(tiling, signal, tiles);
  }
  template <class T>
  static void paste(Device, const Tiling& tiling, const T* tiles, const T* bias, bool add,
                    T* signal) {
    TORCHOPS_ON_CPU(paste_tiles<T>)(tiling, tiles, bias, add, signal);
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("_cut_tiles(Tensor signal, int[] grid, int first, int count) -> Tensor");
  library.def(
      "_paste_tiles(Tensor(a!) signal, Tensor tiles, Tensor? bias, int[] grid, int first, "
      "bool add) -> ()");
  library.def("_new_empty(Tensor like, int[] shape) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) { tiling::implement<CpuBackend>(library); }

}  // namespace torchops
