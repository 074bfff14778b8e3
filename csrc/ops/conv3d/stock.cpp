#include "ops/conv3d/stock.h"

#include <torch/csrc/stable/ops.h>

#include <vector>

#include "ops/conv3d/costs.h"

namespace torchops {
namespace {

// Under these, oneDNN's setup or its narrow vectors cost more than its arithmetic saves.
constexpr double kFewestCycles = 3e6;
constexpr int64_t kFewestChannels = 32;

using torch::stable::detail::from;
using torch::stable::detail::to;

StableIValue list(const Triple& values) {
  return from(std::vector<int64_t>(values.begin(), values.end()));
}

Tensor laid_out_as(const Tensor& output, const Tensor& result) {
  if (output.strides().equals(result.strides()) && output.scalar_type() == result.scalar_type()) {
    return output;
  }
  aten::copy(result, output);
  return result;
}

}  // namespace

bool stock_is_faster(const Conv3d& conv, double cycles) {
  if (cycles < kFewestCycles || std::min(conv.sources(), conv.targets()) < kFewestChannels) {
    return false;
  }
  const cpu::NarrowUnits units = cpu::active_narrow_units();
  if (conv.source.element == Element::kHalf) return units.half_tiles;
  if (conv.source.element != Element::kBFloat16) return false;
  // Vectors double the rate, which fewer multiplications may make up for, and which PyTorch loses
  // again on strided gradients in any other format than channels-last.
  const bool reorders = conv.transposed && conv.source.channel_stride != 1;
  const double products = (conv.transposed ? conv.source : conv.target).voxels() * conv.groups *
                          conv.sources() * conv.targets() * conv.taps();
  const bool saves = cycles < products * conv3d_costs.stock_bfloat16_product;
  return units.bfloat16_tiles || (units.bfloat16_vectors && !saves && !reorders);
}

Tensor run_stock(const StockCall& call, const Tensor& result) {
  std::array stack{from(call.input),      from(call.weight),         from(call.bias),
                   list(call.stride),     list(call.padding),        list(call.dilation),
                   from(call.transposed), list(call.output_padding), from(call.groups)};
  aten::call("aten::convolution", "", stack.data());
  return laid_out_as(to<Tensor>(stack[0]), result);
}

Tensor run_stock_weight_gradient(const StockCall& call, const Tensor& grad_output) {
  static constexpr bool kOnlyWeight[] = {false, true, false};
  std::array stack{from(grad_output),
                   from(call.input),
                   from(call.weight),
                   from(std::nullopt),
                   list(call.stride),
                   list(call.padding),
                   list(call.dilation),
                   from(call.transposed),
                   list(call.output_padding),
                   from(call.groups),
                   from(torch::headeronly::HeaderOnlyArrayRef<bool>(kOnlyWeight))};
  aten::call("aten::convolution_backward", "", stack.data());
  const Tensor grads[] = {to<Tensor>(stack[0]), to<Tensor>(stack[1]), to<Tensor>(stack[2])};
  return laid_out_as(grads[1], call.weight);
}

}  // namespace torchops
