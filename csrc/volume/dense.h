// Dense (N, C, D, H, W) tensors in either memory format.
#pragma once

#include "core/tensor.h"

namespace torchops {

// A float tensor with five axes.
void check_volume(const Checks& check, const char* name, const Tensor& tensor);

Tensor empty_volume(const Checks& check, Sizes sizes, ScalarType dtype, bool channels_last);

// The volume itself if it is dense in that format, else a copy.
Tensor dense_volume(const Checks& check, const Tensor& volume, bool channels_last);

}  // namespace torchops
