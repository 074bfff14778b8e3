// The schemas of max_pool3d, their checks and allocations. Other devices run PyTorch's.
#include "ops/max_pool3d/max_pool3d.h"

#include <algorithm>
#include <tuple>

#include "volume/dense.h"

namespace torchops {
namespace {

constexpr Checks check("max_pool3d");
constexpr int64_t kLargest = 1 << 20;  // kernel, stride or dilation

constexpr ScalarType winner_dtype(ScalarType dtype) {
  return dtype == ScalarType::Double ? ScalarType::Long : ScalarType::Int;
}

// With `ceil_mode` a last window may hang over the end, as long as it starts inside.
int64_t count_windows(int64_t length, const PoolAxis& axis, bool ceil_mode) {
  const auto [taps, stride, padding, dilation] = axis;
  const int64_t room = length + 2 * padding - (taps - 1) * dilation - 1 + ceil_mode * (stride - 1);
  if (room < 0 || length == 0) return 0;
  const int64_t count = room / stride + 1;
  return count - (ceil_mode && (count - 1) * stride >= length + padding);
}

template <bool Saving>
auto forward(const Tensor& input, Sizes kernel, Sizes stride, Sizes padding, Sizes dilation,
             bool ceil_mode, bool channels_last) {
  check_volume(check, "input", input);
  check(checked_product(check, input.sizes().slice(2)) < INT32_MAX,
        "input must have fewer than 2^31 voxels");
  const auto check_triple = [](const char* name, Sizes values, int64_t least) {
    const auto usable = [&](int64_t value) { return least <= value && value <= kLargest; };
    check(values.size() == 3 && std::ranges::all_of(values, usable), name,
          " must be three integers from ", least, " to 2^20, got ", ShowSizes{values});
  };
  check_triple("kernel_size", kernel, 1);
  check_triple("stride", stride, 1);
  check_triple("padding", padding, 0);
  check_triple("dilation", dilation, 1);
  std::array<PoolAxis, 3> axes;
  std::array<int64_t, 5> sizes{input.size(0), input.size(1)};
  for (int axis = 0; axis < 3; ++axis) {
    axes[axis] = {kernel[axis], stride[axis], padding[axis], dilation[axis]};
    check(2 * padding[axis] <= kernel[axis], "padding must be at most half of kernel_size, got ",
          ShowSizes{padding}, " and ", ShowSizes{kernel});
    sizes[2 + axis] = count_windows(input.size(2 + axis), axes[axis], ceil_mode);
    check(sizes[2 + axis] > 0, "input ", ShowSizes{input.sizes()}, " is smaller than a window");
  }
  const ScalarType dtype = input.scalar_type();
  const Tensor output = empty_volume(check, sizes, dtype, channels_last);
  OptionalTensor winners;
  if (Saving) winners = empty_volume(check, sizes, winner_dtype(dtype), channels_last);
  if (output.numel() > 0) {
    const Tensor x = dense_volume(check, input, channels_last);
    dispatch_float(check, "input", dtype, [&]<class S>() {
      TORCHOPS_ON_CPU(max_pool<S>)(
          {VolumeShape::of(x.sizes(), channels_last), VolumeShape::of(sizes, channels_last), axes,
           read<S>(x), write<S>(output), Saving ? write<Winner<S>>(*winners) : nullptr});
    });
  }
  if constexpr (Saving) {
    return std::tuple{output, *winners};
  } else {
    return output;
  }
}

Tensor backward(const Tensor& grad, const Tensor& winners, Sizes size, bool channels_last) {
  check_volume(check, "grad", grad);
  const ScalarType dtype = grad.scalar_type();
  check_operand(check, "winners", winners, grad.sizes(), winner_dtype(dtype), grad);
  check(size.size() == 3, "size must have three lengths, got ", ShowSizes{size});
  const std::array sizes{grad.size(0), grad.size(1), size[0], size[1], size[2]};
  return dispatch_wide_float(check, "grad", dtype, [&]<class T>() {
    const Tensor result = empty_volume(check, sizes, dtype, channels_last);
    if (result.numel() == 0) return result;
    const Tensor g = dense_volume(check, grad, channels_last);
    const Tensor places = dense_volume(check, winners, channels_last);
    TORCHOPS_ON_CPU(max_pool_gradient<T>)({VolumeShape::of(sizes, channels_last),
                                           VolumeShape::of(g.sizes(), channels_last), read<T>(g),
                                           read<Winner<T>>(places), write<T>(result)});
    return result;
  });
}

}  // namespace

#define POOL_INPUTS                                                                \
  "Tensor input, int[] kernel_size, int[] stride, int[] padding, int[] dilation, " \
  "bool ceil_mode, bool channels_last"

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("max_pool3d(" POOL_INPUTS ") -> Tensor");
  library.def("max_pool3d_forward(" POOL_INPUTS ") -> (Tensor output, Tensor winners)");
  library.def(
      "max_pool3d_backward(Tensor grad, Tensor winners, SymInt[] size, bool channels_last) -> "
      "Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("max_pool3d", boxed<forward<false>>);
  library.impl("max_pool3d_forward", boxed<forward<true>>);
  library.impl("max_pool3d_backward", boxed<backward>);
}

}  // namespace torchops
