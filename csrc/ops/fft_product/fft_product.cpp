// The FFT product's schemas, and its CPU back end.
#include "ops/fft_product/front_end.h"

namespace torchops {
namespace {

struct CpuBackend {
  template <class S>
  static void multiply(const Checks&, Device, const ComplexProduct<S>& problem,
                       bool frequency_is_fast) {
    if (frequency_is_fast) return TORCHOPS_ON_CPU(multiply_across_frequencies<S>)(problem);
    TORCHOPS_ON_CPU(multiply_each_frequency<S>)(problem);
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def(
      "fft_product(Tensor a, Tensor b, bool conjugate_a, bool conjugate_b, bool matrices_first, "
      "SymInt[]? frequencies) -> Tensor");
  library.def(
      "_fft_product_into(Tensor(a!) result, Tensor a, Tensor b, bool conjugate_a, "
      "bool conjugate_b, bool accumulate) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) { fft::implement_product<CpuBackend>(library); }

}  // namespace torchops
