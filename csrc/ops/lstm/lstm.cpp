// The ops have too many arguments to spell out thrice, so they read the boxed stack themselves.
#include "ops/lstm/layer.h"

namespace torchops {
namespace {

using torch::stable::detail::from;
using torch::stable::detail::to;

template <bool Saving>
void lstm(StableIValue* stack, uint64_t /*arguments*/, uint64_t /*results*/) {
  const LstmLayer layer(stack);
  const LstmSizes& sizes = layer.sizes;
  const auto fresh = [&](Sizes shape) { return empty(layer.check, shape, layer.dtype); };
  const std::array<OptionalTensor, 4> results{
      fresh(layer.sequence_shape(sizes.output)), fresh(layer.state_shape(sizes.output)),
      fresh(layer.state_shape(sizes.hidden)),
      layer.return_cells ? fresh(layer.sequence_shape(sizes.hidden)) : fresh({0})};
  const OptionalTensor saved = Saving ? OptionalTensor(fresh({layer.saved_size()})) : std::nullopt;
  const LstmSchedule schedule = layer.schedule();

  dispatch_wide_float(layer.check, "input", layer.dtype, [&]<class T>() {
    std::array<LstmForward<T>, 2> directions{};
    for (int d = 0; d < sizes.directions; ++d) {
      directions[d] = {layer.is_reversed(d), layer.operands<const T>(layer.tensors, d),
                       layer.results<T>(results, d), layer.saved<T>(saved, d)};
    }
    if (sizes.batch > 0 && sizes.hidden > 0) {
      TORCHOPS_ON_CPU(lstm_forward<T>)(sizes, schedule, directions);
    }
  });
  for (const OptionalTensor& result : results) *stack++ = from(*result);
  if (saved) *stack = from(*saved);
}

// Bit i of `wanted` asks for the gradient of argument i. The others come back empty.
void lstm_backward(StableIValue* stack, uint64_t /*arguments*/, uint64_t /*results*/) {
  std::array<OptionalTensor, 4> grads;
  for (int index = 0; index < 4; ++index) grads[index] = to<OptionalTensor>(stack[index]);
  Tensor saved = to<Tensor>(stack[4]);
  const LstmLayer layer(stack + 5);
  const auto wanted = to<int64_t>(stack[5 + LstmLayer::kArgumentCount]);
  const LstmSizes& sizes = layer.sizes;
  const Checks& check = layer.check;

  const auto accept = [&](const char* name, OptionalTensor& grad, Sizes shape, auto arrange) {
    if (!grad) return;
    check_shape(check, name, *grad, shape);
    check_dtype(check, name, *grad, layer.dtype);
    grad = arrange(check, *grad);
  };
  if (!layer.return_cells) grads[3].reset();
  accept("grad_output", grads[0], layer.sequence_shape(sizes.output), with_contiguous_rows);
  accept("grad_h_n", grads[1], layer.state_shape(sizes.output), contiguous);
  accept("grad_c_n", grads[2], layer.state_shape(sizes.hidden), contiguous);
  accept("grad_cells", grads[3], layer.sequence_shape(sizes.hidden), with_contiguous_rows);
  check_shape(check, "saved", saved, {layer.saved_size()});
  check_dtype(check, "saved", saved, layer.dtype);
  saved = contiguous(check, saved);

  LstmTensors found;
  for (int index = 0; index < kDifferentiableCount; ++index) {
    if (!(wanted >> index & 1)) continue;
    check(layer.tensors[index].has_value(), "argument ", index, " is absent, so has no gradient");
    found[index] = empty(check, layer.tensors[index]->sizes(), layer.dtype);
  }
  const LstmSchedule schedule = layer.schedule();
  dispatch_wide_float(check, "input", layer.dtype, [&]<class T>() {
    std::array<LstmBackward<T>, 2> directions{};
    for (int d = 0; d < sizes.directions; ++d) {
      directions[d] = {layer.is_reversed(d), layer.operands<const T>(layer.tensors, d),
                       layer.saved<const T>(saved, d), layer.results<const T>(grads, d),
                       layer.operands<T>(found, d)};
    }
    if (sizes.hidden > 0) TORCHOPS_ON_CPU(lstm_backward<T>)(sizes, schedule, directions);
  });
  for (int index = 0; index < kDifferentiableCount; ++index) {
    stack[index] = from(found[index] ? *found[index] : empty(check, {0}, layer.dtype));
  }
}

}  // namespace

// A second direction runs against the first. Without an input of its own it shares the first's.
#define LSTM_INPUTS                                                                      \
  "Tensor input, Tensor? weight_ih, Tensor? bias, Tensor weight_hh, Tensor? weight_hr, " \
  "Tensor? input_reverse, Tensor? weight_ih_reverse, Tensor? bias_reverse, "             \
  "Tensor? weight_hh_reverse, Tensor? weight_hr_reverse, Tensor? h0, Tensor? c0, "       \
  "Tensor? lengths, Tensor? mask, Tensor? reset, bool reverse, bool return_cells"
#define LSTM_RESULTS "Tensor output, Tensor h_n, Tensor c_n, Tensor cells"

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("lstm(" LSTM_INPUTS ") -> (" LSTM_RESULTS ")");
  library.def("lstm_forward(" LSTM_INPUTS ") -> (" LSTM_RESULTS ", Tensor saved)");
  library.def(
      "lstm_backward(Tensor? grad_output, Tensor? grad_h_n, Tensor? grad_c_n, Tensor? grad_cells, "
      "Tensor saved, " LSTM_INPUTS
      ", int wanted) -> (Tensor, Tensor, Tensor, Tensor, Tensor, "
      "Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("lstm", &lstm<false>);
  library.impl("lstm_forward", &lstm<true>);
  library.impl("lstm_backward", &lstm_backward);
}

}  // namespace torchops
