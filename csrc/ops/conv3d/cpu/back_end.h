// Plans a convolution for the CPU, and runs it.
#pragma once

#include "core/notes.h"
#include "ops/conv3d/cpu/live_taps.h"
#include "ops/conv3d/stock.h"

namespace torchops {

// Under this a call is not worth planning twice.
inline constexpr double kFewestCyclesToCrop = 1e5;

// F(m,r) makes m outputs of r taps. It stands once if the three axes have the same.
inline std::string winograd_name(const Triple& tile, const Triple& kernel) {
  const bool is_cube = tile == Triple{tile[0], tile[0], tile[0]} &&
                       kernel == Triple{kernel[0], kernel[0], kernel[0]};
  const auto sizes = [&](const Triple& size) {
    std::string text = std::to_string(size[0]);
    for (int axis = 1; axis < 3 && !is_cube; ++axis)
      text.append("x").append(std::to_string(size[axis]));
    return text;
  };
  return "winograd F(" + sizes(tile) + "," + sizes(kernel) + ")";
}

inline std::string name_of(const Conv3dPlan& plan, const Conv3d& conv) {
  switch (plan.kernel) {
    case Conv3dKernel::kChannelSums:
      return "channel sums";
    case Conv3dKernel::kPlanar:
      return "planar";
    case Conv3dKernel::kPointwise:
      return "pointwise";
    case Conv3dKernel::kSkipping:
      return "skipping " + std::to_string(plan.axes) + "d";
    case Conv3dKernel::kUnfolded:
      return "unfolded";
    case Conv3dKernel::kWinograd:
      return winograd_name(plan.tile, conv.weight.size);
    case Conv3dKernel::kDirect:
      break;
  }
  if (plan.lanes == Lanes::kGroups) return "depthwise";
  return plan.lanes == Lanes::kTargets ? "direct" : "direct by sources";
}

class CpuBackend {
 public:
  CpuBackend(const Conv3d& conv, Conv3dResult kind, Conv3dAlgorithm algorithm)
      : conv_(conv), kind_(kind), plan_(plan(conv, algorithm)) {
    if (algorithm != Conv3dAlgorithm::kAuto || plan_.cycles < kFewestCyclesToCrop) return;
    const Conv3d live = without_dead_taps(conv);
    if (live.whole_kernel) return;
    Conv3dPlan other = plan(live, algorithm);
    if (kind == Conv3dResult::kWeight) {  // to zero them
      other.cycles += 1.0 * conv.groups * conv.sources() * conv.targets() * conv.taps();
    }
    if (other.cycles < plan_.cycles) cropped_ = live, plan_ = other;
  }

  bool prefers_stock() const {
    return kind_ == Conv3dResult::kTarget && stock_is_faster(conv_, plan_.cycles);
  }

  void run(const Checks&, const Tensor& result) const {
    if (cropped_ && kind_ == Conv3dResult::kWeight) aten::zero(result);
    const Conv3d& conv = cropped_ ? *cropped_ : conv_;
    note([&] { return name_of(plan_, conv) + (cropped_ ? " cropped" : ""); });
    if (is_double()) return TORCHOPS_ON_CPU(run_conv3d<double>)(conv, kind_, plan_);
    TORCHOPS_ON_CPU(run_conv3d<float>)(conv, kind_, plan_);
  }

 private:
  bool is_double() const { return conv_.source.element == Element::kDouble; }

  Conv3dPlan plan(const Conv3d& conv, Conv3dAlgorithm algorithm) const {
    return is_double() ? TORCHOPS_ON_CPU(plan_conv3d<double>)(conv, kind_, algorithm)
                       : TORCHOPS_ON_CPU(plan_conv3d<float>)(conv, kind_, algorithm);
  }

  const Conv3d& conv_;
  Conv3dResult kind_;
  Conv3dPlan plan_;
  std::optional<Conv3d> cropped_;  // runs in its place
};

}  // namespace torchops
