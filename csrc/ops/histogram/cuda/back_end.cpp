// histogram's CUDA back end.
#include "ops/histogram/cuda/kernels.h"

#include "cuda/call.h"
#include "ops/histogram/front_end.h"

namespace torchops::histogram {
namespace {

struct CudaBackend {
  cuda::Call call;
  Limit low, high;

  CudaBackend(const Tensor& input, const Tensor& low, const Tensor& high)
      : call(check, "input", input),
        low(as_limit(call.upload(low))),
        high(as_limit(call.upload(high))) {
    if (cuda::on_host(low) && cuda::on_host(high)) check_ranges(low, high);
  }

  template <class S>
  void run(const Problem<S>& problem) const {
    cuda::count_planes(call.device(), problem);
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torchops, CUDA, library) {
  library.impl("histogram", boxed<front_end<CudaBackend>>);
}

}  // namespace torchops::histogram
