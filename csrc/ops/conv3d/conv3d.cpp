// The convolutions' schemas, and their CPU back end.
#include "ops/conv3d/front_end.h"

namespace torchops {
namespace {

class CpuBackend {
 public:
  CpuBackend(const Conv3d& conv, Conv3dResult kind, Conv3dAlgorithm algorithm)
      : conv_(conv),
        kind_(kind),
        plan_(is_double() ? TORCHOPS_ON_CPU(plan_conv3d<double>)(conv, kind, algorithm)
                          : TORCHOPS_ON_CPU(plan_conv3d<float>)(conv, kind, algorithm)) {}

  bool prefers_stock() const {
    return kind_ == Conv3dResult::kTarget && stock_is_faster(conv_, plan_);
  }

  void run(const Checks&, const Tensor&) const {
    if (is_double()) return TORCHOPS_ON_CPU(run_conv3d<double>)(conv_, kind_, plan_);
    TORCHOPS_ON_CPU(run_conv3d<float>)(conv_, kind_, plan_);
  }

 private:
  bool is_double() const { return conv_.source.element == Element::kDouble; }

  const Conv3d& conv_;
  Conv3dResult kind_;
  Conv3dPlan plan_;
};

}  // namespace

// `padding` is what comes before each axis and then, if it differs, what comes after. It may be
// negative. `channels_last` is the memory format of the result.
#define LAYER                                                                \
  "int[] stride, int[] padding, int[] dilation, int groups, int algorithm, " \
  "bool channels_last) -> Tensor"

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("conv3d(Tensor input, Tensor weight, Tensor? bias, " LAYER);
  library.def(
      "conv3d_input(Tensor grad_output, Tensor weight, Tensor? bias, SymInt[] input_size, " LAYER);
  library.def("conv3d_weight(Tensor input, Tensor grad_output, SymInt[] weight_size, " LAYER);
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) { convolution::implement<CpuBackend>(library); }

}  // namespace torchops
