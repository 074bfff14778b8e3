// Picks the algorithm with the fewest estimated cycles, and runs it. A plan decides the bits of the
// result, so it depends on the geometry, the instruction set and whether a filter counts: never on
// threads, and on memory formats only between kernels that give the same bits.
#include "cpu/uneven_tasks.h"
#include "ops/conv3d/costs.h"
#include "ops/conv3d/cpu/counting.h"
#include "ops/conv3d/cpu/direct/channel_sums.h"
#include "ops/conv3d/cpu/direct/planar.h"
#include "ops/conv3d/cpu/direct/planar_weight.h"
#include "ops/conv3d/cpu/direct/pointwise.h"
#include "ops/conv3d/cpu/direct/target.h"
#include "ops/conv3d/cpu/direct/weight.h"
#include "ops/conv3d/cpu/live_taps.h"
#include "ops/conv3d/cpu/unfolded/target.h"
#include "ops/conv3d/cpu/unfolded/weight.h"
#include "ops/conv3d/cpu/winograd/target.h"
#include "ops/conv3d/cpu/winograd/weight.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

constexpr int64_t kCyclesPerThread = 3e4;
constexpr int64_t kNominalBatchItems = 8;
constexpr double kMostSkippingShare = 0.95;
// Pieces are tried only where they spare much, and are few.
constexpr double kMostLiveShare = 0.6;
constexpr int64_t kMostTapsToCut = 27;

template <class T>
double packing_cycles(const Conv3d& conv, Lanes lanes) {
  const ChannelLayout<T> layout{conv, lanes};
  const double per_vector = conv.taps() == 1 ? conv3d_costs.one_tap_reorder : conv3d_costs.reorder;
  return per_vector * layout.units * conv.taps() * layout.steps(conv.sources()) *
         layout.all_columns;
}

template <class T>
double product_cycles(const Conv3d& conv, Lanes lanes) {
  const ChannelLayout<T> layout{conv, lanes};
  const double per_product = layout.most_columns == 1   ? conv3d_costs.one_column_product
                             : lanes == Lanes::kSources ? conv3d_costs.source_lanes_product
                                                        : conv3d_costs.product;
  return (conv.transposed ? conv.source : conv.target).voxels() * layout.units * conv.taps() *
         layout.steps(conv.sources()) * layout.all_columns * per_product;
}

template <class T>
double direct_cycles(const Conv3d& conv, Lanes lanes) {
  const ChannelLayout<T> layout{conv, lanes};
  const double targets = conv.target.voxels();
  // A stride longer than the kernel leaves voxels unread.
  const double sources = std::min(conv.source.voxels(), targets * conv.taps());
  const double sums =
      lanes == Lanes::kSources ? targets * layout.all_columns * conv3d_costs.lane_sum : 0;
  // Lanes that hold every n-th channel are staged one by one.
  const auto staging = [&](int64_t channels) -> double {
    if (lanes != Lanes::kGroups) return ceil_div(channels, kLanes<T>) * conv3d_costs.staging;
    return channels * (conv3d_costs.staging + (channels > 1 ? kLanes<T> : 0));
  };
  return packing_cycles<T>(conv, lanes) + product_cycles<T>(conv, lanes) +
         layout.units *
             (sums + sources * staging(conv.sources()) + targets * staging(conv.targets()));
}

// The weight gradient is symmetric in source and target. So at unit stride, to have the sources in
// the lanes is to have the targets of the adjoint there.
template <class T>
double direct_cycles(const Conv3d& conv, Conv3dResult result, Lanes lanes) {
  if (result == Conv3dResult::kTarget || lanes != Lanes::kSources) {
    return direct_cycles<T>(conv, lanes);
  }
  return conv.unit_stride() ? direct_cycles<T>(conv.adjoint(), Lanes::kTargets) : kInfinity<double>;
}

Conv3dPlan cheaper(const Conv3dPlan& a, const Conv3dPlan& b) { return b.cycles < a.cycles ? b : a; }

template <class T>
Conv3dPlan direct(const Conv3d& conv, Conv3dResult result, Lanes lanes) {
  return {.lanes = lanes, .cycles = direct_cycles<T>(conv, result, lanes)};
}

template <class T>
Conv3dPlan planar_plan(const Conv3d& conv, double crossed) {
  return {.kernel = Conv3dKernel::kPlanar, .cycles = planar::cycles<T>(conv, crossed)};
}

template <class T>
Conv3dPlan best_direct(const Conv3d& conv, Conv3dResult result) {
  Conv3dPlan best = direct<T>(conv, result, Lanes::kTargets);
  if (result == Conv3dResult::kTarget) best = cheaper(best, planar_plan<T>(conv, 0.5));
  for (const Lanes lanes : {Lanes::kSources, Lanes::kGroups}) {
    best = cheaper(best, direct<T>(conv, result, lanes));
  }
  return best;
}

// Of the kernels that give the same bits, the one that suits the memory formats.
template <class T>
Conv3dPlan for_formats(const Conv3d& conv, Conv3dResult result, const Conv3dPlan& plan) {
  const bool has_twin = plan.kernel == Conv3dKernel::kPlanar ||
                        (plan.kernel == Conv3dKernel::kDirect && plan.lanes == Lanes::kTargets);
  if (result != Conv3dResult::kTarget || !has_twin) return plan;
  const auto crossed = [](const Volume& v) {
    return v.strides[2] == 1 ? 0.0 : v.voxels() * v.channels;
  };
  const double all =
      conv.source.voxels() * conv.source.channels + conv.target.voxels() * conv.target.channels;
  Conv3dPlan best = planar_plan<T>(conv, (crossed(conv.source) + crossed(conv.target)) / all);
  if (pointwise::suits<T>(conv) && best.cycles < kInfinity<double>) {
    best.kernel = Conv3dKernel::kPointwise;
  } else if (conv.targets() % kLanes<T> == 0 && conv.target.channel_stride == 1 &&
             (conv.source.channel_stride == 1 || conv.source.channels == 1)) {
    best = direct<T>(conv, result, Lanes::kTargets);  // no lane is idle, and nothing is transposed
  } else {
    best = cheaper(direct<T>(conv, result, Lanes::kTargets), best);
  }
  best.cycles = plan.cycles;  // which other choices rest on
  return best;
}

Conv3d with_batch(Conv3d conv, int64_t items) {
  conv.source.batch = conv.target.batch = items;
  return conv;
}

template <class T>
Conv3dPlan best_winograd(const Conv3d& conv, Conv3dResult result) {
  // Tiles overlap and are scattered, so staging them costs about twice what rows do.
  const auto vectors = [&](const Volume& volume, int64_t channels) {
    return volume.voxels() * conv.groups * ceil_div(channels, kLanes<T>);
  };
  const double fixed = conv3d_costs.winograd_setup + 2 * conv3d_costs.staging *
                                                         (vectors(conv.source, conv.sources()) +
                                                          vectors(conv.target, conv.targets()));
  Conv3dPlan best;
  for (int choice = 0; choice < 8; ++choice) {
    Triple tile;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t taps = conv.weight.size[axis];
      tile[axis] = taps == 1 ? 1 : taps == 3 && choice >> axis & 1 ? 4 : 2;
    }
    const double cycles =
        fixed + (result == Conv3dResult::kTarget ? winograd_target::cycles<T>(conv, tile)
                                                 : winograd_weight::cycles<T>(conv, tile));
    if (choice == 0 || cycles < best.cycles) {
      best = {.kernel = Conv3dKernel::kWinograd, .tile = tile, .cycles = cycles};
    }
  }
  return best;
}

// Skipping along more axes spares more products, and leaves shorter ones.
template <class T>
Conv3dPlan skipping_target(const Conv3d& conv) {
  const double products = product_cycles<T>(conv, Lanes::kTargets);
  const double rest = direct_cycles<T>(conv, Lanes::kTargets) - products;
  Conv3dPlan best{.cycles = kInfinity<double>};
  for (int axes = 1; axes <= 3; ++axes) {
    const double depth = dense_pitch(conv.weight.size, conv.sources())[axes - 1];
    const double share = live_share(conv, axes) * (1 + conv3d_costs.steps_per_product / depth);
    if (share > kMostSkippingShare) continue;
    best = cheaper(
        best, {.kernel = Conv3dKernel::kSkipping, .axes = axes, .cycles = rest + share * products});
  }
  return best;
}

template <class T>
Conv3dPlan skipping_weight(const Conv3d& conv) {
  if (conv.taps() > kMostTapsToCut || live_share(conv, 3) > kMostLiveShare) {
    return {.cycles = kInfinity<double>};
  }
  double cycles = conv3d_costs.scattering_ratio * packing_cycles<T>(conv, Lanes::kTargets);
  for (const Conv3d& piece : live_pieces(conv)) {
    cycles += conv3d_costs.piece + direct_cycles<T>(piece, Lanes::kTargets);
  }
  return {.kernel = Conv3dKernel::kSkipping, .cycles = cycles};
}

// The adjoint pads the target, so an inf or a NaN of the source meets zeros at taps that never read
// it. Such a group is computed again the plain way.
template <class T>
void run_adjoint_weight(const Conv3d& conv, int64_t threads) {
  direct_weight::run<T>(conv.adjoint(), Lanes::kTargets, threads);
  const int64_t targets = conv.targets(), each = conv.taps() * targets;
  std::vector<T> result(conv.sources() * each);
  for (int64_t group = 0; group < conv.groups; ++group) {
    read_box<T>(conv.weight_of(group), {{}, conv.weight.size},
                {result.data(), targets, dense_pitch(conv.weight.size, targets), each});
    if (std::ranges::all_of(result, [](T value) { return std::isfinite(value); })) continue;
    direct_weight::run<T>(conv.group(group), Lanes::kTargets, threads);
  }
}

// For a kernel that knows no groups. Threads take whole groups where those share out evenly.
void run_each_group(void (*kernel)(const Conv3d&, int64_t), const Conv3d& conv, int64_t threads) {
  const bool is_even = conv.groups % threads == 0 || conv.groups >= kTasksPerThread * threads;
  cpu::uneven_tasks(conv.groups, is_even ? threads : 1,
                    [&](int64_t group) { kernel(conv.group(group), is_even ? 1 : threads); });
}

}  // namespace

template <class T>
Conv3dPlan plan_conv3d(const Conv3d& conv, Conv3dResult result, Conv3dAlgorithm algorithm) {
  using enum Conv3dAlgorithm;
  if (conv.sources() == 0) return direct<T>(conv, result, Lanes::kTargets);
  if (algorithm == kWinograd) return best_winograd<T>(conv, result);
  if (algorithm == kDepthwise) return direct<T>(conv, result, Lanes::kGroups);
  const bool of_target = result == Conv3dResult::kTarget;
  if (!of_target && channel_sums::suits(conv)) {
    return {.kernel = Conv3dKernel::kChannelSums, .cycles = channel_sums::cycles<T>(conv)};
  }
  if (algorithm == kDirect && of_target) {
    // Lanes decide the order of the sums, and an item's bits must not depend on its batch.
    Conv3dPlan plan = best_direct<T>(with_batch(conv, kNominalBatchItems), result);
    plan.cycles *= 1.0 * conv.target.batch / kNominalBatchItems;
    return for_formats<T>(conv, result, plan);
  }
  Conv3dPlan best = best_direct<T>(conv, result);
  if (algorithm == kAuto && best.cycles > conv3d_costs.winograd_setup) {
    if (conv.suits_winograd() && conv.taps() > 1) {
      const Conv3dPlan winograd = best_winograd<T>(conv, result);
      if (winograd.cycles < best.cycles && !(of_target && has_counting_filter(conv)))
        best = winograd;
    }
    if (of_target || conv.whole_kernel) {
      const auto cycles = of_target ? unfolded_target::cycles<T> : unfolded_weight::cycles<T>;
      best =
          cheaper(best, {.kernel = Conv3dKernel::kUnfolded, .cycles = conv.groups * cycles(conv)});
    }
    if (!of_target && conv.groups == 1) {
      const double ratio = conv.unit_stride() ? conv3d_costs.planar_weight_ratio
                                              : conv3d_costs.strided_planar_weight_ratio;
      best = cheaper(
          best, {.kernel = Conv3dKernel::kPlanar, .cycles = ratio * planar::cycles<T>(conv, 0.5)});
    }
    if (!conv.transposed) {
      best = cheaper(best, (of_target ? skipping_target<T> : skipping_weight<T>)(conv));
    }
  }
  return for_formats<T>(conv, result, best);
}

template <class T>
void run_conv3d(const Conv3d& conv, Conv3dResult result, const Conv3dPlan& plan) {
  const int64_t threads = cpu::threads_for(std::min(plan.cycles, 1e15), kCyclesPerThread);
  const bool of_target = result == Conv3dResult::kTarget;
  switch (plan.kernel) {
    case Conv3dKernel::kChannelSums:
      return channel_sums::run<T>(conv, threads);
    case Conv3dKernel::kWinograd:
      return (of_target ? winograd_target::run<T> : winograd_weight::run<T>)(conv, plan.tile,
                                                                             threads);
    case Conv3dKernel::kUnfolded:
      return run_each_group(of_target ? unfolded_target::run<T> : unfolded_weight::run<T>, conv,
                            threads);
    case Conv3dKernel::kSkipping:
      if (of_target) return direct_target::run<T>(conv, Lanes::kTargets, threads, plan.axes);
      for (const Conv3d& piece : live_pieces(conv)) {
        direct_weight::run<T>(piece, Lanes::kTargets, threads);
      }
      return;
    case Conv3dKernel::kPlanar:
      return (of_target ? planar::run<T> : planar_weight::run<T>)(conv, threads);
    case Conv3dKernel::kPointwise:
      return pointwise::run<T>(conv, threads);
    case Conv3dKernel::kDirect:
      if (of_target) return direct_target::run<T>(conv, plan.lanes, threads);
      if (plan.lanes != Lanes::kSources) return direct_weight::run<T>(conv, plan.lanes, threads);
      return run_adjoint_weight<T>(conv, threads);
  }
}

template Conv3dPlan plan_conv3d<float>(const Conv3d&, Conv3dResult, Conv3dAlgorithm);
template Conv3dPlan plan_conv3d<double>(const Conv3d&, Conv3dResult, Conv3dAlgorithm);
template void run_conv3d<float>(const Conv3d&, Conv3dResult, const Conv3dPlan&);
template void run_conv3d<double>(const Conv3d&, Conv3dResult, const Conv3dPlan&);

}  // namespace torchops::TORCHOPS_TARGET
