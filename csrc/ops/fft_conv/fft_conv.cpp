// The schemas of fft_conv's native steps, and the CPU's. A GPU has those of bare tiles.
#include "ops/fft_conv/front_end.h"

namespace torchops {
namespace {

using tiling::check;

// `spectra` is complex, and (count, length / 2).
Tiling checked_spectra(const Tensor& signal, const Tensor& spectra, const tiling::Numbers& grid,
                       int64_t first) {
  check(spectra.dim() == 2 && spectra.is_contiguous(), "spectra must be a contiguous matrix");
  const bool wide = signal.scalar_type() == ScalarType::Double;
  check_dtype(check, "spectra", spectra,
              wide ? ScalarType::ComplexDouble : ScalarType::ComplexFloat);
  const Tiling tiling = tiling::checked_tiling(signal, grid, first, spectra.size(0));
  const int64_t length = checked_product(check, {2, spectra.size(1)});
  check(
      is_transform_length(length) && checked_product(check, tiling::tiles_shape(grid, 1)) <= length,
      "the grid ", ShowSizes{grid}, " does not suit spectra of ", length, " reals");
  return tiling;
}

void cut(const Tensor& spectra, const Tensor& loudness, const Tensor& signal, tiling::Numbers grid,
         int64_t first) {
  const Tiling tiling = checked_spectra(signal, spectra, grid, first);
  tiling::check_loudness(loudness, signal, first + tiling.count);
  if (tiling.count == 0) return;
  dispatch_wide_float(check, "signal", signal.scalar_type(), [&]<class T>() {
    TORCHOPS_ON_CPU(cut_spectra<T>)(tiling, 2 * spectra.size(1), read<T>(signal), write<T>(spectra),
                                    write<T>(loudness));
  });
}

void paste(const Tensor& signal, const Tensor& spectra, const OptionalTensor& bias,
           tiling::Numbers grid, int64_t first, bool add) {
  const Tiling tiling = checked_spectra(signal, spectra, grid, first);
  tiling::check_bias(bias, signal);
  if (tiling.count == 0) return;
  dispatch_wide_float(check, "signal", signal.scalar_type(), [&]<class T>() {
    TORCHOPS_ON_CPU(paste_spectra<T>)(tiling, 2 * spectra.size(1), read<T>(spectra), read<T>(bias),
                                      add, write<T>(signal));
  });
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("_cut_tiles(Tensor signal, int[] grid, int first, int count) -> Tensor");
  library.def(
      "_paste_tiles(Tensor(a!) signal, Tensor tiles, Tensor? bias, int[] grid, int first, "
      "bool add) -> ()");
  library.def(
      "_cut_spectra(Tensor(a!) spectra, Tensor(b!) loudness, Tensor signal, int[] grid, int first) "
      "-> "
      "()");
  library.def(
      "_paste_spectra(Tensor(a!) signal, Tensor spectra, Tensor? bias, int[] grid, int first, "
      "bool add) -> ()");
  library.def("_new_empty(Tensor like, int[] shape) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("_cut_spectra", boxed<cut>);
  library.impl("_paste_spectra", boxed<paste>);
  library.impl("_new_empty", boxed<tiling::new_empty>);
}

}  // namespace torchops
