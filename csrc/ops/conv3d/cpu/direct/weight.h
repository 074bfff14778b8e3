// weights (taps x channels) = sum over boxes of unfolded patch^T (taps x voxels) box (voxels x
// channels).
#pragma once

#include <span>

#include "ops/conv3d/cpu/direct/channel_layout.h"
#include "ops/conv3d/cpu/direct/window.h"
#include "ops/conv3d/cpu/tasks.h"

namespace torchops::TORCHOPS_TARGET::direct_weight {

inline constexpr int64_t kSumBytes = 256 << 10;
inline constexpr int64_t kDepthwiseRun = 128;
// With one tap, staging a patch is a large part of the work. So few sources leave room for the sums
// of many panels, and for long runs of voxels.
inline constexpr int64_t kOneTapSources = 192, kFewVoxels = 128;

// A block of the gradient is a band of panels by a share of the source channels. Where a panel has
// few sums, several make a band, so that one staged patch serves them all.
template <class T>
struct Blocks {
  const Conv3d& conv;
  ChannelLayout<T> layout;
  int64_t width = layout.most_columns * kLanes<T>;
  int64_t share = fitting_sources();
  int64_t shares = ceil_div(conv.sources(), share);
  int64_t panel_size = share * conv.taps() * width;
  int64_t bands =
      ceil_div(layout.panels, std::max<int64_t>(kSumBytes / 2 / sizeof(T) / panel_size, 1));
  int64_t count = layout.units * bands * shares;
  int64_t slabs = ceil_div(kSumTasks, count);
  Patches patches{conv, voxel_pitch(), width, sizeof(T), ceil_div(slabs, conv.target.batch)};

  // Even shares, in whole vectors where one fits.
  int64_t fitting_sources() const {
    int64_t most = std::max<int64_t>(kSumBytes / sizeof(T) / (conv.taps() * width), 1);
    if (conv.taps() == 1 && conv.target.voxels() > kFewVoxels)
      most = std::min(most, kOneTapSources);
    if (conv.sources() <= 3 * most / 2) return conv.sources();
    const int64_t unit = most >= kLanes<T> ? kLanes<T> : 1;
    return round_up(ceil_div(conv.sources(), ceil_div(conv.sources(), most / unit * unit)), unit);
  }

  // A product steps from voxel to voxel, and at a round pitch would use few of the cache's sets.
  int64_t voxel_pitch() const {
    constexpr int64_t kLine = 64 / sizeof(T);
    const int64_t elements = share * layout.step_width;
    return elements % (8 * kLine) == 0 ? elements + kLine : elements;
  }
};

template <class T>
class Worker {
 public:
  explicit Worker(const Blocks<T>& blocks)
      : blocks_(blocks),
        patch_(blocks.patches.patch_elements()),
        box_(blocks.patches.box_voxels() * blocks.width),
        sums_(ceil_div(blocks.layout.panels, blocks.bands) * blocks.panel_size),
        sum_rows_(multiples(blocks.share * blocks.conv.taps(), blocks.width)) {}

  std::span<T> sum(int64_t block, cpu::Range boxes) {
    const auto& layout = blocks_.layout;
    const Patches& patches = blocks_.patches;
    const auto [unit, panels, sources] = locate(block);
    const Offsets taps = patches.tap_offsets(sources.size(), layout.step_width);
    const int64_t width = blocks_.width, panel_size = taps.size() * width;
    const auto target = [&, unit = unit](int64_t item, int64_t panel) {
      return layout.panel_of(blocks_.conv.target, unit, panel).items(item, 1);
    };
    for (int64_t index = boxes.begin; index < boxes.end; ++index) {
      const int64_t item = index / patches.box_count(), next = index + 1;
      const int64_t next_item = next / patches.box_count();
      const Box box = patches.box(index % patches.box_count());
      const Box next_box = patches.box(next % patches.box_count());
      layout.read_patch(patches, item, box, unit, sources, patch_.data());
      const Offsets& voxels = rows_.of(patches, box, {}).front().in_patch;
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const int64_t columns = layout.columns(panel).size();
        read_box<T>(target(item, panel), box, {box_.data(), width, dense_pitch(box.size, width)});
        lookahead_.restart(1.0 * taps.size() * voxels.size() * columns);
        if (panel + 1 < panels.end) {
          lookahead_.add(target(item, panel + 1), box);
        } else if (next < boxes.end) {
          patches.foresee(layout.sources_of(next_item, unit, sources), next_box, lookahead_);
          lookahead_.add(target(next_item, panels.begin), next_box);
        }
        const Product<T> product{.lanes = layout.lanes,
                                 .row_count = std::ssize(taps),
                                 .columns = columns,
                                 .depth = std::ssize(voxels),
                                 .a = patch_.data(),
                                 .rows = taps.data(),
                                 .steps = voxels.data(),
                                 .b = box_.data(),
                                 .b_step = width,
                                 .c = &sums_[(panel - panels.begin) * panel_size],
                                 .c_rows = sum_rows_.data(),
                                 .accumulate = index > boxes.begin,
                                 .lookahead = &lookahead_};
        if (const int64_t window = window_of(blocks_.conv, layout.lanes)) {
          slide_voxels(product, box.size[2], window, kDepthwiseRun);
        } else {
          multiply(product, layout.lanes == Lanes::kGroups ? kDepthwiseRun : 0);
        }
      }
    }
    return {sums_.data(), static_cast<size_t>(panels.size() * panel_size)};
  }

  void finish(int64_t block) const {
    const auto [unit, panels, sources] = locate(block);
    const int64_t width = blocks_.width, panel_size = sources.size() * blocks_.conv.taps() * width;
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const Volume weights =
          blocks_.layout.weights(unit, panel).items(sources.begin, sources.size());
      write_box<T>(weights, {{}, weights.size},
                   {&sums_[(panel - panels.begin) * panel_size], width,
                    dense_pitch(weights.size, sources.size() * width), width});
    }
  }

 private:
  struct Place {
    int64_t unit;
    cpu::Range panels, sources;
  };

  Place locate(int64_t block) const {
    const int64_t first = block % blocks_.shares * blocks_.share, band = block / blocks_.shares;
    return {band / blocks_.bands,
            cpu::split(blocks_.layout.panels, blocks_.bands, band % blocks_.bands),
            {first, std::min(first + blocks_.share, blocks_.conv.sources())}};
  }

  const Blocks<T>& blocks_;
  cpu::Buffer<T> patch_, box_, sums_;
  Offsets sum_rows_;
  Patches::Rows rows_;
  Lookahead lookahead_;
};

// For a plain convolution, and kTargets or kGroups.
template <class T>
void run(const Conv3d& conv, Lanes lanes, int64_t threads) {
  const Blocks<T> blocks{conv, {conv, lanes}};
  ordered_sum<T>(blocks.count, conv.target.batch * blocks.patches.box_count(), blocks.slabs,
                 threads, [&] { return Worker<T>(blocks); });
}

}  // namespace torchops::TORCHOPS_TARGET::direct_weight
