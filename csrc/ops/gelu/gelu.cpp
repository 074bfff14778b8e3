// The schemas of gelu, its checks and allocations. Other devices run PyTorch's.
#include "ops/gelu/gelu.h"

#include "volume/dense.h"

namespace torchops {
namespace {

constexpr Checks check("gelu");

Tensor run(const Tensor& input, OptionalTensor grad, bool channels_last) {
  check_volume(check, "input", input);
  const ScalarType dtype = input.scalar_type();
  if (grad) check_operand(check, "grad", *grad, input.sizes(), dtype, input);
  const Tensor result = empty_volume(check, input.sizes(), dtype, channels_last);
  if (result.numel() == 0) return result;
  const Tensor x = dense_volume(check, input, channels_last);
  if (grad) grad = dense_volume(check, *grad, channels_last);
  dispatch_float(check, "input", dtype, [&]<class S>() {
    TORCHOPS_ON_CPU(gelu<S>)({x.numel(), read<S>(x), read<S>(grad), write<S>(result)});
  });
  return result;
}

Tensor forward(const Tensor& input, bool channels_last) { return run(input, {}, channels_last); }

Tensor backward(const Tensor& grad, const Tensor& input, bool channels_last) {
  return run(input, grad, channels_last);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("gelu(Tensor input, bool channels_last) -> Tensor");
  library.def("gelu_backward(Tensor grad, Tensor input, bool channels_last) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("gelu", boxed<forward>);
  library.impl("gelu_backward", boxed<backward>);
}

}  // namespace torchops
