// The short cut of a call that nothing differentiates, transforms or casts. Asking PyTorch about
// that from Python would take as long as a tiny op does.
#pragma once

#undef TORCH_TARGET_VERSION  // pybind11 needs no torch, yet torch 2.11's copy of it refuses this
#include <pybind11/pybind11.h>

namespace torchops {

// Returns a function (kernel, args, tensor_count). For a plain call it gives kernel(*args), run
// beneath autograd, and for any other None. `questions` is _wiring/autograd.py's _Questions.
pybind11::object make_plain_call(const pybind11::tuple& questions);

}  // namespace torchops
