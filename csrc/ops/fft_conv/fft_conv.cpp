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

// `spectra` is (count, [depth,] height, length / 2 + 1, 2).
Tensor hartley(const Tensor& spectra, int64_t length, double scale) {
  using tiling::check;
  const int64_t rank = spectra.dim();
  check((rank == 4 || rank == 5) && length > 0 && spectra.size(rank - 2) == length / 2 + 1 &&
            spectra.size(rank - 1) == 2,
        "spectra of shape ", ShowSizes{spectra.sizes()}, " do not suit the length ", length);
  tiling::Numbers shape = spectra.sizes().vec();
  shape.pop_back();
  shape.back() = length;
  return dispatch_wide_float(check, "spectra", spectra.scalar_type(), [&]<class T>() {
    const Tensor result = empty(check, shape, spectra.scalar_type());
    if (result.numel() == 0) return result;
    const Tensor dense = contiguous(check, spectra);
    const HalfSpectra<T> half{read<T>(dense), shape[0], rank == 5 ? shape[1] : 1, shape[rank - 3],
                              length};
    TORCHOPS_ON_CPU(spectra_to_hartley<T>)(half, static_cast<T>(scale), write<T>(result));
    return result;
  });
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("_cut_tiles(Tensor signal, int[] grid, int first, int count) -> Tensor");
  library.def(
      "_paste_tiles(Tensor(a!) signal, Tensor tiles, Tensor? bias, int[] grid, int first, "
      "bool add) -> ()");
  library.def("_hartley(Tensor spectra, int length, float scale) -> Tensor");
  library.def("_new_empty(Tensor like, int[] shape) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  tiling::implement<CpuBackend>(library);
  library.impl("_hartley", TORCH_BOX(&hartley));
}

}  // namespace torchops
