// The schema of upsample3d, its checks, and where each voxel comes from. Other devices run
// PyTorch's.
#include "ops/upsample3d/upsample3d.h"

#include <algorithm>
#include <cmath>

#include "volume/dense.h"

namespace torchops {
namespace {

constexpr Checks check("upsample3d");

enum Mode : int64_t { kNearest, kTrilinear, kTrilinearFromCorners, kNearestExact };

// PyTorch's rules. `step` is the distance between outputs in inputs, and it rounds that to float32
// before it picks the nearest.
std::vector<Tap> taps_of(int64_t output, int64_t inputs, int64_t outputs, double step,
                         int64_t mode) {
  if (inputs == outputs) return {{output, 1}};
  if (mode == kNearest) {
    if (outputs == 2 * inputs) return {{output / 2, 1}};
    const float place = static_cast<float>(output) * static_cast<float>(step);
    return {{static_cast<int64_t>(std::min<double>(place, inputs - 1)), 1}};
  }
  if (mode == kNearestExact) {
    const float place = std::fma(output + 0.5f, static_cast<float>(step), -0.5f) + 0.5f;
    return {{static_cast<int64_t>(std::clamp<double>(place, 0, inputs - 1)), 1}};
  }
  const double place = mode == kTrilinear ? (output + 0.5) * step - 0.5
                       : output == 0      ? 0
                                          : 1.0 * output * (inputs - 1) / (outputs - 1);
  const double inside = std::clamp<double>(place, 0, inputs - 1);
  const auto left = static_cast<int64_t>(inside);
  if (inside == left) return {{left, 1}};
  return {{left, left + 1 - inside}, {left + 1, inside - left}};
}

AxisTaps along(int64_t inputs, int64_t outputs, double scale, int64_t mode, bool adjoint) {
  const double step = scale > 0 ? 1 / scale : 1.0 * inputs / outputs;
  AxisTaps taps(adjoint ? inputs : outputs);
  for (int64_t output = 0; output < outputs; ++output) {
    for (const auto [input, weight] : taps_of(output, inputs, outputs, step, mode)) {
      taps[adjoint ? input : output].push_back({adjoint ? output : input, weight});
    }
  }
  return taps;
}

Tensor upsample3d(const Tensor& input, Sizes size, double scale_d, double scale_h, double scale_w,
                  int64_t mode, bool adjoint, bool channels_last) {
  check_volume(check, "input", input);
  const Sizes given = input.sizes().slice(2);
  const auto usable = [](int64_t length) { return 0 < length && length < 1 << 24; };
  check(size.size() == 3 && std::ranges::all_of(size, usable) && std::ranges::all_of(given, usable),
        "input and size must have three lengths from 1 to 2^24 - 1, got ", ShowSizes{given},
        " and ", ShowSizes{size});
  check(kNearest <= mode && mode <= kNearestExact, "mode must be from 0 to 3, got ", mode);
  const std::array scales{scale_d, scale_h, scale_w};
  for (const double scale : scales) {
    check(scale == 0 || (1e-9 < scale && scale < 1e9), "a scale_factor must be positive, got ",
          scale);
  }
  const std::array sizes{input.size(0), input.size(1), size[0], size[1], size[2]};
  const Tensor result = empty_volume(check, sizes, input.scalar_type(), channels_last);
  if (result.numel() == 0) return result;
  std::array<AxisTaps, 3> taps;
  for (int axis = 0; axis < 3; ++axis) {
    const Sizes &inputs = adjoint ? size : given, &outputs = adjoint ? given : size;
    taps[axis] = along(inputs[axis], outputs[axis], scales[axis], mode, adjoint);
  }
  const Tensor source = dense_volume(check, input, channels_last);
  dispatch_float(check, "input", input.scalar_type(), [&]<class S>() {
    TORCHOPS_ON_CPU(resample<S>)({VolumeShape::of(input.sizes(), channels_last),
                                  VolumeShape::of(sizes, channels_last), taps, read<S>(source),
                                  write<S>(result)});
  });
  return result;
}

}  // namespace

std::vector<int64_t> nearest_sources(int64_t inputs, int64_t outputs, double scale, bool exact) {
  std::vector<int64_t> sources;
  for (const auto& taps : along(inputs, outputs, scale, exact ? kNearestExact : kNearest, false)) {
    sources.push_back(taps[0].source);
  }
  return sources;
}

// `size` is the result's. With `adjoint` the input is the gradient of an upsampling from that size.
// A scale of 0 stands for the ratio of the sizes.
STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def(
      "upsample3d(Tensor input, SymInt[] size, float scale_d, float scale_h, float scale_w, "
      "int mode, bool adjoint, bool channels_last) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) { library.impl("upsample3d", boxed<upsample3d>); }

}  // namespace torchops
