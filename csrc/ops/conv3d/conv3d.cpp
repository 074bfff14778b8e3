// The convolutions' schemas.
#include "ops/conv3d/cpu/back_end.h"
#include "ops/conv3d/front_end.h"

namespace torchops {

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
