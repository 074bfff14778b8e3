// The schemas of prelu, its checks and allocations. Other devices run PyTorch's ops.
#include "ops/prelu/prelu.h"

#include <tuple>

#include "volume/dense.h"

namespace torchops {
namespace {

constexpr Checks check("prelu");

void check_layer(const Tensor& input, const Tensor& weight) {
  check_volume(check, "input", input);
  check(weight.dim() == 1 && (weight.size(0) == 1 || weight.size(0) == input.size(1)),
        "weight must have shape (1,) or (", input.size(1), ",), got ", ShowSizes{weight.sizes()});
  check_dtype(check, "weight", weight, input.scalar_type());
  check_same_device(check, "weight", weight, input);
}

// Of dense tensors that have elements.
template <class S>
Prelu<S> problem_of(const Tensor& x, const Tensor& weight, bool channels_last) {
  const int64_t slopes = weight.numel(), each = x.numel() / slopes;
  const int64_t outer = slopes == 1 ? 1 : channels_last ? each : x.size(0);
  return {outer, slopes, each / outer, read<S>(x), read<S>(weight)};
}

Tensor forward(const Tensor& input, const Tensor& weight, bool channels_last) {
  check_layer(input, weight);
  const Tensor output = empty_volume(check, input.sizes(), input.scalar_type(), channels_last);
  if (output.numel() == 0) return output;
  const Tensor x = dense_volume(check, input, channels_last), slopes = contiguous(check, weight);
  dispatch_float(check, "input", input.scalar_type(), [&]<class S>() {
    TORCHOPS_ON_CPU(prelu<S>)(problem_of<S>(x, slopes, channels_last), write<S>(output));
  });
  return output;
}

std::tuple<Tensor, Tensor> backward(const Tensor& grad, const Tensor& input, const Tensor& weight,
                                    bool channels_last, bool wants_input, bool wants_weight) {
  check_layer(input, weight);
  const ScalarType dtype = input.scalar_type();
  check_operand(check, "grad", grad, input.sizes(), dtype, input);
  const Tensor grad_input = wants_input ? empty_volume(check, input.sizes(), dtype, channels_last)
                                        : empty(check, {0}, dtype);
  const Tensor grad_weight = empty(check, {wants_weight ? weight.size(0) : 0}, dtype);
  if (input.numel() == 0) {
    aten::zero(grad_weight);
    return {grad_input, grad_weight};
  }
  const Tensor x = dense_volume(check, input, channels_last), slopes = contiguous(check, weight);
  const Tensor g = dense_volume(check, grad, channels_last);
  dispatch_float(check, "input", dtype, [&]<class S>() {
    TORCHOPS_ON_CPU(prelu_gradients<S>)(problem_of<S>(x, slopes, channels_last), read<S>(g),
                                        wants_input ? write<S>(grad_input) : nullptr,
                                        wants_weight ? write<S>(grad_weight) : nullptr);
  });
  return {grad_input, grad_weight};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("prelu(Tensor input, Tensor weight, bool channels_last) -> Tensor");
  library.def(
      "prelu_backward(Tensor grad, Tensor input, Tensor weight, bool channels_last, "
      "bool wants_input, bool wants_weight) -> (Tensor grad_input, Tensor grad_weight)");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("prelu", boxed<forward>);
  library.impl("prelu_backward", boxed<backward>);
}

}  // namespace torchops
