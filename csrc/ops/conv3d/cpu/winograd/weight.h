// At each point, weights (channels x channels) = source^T (channels x tiles) target (tiles x
// channels).
//
// The width is transformed back at once, while the products are in the first cache, which halves
// the sums. The other two axes go back once per slab.
#pragma once

#include <bit>
#include <span>

#include "ops/conv3d/costs.h"
#include "ops/conv3d/cpu/direct/weight.h"
#include "ops/conv3d/cpu/tasks.h"
#include "ops/conv3d/cpu/winograd/nest.h"
#include "ops/conv3d/cpu/winograd/weight_noise.h"

namespace torchops::TORCHOPS_TARGET::winograd_weight {

inline constexpr int64_t kShareBytes = 256;  // of channels, on either side
// Source channels whose products are transformed together: one or two tiles, never a low one.
constexpr int64_t product_rows(int64_t sources) { return sources <= 16 ? 16 : 12; }
// Blocks that pay for a slab's transforms, which weigh less where a block's own weigh more.
constexpr int64_t shortest_slab(int64_t weights) { return weights <= 32 * 32 ? 2 : 4; }

// The slabs decide the bits, and the shares do not.
template <class T>
struct Schedule {
  const Conv3d& conv;
  Tiling tiling;
  Shares<T> sources{conv.sources(), kShareBytes / sizeof(T)};
  Shares<T> targets{conv.targets(), kShareBytes / sizeof(T)};
  int64_t slabs = std::bit_floor<uint64_t>(
      std::clamp<int64_t>(tiling.block_count() / shortest_slab(sources.width * targets.width), 1,
                          ceil_div(kSumTasks, shares())));

  Schedule(const Conv3d& conv, const Triple& tile) : conv(conv), tiling(conv, tile) {}

  int64_t shares() const { return conv.groups * sources.count * targets.count; }
  int64_t matrix() const { return staggered<T>(sources.width * targets.width); }

  double cycles(int64_t threads) const {
    const double points = volume_of(tiling.points), tiles = volume_of(tiling.tiles);
    const double weights = points * conv.sources() / sources.count * targets.width / kLanes<T>;
    const double per_share =
        weights *
            (tile_product_cycles<T>(targets.width) * tiles +
             conv3d_costs.sum_per_block * tiling.block_count() + conv3d_costs.sum_per_slab * slabs +
             conv3d_costs.reorder * conv.taps() / points) +
        conv3d_costs.transform * points * tiles * (sources.width + targets.width) / kLanes<T>;
    return per_share / slabs * ceil_div(shares() * slabs, threads);
  }

  // Narrower shares transform each side more often, which can pay where threads would be idle.
  void narrow_for(int64_t threads) {
    if (threads == 1 || shares() * slabs >= 4 * threads) return;
    Schedule other = *this;
    for (int64_t rows = sources.most; rows >= kLanes<T>; rows /= 2) {
      for (int64_t columns = kShareBytes / sizeof(T); columns >= kLanes<T>; columns /= 2) {
        other.sources = {conv.sources(), rows}, other.targets = {conv.targets(), columns};
        if (other.cycles(threads) < cycles(threads))
          sources = other.sources, targets = other.targets;
      }
    }
  }

  Triple kernel(int axes) const {
    return partly_transformed(conv.weight.size, tiling.points, axes);
  }
};

template <class T>
class Worker {
 public:
  Worker(const Schedule<T>& schedule, WeightNoise<T>& noise)
      : s_(schedule),
        noise_(noise),
        source_(schedule.tiling, true, schedule.sources.width),
        target_(schedule.tiling, false, schedule.targets.width),
        sums_(volume_of(schedule.kernel(2)) * schedule.matrix()),
        product_pitch_(staggered<T>(height_ * schedule.targets.width)),
        products_(schedule.tiling.points[2] * product_pitch_),
        rows_(multiples(height_, 1)),
        product_rows_(multiples(height_, schedule.targets.width)),
        steps_(multiples(schedule.tiling.block(0).tiles(), schedule.sources.width)) {
    for (int level = 0; level < 3; ++level) {
      source_.allocate(level);
      target_.allocate(level);
    }
  }

  std::span<T> sum(int64_t share, cpu::Range blocks) {
    const Conv3d& conv = s_.conv;
    const auto [group, sources, targets] = locate(share);
    const Volume source =
        conv.source.channel_range(group * conv.sources() + sources.begin, sources.size());
    const Volume target =
        conv.target.channel_range(group * conv.targets() + targets.begin, targets.size());
    bool started = false;
    for (int64_t index = blocks.begin; index < blocks.end; ++index) {
      const TileBlock block = s_.tiling.block(index);
      lookahead_.restart(1.0 * volume_of(s_.tiling.points) * block.tiles() * sources.size() *
                         s_.targets.width / kLanes<T>);
      if (s_.slabs == 1 && index + 1 == blocks.end) {
        lookahead_.add(weights_of(share), {{}, conv.weight.size});
      }
      source_.select(block);
      target_.select(block);
      source_.stage(source, conv.padding, read_box<T>);
      target_.stage(target, {}, read_box<T>);
      if (targets.begin == 0) noise_.note_source(group, index, source_.peak());
      if (sources.begin == 0) noise_.note_target(group, index, target_.peak());
      const TileBlock window = contributing_tiles();
      if (window.tiles() == 0) continue;
      source_.narrow(window);
      target_.narrow(window);
      expand(0, 0);
      T* sums = sums_.data();
      for (int64_t d = 0; d < s_.tiling.points[0]; ++d) {
        expand(1, d);
        for (int64_t h = 0; h < s_.tiling.points[1];
             ++h, sums += conv.weight.size[2] * s_.matrix()) {
          expand(2, h);
          add_products(window.tiles(), sources.size(), sums, started);
        }
      }
      started = true;
    }
    if (!started) std::fill_n(sums_.data(), volume_of(s_.kernel(2)) * s_.matrix(), T{});
    // In place: a line's results land on lines that have been read.
    for (int axis = 1; axis >= 0; --axis) {
      transform_kernel<T>(Transform::kBackToWeight, s_.tiling, axis,
                          sources.size() * s_.targets.width,
                          {sums_.data(), s_.kernel(axis + 1), s_.matrix()},
                          {sums_.data(), s_.kernel(axis), s_.matrix()});
    }
    return {sums_.data(), static_cast<size_t>(conv.taps() * s_.matrix())};
  }

  void finish(int64_t share) const {
    const Volume weights = weights_of(share);
    const int64_t width = s_.targets.width;
    for (int64_t tap = 0; tap < s_.conv.taps(); ++tap) {
      const T* const results = &sums_[tap * s_.matrix()];
      noise_.note_result(locate(share).group, tap, peak_of(results, weights.batch * width));
    }
    write_box<T>(weights, {{}, weights.size},
                 {sums_.data(), width, dense_pitch(weights.size, s_.matrix()), width});
  }

 private:
  struct Place {
    int64_t group;
    cpu::Range sources, targets;
  };

  Place locate(int64_t share) const {
    const int64_t row = share / s_.targets.count;
    return {row / s_.sources.count, s_.sources[row % s_.sources.count],
            s_.targets[share % s_.targets.count]};
  }

  Volume weights_of(int64_t share) const {
    const auto [group, sources, targets] = locate(share);
    return s_.conv.weight_of(group)
        .items(sources.begin, sources.size())
        .channel_range(targets.begin, targets.size());
  }

  // A tile adds nothing if it is zero on one side. Zero times a NaN shows in the noise.
  TileBlock contributing_tiles() const {
    return source_.whole().bounds_of(
        [&](const TileBlock& tile) { return !source_.is_zero(tile) && !target_.is_zero(tile); });
  }

  void expand(int axis, int64_t parent) const {
    source_.expand(Transform::kSource, axis, parent);
    target_.expand(Transform::kTarget, axis, parent);
  }

  void add_products(int64_t tiles, int64_t sources, T* sums, bool accumulate) {
    const int64_t width = s_.targets.width;
    for (int64_t first = 0; first < sources; first += height_) {
      const int64_t rows = std::min(height_, sources - first);
      for (int64_t point = 0; point < s_.tiling.points[2]; ++point) {
        for (const cpu::Range panel : panels_) {
          multiply<T>({.row_count = rows,
                       .columns = panel.size() / kLanes<T>,
                       .depth = tiles,
                       .a = source_.slice(2, point) + first,
                       .rows = rows_.data(),
                       .steps = steps_.data(),
                       .b = target_.slice(2, point) + panel.begin,
                       .b_step = width,
                       .c = products_.data() + point * product_pitch_ + panel.begin,
                       .c_rows = product_rows_.data(),
                       .lookahead = &lookahead_});
        }
      }
      const Lines<T> taps{sums + first * width, s_.matrix()};
      transform<T>(Transform::kBackToWeight, s_.tiling.along(2), {rows * width},
                   {products_.data(), product_pitch_}, taps, accumulate ? taps : Lines<T>{});
    }
  }

  const Schedule<T>& s_;
  WeightNoise<T>& noise_;
  Nest<T> source_, target_;
  cpu::Buffer<T> sums_;  // (depth points, height points, width taps, sources, targets)
  int64_t height_ = product_rows(s_.sources.width), product_pitch_;
  cpu::Buffer<T> products_;
  Offsets rows_, product_rows_, steps_;
  Lookahead lookahead_;
  std::vector<cpu::Range> panels_ = panels_of<T>(s_.targets.width);
};

template <class T>
double cycles(const Conv3d& conv, const Triple& tile) {
  return Schedule<T>(conv, tile).cycles(1);
}

template <class T>
void run(const Conv3d& conv, const Triple& tile, int64_t threads) {
  Schedule<T> s(conv, tile);
  s.narrow_for(threads);
  WeightNoise<T> noise(conv.groups, s.tiling.block_count(), conv.taps());
  ordered_sum<T>(s.shares(), s.tiling.block_count(), s.slabs, threads,
                 [&] { return Worker<T>(s, noise); });
  for (int64_t group = 0; group < conv.groups; ++group) {
    if (noise.drowns(group)) direct_weight::run<T>(conv.group(group), Lanes::kTargets, threads);
  }
}

}  // namespace torchops::TORCHOPS_TARGET::winograd_weight
