// The convolutions' CUDA back end.
#include "ops/conv3d/conv3d_cuda.h"

#include "cuda/call.h"
#include "ops/conv3d/front_end.h"

namespace torchops::cuda {
namespace {

struct CudaBackend {
  CudaBackend(const Conv3d& conv, Conv3dResult kind, Conv3dAlgorithm algorithm)
      : conv(conv), kind(kind), depthwise(algorithm == Conv3dAlgorithm::kDepthwise) {}

  // Dense layers stay with cuDNN until a measurement on a GPU says otherwise. A window of one
  // element is the sum behind a bias's gradient.
  bool prefers_stock() const {
    constexpr int64_t kFewestDenseChannels = 16;
    return std::max(conv.sources(), conv.targets()) >= kFewestDenseChannels &&
           conv.taps() * conv.sources() > 1;
  }

  void run(const Checks& check, const Tensor& result) const {
    Call call(check, "input", result);
    const ConvPlan plan = plan_conv3d(call.device(), conv, kind, depthwise);
    dispatch_float(check, "input", result.scalar_type(), [&]<class S>() {
      run_conv3d<S>(conv, plan, call.workspace<Compute<S>>(plan.slabs * result.numel()));
    });
  }

  const Conv3d& conv;
  Conv3dResult kind;
  bool depthwise;
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torchops, CUDA, library) { convolution::implement<CudaBackend>(library); }

}  // namespace torchops::cuda
