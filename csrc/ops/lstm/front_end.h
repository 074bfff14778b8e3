// The LSTM ops' checks and allocations, over either device's Backend. The ops have too many
// arguments to spell out thrice, so they read the boxed stack themselves.
#pragma once

#include "ops/lstm/layer.h"

namespace torchops {

template <class Backend>
class LstmFrontEnd {
 public:
  static void implement(torch::stable::detail::StableLibrary& library) {
    library.impl("lstm_layer", guarded<forward</*Saving=*/false>>);
    library.impl("lstm_layer_forward", guarded<forward</*Saving=*/true>>);
    library.impl("lstm_layer_backward", guarded<backward>);
  }

 private:
  template <bool Saving>
  static void forward(StableIValue* stack, uint64_t /*arguments*/, uint64_t /*results*/) {
    using torch::stable::detail::from;
    StableIValue* arguments = stack;
    const LstmLayer layer(arguments);
    const LstmSizes& sizes = layer.sizes;
    const LstmResultTensors results{
        layer.empty(layer.sequence_shape(sizes.output)),
        layer.empty(layer.state_shape(sizes.output)), layer.empty(layer.state_shape(sizes.hidden)),
        layer.return_cells ? layer.empty(layer.sequence_shape(sizes.hidden)) : layer.empty({0})};
    OptionalTensor saved;
    if (Saving) saved = layer.empty({layer.saved_size()});
    dispatch_wide_float(layer.check, "input", layer.dtype,
                        [&]<class T>() { Backend::template forward<T>(layer, results, saved); });
    for (const OptionalTensor& result : results) *stack++ = from(*result);
    if (saved) *stack = from(*saved);
  }

  // Bit i of `wanted` asks for the gradient of argument i. The others come back empty.
  static void backward(StableIValue* stack, uint64_t /*arguments*/, uint64_t /*results*/) {
    using torch::stable::detail::from;
    using torch::stable::detail::to;
    LstmResultTensors grads;
    for (int index = 0; index < 4; ++index) grads[index] = to<OptionalTensor>(stack[index]);
    OptionalTensor saved = to<Tensor>(stack[4]);
    StableIValue* arguments = stack + 5;
    const LstmLayer layer(arguments);
    const auto wanted = to<int64_t>(*arguments);
    const LstmSizes& sizes = layer.sizes;

    const auto accept = [&](const char* name, OptionalTensor& given, Sizes shape, auto arrange) {
      if (!given) return;
      check_operand(layer.check, name, *given, shape, layer.dtype, *layer.tensors[kInput]);
      given = arrange(layer.check, *given);
    };
    if (!layer.return_cells) grads[3].reset();
    accept("grad_output", grads[0], layer.sequence_shape(sizes.output), with_contiguous_rows);
    accept("grad_h_n", grads[1], layer.state_shape(sizes.output), contiguous);
    accept("grad_c_n", grads[2], layer.state_shape(sizes.hidden), contiguous);
    accept("grad_cells", grads[3], layer.sequence_shape(sizes.hidden), with_contiguous_rows);
    accept("saved", saved, {layer.saved_size()}, contiguous);

    LstmTensors found;
    for (int index = 0; index < kDifferentiableCount; ++index) {
      if (!(wanted >> index & 1)) continue;
      layer.check(layer.tensors[index].has_value(), "argument ", index,
                  " is absent, so has no gradient");
      found[index] = layer.empty(layer.tensors[index]->sizes());
    }
    dispatch_wide_float(layer.check, "input", layer.dtype, [&]<class T>() {
      Backend::template backward<T>(layer, grads, *saved, found);
    });
    for (int index = 0; index < kDifferentiableCount; ++index) {
      stack[index] = from(found[index] ? *found[index] : layer.empty({0}));
    }
  }
};

}  // namespace torchops
