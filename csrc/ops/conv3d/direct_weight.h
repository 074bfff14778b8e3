// weights (taps x channels) = sum over boxes of unfolded patch^T (taps x voxels) box (voxels x
// channels).
#pragma once

#include <span>

#include "ops/conv3d/channel_layout.h"
#include "ops/conv3d/tasks.h"
#include "ops/conv3d/window.h"

namespace torchops::TORCHOPS_TARGET::direct_weight {

inline constexpr int64_t kSumBytes = 256 << 10;
inline constexpr int64_t kDepthwiseRun = 128;

// A block of the gradient is one panel by a share of the source channels.
template <class T>
struct Blocks {
  const Conv3d& conv;
  ChannelLayout<T> layout;
  int64_t width = layout.most_columns * kLanes<T>;
  int64_t share = fitting_sources();
  int64_t shares = ceil_div(conv.sources(), share);
  int64_t count = layout.units * layout.panels * shares;
  int64_t slabs = ceil_div(kSumTasks, count);
  Patches patches{conv, share * layout.step_width, width, sizeof(T),
                  ceil_div(slabs, conv.target.batch)};
  int64_t size = share * conv.taps() * width;

  // Even shares, in whole vectors where one fits.
  int64_t fitting_sources() const {
    const int64_t most = std::max<int64_t>(kSumBytes / sizeof(T) / (conv.taps() * width), 1);
    if (conv.sources() <= 3 * most / 2) return conv.sources();
    const int64_t unit = most >= kLanes<T> ? kLanes<T> : 1;
    return round_up(ceil_div(conv.sources(), ceil_div(conv.sources(), most / unit * unit)), unit);
  }
};

template <class T>
class Worker {
 public:
  explicit Worker(const Blocks<T>& blocks)
      : blocks_(blocks),
        patch_(blocks.patches.patch_elements()),
        box_(blocks.patches.box_voxels() * blocks.width),
        sums_(blocks.size),
        sum_rows_(multiples(blocks.share * blocks.conv.taps(), blocks.width)) {}

  std::span<T> sum(int64_t block, cpu::Range boxes) {
    const auto& layout = blocks_.layout;
    const Patches& patches = blocks_.patches;
    const auto [unit, panel, sources] = locate(block);
    const Offsets taps = patches.tap_offsets(sources.size(), layout.step_width);
    const int64_t width = blocks_.width, columns = layout.columns(panel).size();
    const Volume target = layout.panel_of(blocks_.conv.target, unit, panel);
    for (int64_t index = boxes.begin; index < boxes.end; ++index) {
      const int64_t item = index / patches.box_count();
      const Box box = patches.box(index % patches.box_count());
      layout.read_patch(patches, item, box, unit, sources, patch_.data());
      read_box<T>(target.items(item, 1), box, {box_.data(), width, dense_pitch(box.size, width)});
      const Offsets& voxels = rows_.of(patches, box, {}, 1).front().in_patch;
      lookahead_.restart(1.0 * taps.size() * voxels.size() * columns);
      if (const int64_t next = index + 1; next < boxes.end) {
        const Box next_box = patches.box(next % patches.box_count());
        const int64_t next_item = next / patches.box_count();
        patches.foresee(layout.sources_of(next_item, unit, sources), next_box, lookahead_);
        lookahead_.add(target.items(next_item, 1), next_box);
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
                               .c = sums_.data(),
                               .c_rows = sum_rows_.data(),
                               .accumulate = index > boxes.begin,
                               .lookahead = &lookahead_};
      if (const int64_t window = window_of(blocks_.conv, layout.lanes)) {
        slide_voxels(product, box.size[2], window, kDepthwiseRun);
      } else {
        multiply(product, layout.lanes == Lanes::kGroups ? kDepthwiseRun : 0);
      }
    }
    return {sums_.data(), taps.size() * width};
  }

  void finish(int64_t block) const {
    const auto [unit, panel, sources] = locate(block);
    const Volume weights = blocks_.layout.weights(unit, panel).items(sources.begin, sources.size());
    const int64_t width = blocks_.width;
    write_box<T>(weights, {{}, weights.size},
                 {sums_.data(), width, dense_pitch(weights.size, sources.size() * width), width});
  }

 private:
  struct Place {
    int64_t unit, panel;
    cpu::Range sources;
  };

  Place locate(int64_t block) const {
    const int64_t first = block % blocks_.shares * blocks_.share, panel = block / blocks_.shares;
    return {panel / blocks_.layout.panels,
            panel % blocks_.layout.panels,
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
