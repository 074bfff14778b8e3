// histogram's schema, and its CPU back end.
#include "ops/histogram/front_end.h"

namespace torchops::histogram {
namespace {

struct CpuBackend {
  Limit low, high;

  CpuBackend(const Tensor& /*input*/, const Tensor& low, const Tensor& high)
      : low(as_limit(low)), high(as_limit(high)) {
    check_ranges(low, high);
  }

  template <class S>
  void run(const Problem<S>& problem) const {
    TORCHOPS_ON_CPU(count_planes<S>)(problem);
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def(
      "histogram(Tensor input, Tensor low, Tensor high, int bins, bool normalize) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("histogram", boxed<front_end<CpuBackend>>);
}

}  // namespace torchops::histogram
