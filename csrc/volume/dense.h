// Dense (N, C, D, H, W) tensors in either memory format.
#pragma once

#include "core/tensor.h"
#include "volume/volume.h"

namespace torchops {

// A float tensor with five axes.
void check_volume(const Checks& check, const char* name, const Tensor& tensor);

// For one that has passed that check.
Volume volume_from(const Tensor& tensor);

bool is_dense(const Checks& check, const Tensor& volume, bool channels_last);

Tensor empty_volume(const Checks& check, Sizes sizes, ScalarType dtype, bool channels_last);

// The volume itself if it is dense in that format, else a copy.
Tensor dense_volume(const Checks& check, const Tensor& volume, bool channels_last);

}  // namespace torchops
