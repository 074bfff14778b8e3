// target (voxels x channels) = unfolded patch (voxels x taps) weights (taps x channels).
#pragma once

#include "ops/conv3d/cpu/direct/channel_layout.h"
#include "ops/conv3d/cpu/direct/window.h"
#include "ops/conv3d/cpu/live_taps.h"
#include "ops/conv3d/cpu/tasks.h"
#include "volume/cpu/through_seam.h"

namespace torchops::TORCHOPS_TARGET::direct_target {

// Depthwise runs are short, because each tap reads a vector of the patch for every voxel.
inline constexpr int64_t kDepthwiseRun = 64;

template <class T>
class Direct {
 public:
  Direct(const Conv3d& conv, Lanes lanes, int skipping_axes, int64_t threads)
      : conv_(conv),
        skipping_axes_(skipping_axes),
        layout_{conv, lanes},
        tap_steps_(layout_.steps(conv.sources())),
        patches_(
            conv, tap_steps_ * layout_.step_width, widest(), sizeof(T),
            threads == 1 ? 1 : ceil_div(kTasksPerThread * threads, conv.target.batch * panels())),
        steps_(patches_.tap_offsets(tap_steps_, layout_.step_width)),
        panel_size_((std::ssize(steps_) + 1) * layout_.most_columns * kLanes<T>),
        packed_(panels() * panel_size_) {}

  int64_t panels() const { return layout_.units * layout_.panels; }
  int64_t tasks() const { return conv_.target.batch * patches_.box_count() * panels(); }

  // A packed panel is a row of biases, then the weights in the order of the steps.
  void pack(int64_t index) const {
    const int64_t unit = index / layout_.panels, panel = index % layout_.panels;
    const int64_t columns = layout_.columns(panel).size();
    if (conv_.bias.data) {
      read_box<T>(layout_.panel_of(conv_.bias, unit, panel), {{}, {1, 1, 1}},
                  {bias(index), columns * kLanes<T>, {}});
    }
    const bool by_source = layout_.lanes == Lanes::kSources;
    const Volume all = layout_.weights(unit, panel);
    const int64_t step = b_step(columns), tap = tap_steps_ * step;
    for (const Phase& phase : patches_.phases()) {
      read_box<T>(by_source ? all.swapped() : all, phase.taps,
                  {weights(index) + phase.first * tap, by_source ? tap : step,
                   dense_pitch(phase.taps.size, tap), by_source ? b_column() : step});
    }
  }

  class Worker {
   public:
    explicit Worker(const Direct& direct)
        : d_(direct),
          patch_(direct.patches_.patch_elements()),
          result_(direct.patches_.box_voxels() * direct.widest()) {}

    void run(int64_t index) {
      const ChannelLayout<T>& layout = d_.layout_;
      const cpu::Range sources{0, d_.conv_.sources()};
      const Task task = d_.task(index);
      const Volume source = layout.sources_of(task.item, task.unit, sources);
      const T* const unstaged_source = d_.patch_is_box() ? in_place<T>(source, task.box) : nullptr;
      if (!unstaged_source &&
          std::exchange(staged_, index / layout.panels) != index / layout.panels) {
        layout.read_patch(d_.patches_, task.item, task.box, task.unit, sources, patch_.data());
      }
      const int64_t columns = layout.columns(task.panel).size(), width = d_.widest();
      const Volume target =
          layout.panel_of(d_.conv_.target, task.unit, task.panel).items(task.item, 1);
      // Only whole panels, so that every task of a call sees the same pitch.
      const bool whole = layout.lanes == Lanes::kTargets && d_.conv_.targets() % kLanes<T> == 0;
      T* const unstaged_target = whole ? in_place<T>(target, task.box) : nullptr;
      const Triple pitch = unstaged_target ? target.strides : dense_pitch(task.box.size, width);
      const auto& phases = rows_.of(d_.patches_, task.box, pitch);

      Lookahead* const lookahead = d_.tasks() > layout.panels ? &lookahead_ : nullptr;
      if (lookahead) {
        lookahead->restart(1.0 * phases[0].in_box.size() * d_.steps_.size() * columns);
        if (unstaged_target || !is_streamed<T>(target)) lookahead->add(target, task.box);
        if (const Seam* seam = target.fused.seam; seam && seam->residual)
          lookahead->add(same_part(*seam->residual, target), task.box);
        if (task.panel + 1 == layout.panels && index + 1 < d_.tasks()) {
          const Task next = d_.task(index + 1);
          d_.patches_.foresee(layout.sources_of(next.item, next.unit, sources), next.box,
                              *lookahead);
        }
      }

      const int64_t packed = index % d_.panels();
      for (const auto& [phase, in_patch, in_box] : phases) {
        const int64_t first = phase.first * d_.tap_steps_;
        const Offsets& rows = unstaged_source
                                  ? source_rows_.of(d_.patches_, task.box, source.strides)[0].in_box
                                  : in_patch;
        const Product<T> product{.lanes = layout.lanes,
                                 .row_count = std::ssize(in_patch),
                                 .columns = columns,
                                 .depth = phase.count() * d_.tap_steps_,
                                 .a = unstaged_source ? unstaged_source : patch_.data(),
                                 .rows = rows.data(),
                                 .steps = d_.steps_.data() + first,
                                 .b = d_.weights(packed) + first * d_.b_step(columns),
                                 .b_step = d_.b_step(columns),
                                 .b_column = d_.b_column(),
                                 .c = unstaged_target ? unstaged_target : result_.data(),
                                 .c_rows = in_box.data(),
                                 .bias = d_.conv_.bias.data ? d_.bias(packed) : nullptr,
                                 .lookahead = lookahead};
        if (d_.skipping_axes_) {
          multiply_live(product, task.box);
        } else if (const int64_t window = window_of(d_.conv_, layout.lanes)) {
          slide_taps(product, task.box.size[2], window, d_.run_length(phase));
        } else {
          multiply(product, d_.run_length(phase));
        }
      }
      if (!unstaged_target) write_box<T>(target, task.box, {result_.data(), width, pitch});
    }

   private:
    // Each tap along the first axes is a product of its own, over the rows where it meets a voxel.
    void multiply_live(const Product<T>& whole, const Box& box) {
      const Conv3d& conv = d_.conv_;
      const int axes = d_.skipping_axes_;
      const Triple tap_pitch = dense_pitch(conv.weight.size, d_.tap_steps_);
      Product<T> part = whole;
      part.depth = 0;
      multiply(part);
      part.depth = tap_pitch[axes - 1];
      part.accumulate = true;
      Triple taps{1, 1, 1};
      std::copy_n(conv.weight.size.begin(), axes, taps.begin());
      for_each_index(taps, [&](const Triple& tap) {
        Box live{{}, box.size};
        for (int axis = 0; axis < axes; ++axis) {
          const auto [begin, end] = live_outputs(conv, axis, tap[axis]);
          live.first[axis] = std::max<int64_t>(begin - box.first[axis], 0);
          live.size[axis] = std::min(end - box.first[axis], box.size[axis]) - live.first[axis];
          if (live.size[axis] <= 0) return;
        }
        part.row_count = volume_of(live.size);
        part.rows = rows_in(live, box, whole.rows, live_in_patch_);
        part.c_rows = rows_in(live, box, whole.c_rows, live_in_box_);
        part.steps = whole.steps + dot(tap, tap_pitch);
        part.b = whole.b + dot(tap, tap_pitch) * whole.b_step;
        multiply(part);
      });
    }

    // Those of a box's rows that lie in a part of it.
    static const int64_t* rows_in(const Box& part, const Box& box, const int64_t* rows,
                                  Offsets& room) {
      const Triple pitch = dense_pitch(box.size, 1);
      rows += dot(part.first, pitch);
      if (part.size[1] * part.size[2] == pitch[0]) return rows;
      room.resize(volume_of(box.size));
      int64_t* next = room.data();
      for_each_index(part.size, [&](const Triple& i) { *next++ = rows[dot(i, pitch)]; });
      return room.data();
    }

    const Direct& d_;
    cpu::Buffer<T> patch_, result_;
    Patches::Rows rows_, source_rows_;
    Offsets live_in_patch_, live_in_box_;
    Lookahead lookahead_;
    int64_t staged_ = -1;
  };

 private:
  struct Task {
    int64_t item;
    Box box;
    int64_t unit, panel;
  };

  // Tasks that follow each other share a patch, or else at least its pages.
  Task task(int64_t index) const {
    const int64_t place = index / panels();
    return {place / patches_.box_count(), patches_.box(place % patches_.box_count()),
            index % panels() / layout_.panels, index % layout_.panels};
  }

  // A pointwise layer reads just the voxels that it writes.
  bool patch_is_box() const {
    return layout_.lanes == Lanes::kTargets && conv_.taps() == 1 && conv_.unit_stride() &&
           conv_.padding == Triple{} && conv_.source.size == conv_.target.size;
  }

  int64_t widest() const { return layout_.most_columns * layout_.column_width; }
  T* bias(int64_t index) const { return &packed_[index * panel_size_]; }
  T* weights(int64_t index) const { return bias(index) + layout_.most_columns * kLanes<T>; }

  // Columns lie side by side, but for kSources one after the other.
  int64_t b_step(int64_t columns) const {
    return (layout_.lanes == Lanes::kSources ? 1 : columns) * kLanes<T>;
  }
  int64_t b_column() const { return std::ssize(steps_) * kLanes<T>; }

  // For depthwise, whole planes of the kernel where they fit.
  int64_t run_length(const Phase& phase) const {
    if (layout_.lanes != Lanes::kGroups) return run_for(layout_.most_columns);
    const int64_t plane = phase.taps.size[1] * phase.taps.size[2] * tap_steps_;
    return 0 < plane && plane < kDepthwiseRun ? kDepthwiseRun / plane * plane : kDepthwiseRun;
  }

  const Conv3d& conv_;
  int skipping_axes_;
  ChannelLayout<T> layout_;
  int64_t tap_steps_;
  Patches patches_;
  Offsets steps_;
  int64_t panel_size_;
  cpu::Buffer<T> packed_;
};

// With targets in the lanes, a plain convolution can skip the padding along its first axes.
template <class T>
void run(const Conv3d& conv, Lanes lanes, int64_t threads, int skipping_axes = 0) {
  const Direct<T> direct(conv, lanes, skipping_axes,
                         conv.gathers_moments() ? Moments::kNominalThreads : threads);
  cpu::parallel_tasks(direct.panels(), threads, [&](int64_t panel) { direct.pack(panel); });
  share_tasks(direct.tasks(), threads, [&] { return typename Direct<T>::Worker(direct); });
}

}  // namespace torchops::TORCHOPS_TARGET::direct_target
