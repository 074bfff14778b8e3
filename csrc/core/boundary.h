// The one way from PyTorch into an op. No exception of ours passes it: their types are no part of
// the stable ABI, and on some platforms they cannot leave a library at all. PyTorch is asked to
// raise one of its own, whose message starts with the kind, as in "[IndexError] ". Python gives the
// error its type back: see torchops/_wiring/errors.py.
#pragma once

#include <torch/csrc/stable/library.h>

namespace torchops {

using BoxedKernel = void (*)(StableIValue* stack, uint64_t inputs, uint64_t outputs);

void run_guarded(BoxedKernel kernel, StableIValue* stack, uint64_t inputs, uint64_t outputs);

// What to register for a kernel that reads the stack itself, and for a plain function.
template <BoxedKernel Kernel>
void guarded(StableIValue* stack, uint64_t inputs, uint64_t outputs) {
  run_guarded(Kernel, stack, inputs, outputs);
}
template <auto Function>
inline constexpr BoxedKernel boxed = guarded<TORCH_BOX(Function)>;

}  // namespace torchops
