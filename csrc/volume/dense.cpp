#include "volume/dense.h"

#include <array>

namespace torchops {
namespace {

constexpr std::array<int, 5> innermost_first(bool channels_last) {
  return channels_last ? std::array{1, 4, 3, 2, 0} : std::array{4, 3, 2, 1, 0};
}

}  // namespace

void check_volume(const Checks& check, const char* name, const Tensor& tensor) {
  check_rank(check, name, tensor, 5, "(N, C, D, H, W)");
  dispatch_float(check, name, tensor.scalar_type(), []<class>() {});
}

Volume volume_from(const Tensor& tensor) {
  const Sizes sizes = tensor.sizes(), strides = tensor.strides();
  const ScalarType dtype = tensor.scalar_type();
  return {.data = const_cast<void*>(tensor.const_data_ptr()),
          .element = dtype == ScalarType::Float    ? Element::kFloat
                     : dtype == ScalarType::Double ? Element::kDouble
                     : dtype == ScalarType::Half   ? Element::kHalf
                                                   : Element::kBFloat16,
          .batch = sizes[0],
          .batch_stride = strides[0],
          .channels = sizes[1],
          .channel_stride = strides[1],
          .size = {sizes[2], sizes[3], sizes[4]},
          .strides = {strides[2], strides[3], strides[4]}};
}

Tensor empty_volume(const Checks& check, Sizes sizes, ScalarType dtype, bool channels_last) {
  if (!channels_last) return empty(check, sizes, dtype);
  std::array<int64_t, 5> strides;
  int64_t stride = 1;
  for (const int axis : innermost_first(true)) {
    strides[axis] = stride;
    stride = checked_product(check, {stride, sizes[axis]});
  }
  return empty_strided(check, sizes, strides, dtype);
}

bool is_dense(const Checks& check, const Tensor& volume, bool channels_last) {
  int64_t stride = 1;
  bool dense = true;
  for (const int axis : innermost_first(channels_last)) {
    dense &= volume.size(axis) == 1 || volume.stride(axis) == stride;
    stride = checked_product(check, {stride, volume.size(axis)});
  }
  return dense;
}

Tensor dense_volume(const Checks& check, const Tensor& volume, bool channels_last) {
  if (is_dense(check, volume, channels_last)) return volume;
  Tensor copy = empty_volume(check, volume.sizes(), volume.scalar_type(), channels_last);
  aten::copy(copy, volume);
  return copy;
}

}  // namespace torchops
