// The host side of one CUDA op call: its device, its workspace, and PyTorch's own kernels.
#pragma once

#include <vector>

#include "core/tensor.h"
#include "cuda/discrete.h"
#include "cuda/platform.h"

namespace torchops::cuda {

// Whether the host can check the tensor's values without waiting. True of an absent one.
bool on_host(const OptionalTensor& tensor);

// Workspace comes from PyTorch's allocator and goes back when the call ends. The allocator is
// ordered by stream, so kernels that are still queued keep it.
class Call {
 public:
  // The call runs on the device of this operand.
  Call(const Checks& check, const char* name, const Tensor& operand);

  Device device() const { return device_; }

  Tensor empty(Sizes sizes, ScalarType dtype) const {
    return torchops::empty(check_, sizes, dtype, device_);
  }

  template <class T>
  T* workspace(int64_t count) {
    return write<T>(kept_.emplace_back(empty({count, sizeof(T)}, ScalarType::Byte)));
  }

  // The tensor as contiguous memory on the device, copied there without waiting if need be.
  Tensor upload(const Tensor& tensor);
  // The same for kernels to read. Bool is accepted only of masks.
  DiscreteArray discrete(const char* name, const OptionalTensor& tensor);
  DiscreteArray mask(const char* name, const OptionalTensor& tensor);

 private:
  Checks check_;
  Device device_;
  std::vector<Tensor> kept_;
};

// A view of `base`'s memory, `offset` elements past its start.
Tensor view(const Tensor& base, Sizes sizes, Sizes strides, int64_t offset = 0);

// product = a b for matrices or stacks of them, by cuBLAS. Autocast leaves this form alone.
void multiply(const Tensor& a, const Tensor& b, const Tensor& product);

}  // namespace torchops::cuda
