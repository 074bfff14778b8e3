// target (voxels x channels) = unfolded patch (voxels x taps) weights (taps x channels).
#include "ops/conv3d/direct.h"

#include "cpu/memory.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

constexpr int64_t kTasksPerThread = 8;
// Depthwise runs are short, because each tap reads a vector of the patch for every voxel.
constexpr int64_t kDepthwiseRun = 64;

template <class T>
class Direct {
 public:
  Direct(const Conv3d& conv, Lanes lanes, int64_t threads)
      : conv_(conv),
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
                  {bias(index), columns * layout_.column_width, {}});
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

  // Tasks that follow each other share a patch, or else at least its cache lines.
  void run(int64_t begin, int64_t end) const {
    const cpu::Buffer<T> patch(patches_.patch_elements()), result(patches_.box_voxels() * widest());
    Patches::Rows rows;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t index = task % panels(), place = task / panels();
      const int64_t unit = index / layout_.panels, panel = index % layout_.panels;
      const int64_t item = place / patches_.box_count();
      const Box box = patches_.box(place % patches_.box_count());
      if (task == begin || panel == 0) {
        layout_.read_patch(patches_, item, box, unit, {0, conv_.sources()}, patch.data());
      }
      const int64_t columns = layout_.columns(panel).size();
      for (const auto& [phase, in_patch, in_box] : rows.of(patches_, box, widest())) {
        const int64_t first = phase.first * tap_steps_;
        multiply<T>({.lanes = layout_.lanes,
                     .row_count = std::ssize(in_patch),
                     .columns = columns,
                     .depth = volume_of(phase.taps.size) * tap_steps_,
                     .a = patch.data(),
                     .rows = in_patch.data(),
                     .steps = steps_.data() + first,
                     .b = weights(index) + first * b_step(columns),
                     .b_step = b_step(columns),
                     .b_column = b_column(),
                     .c = result.data(),
                     .c_rows = in_box.data(),
                     .bias = conv_.bias.data ? bias(index) : nullptr},
                    run_length(phase));
      }
      write_box<T>(layout_.panel_of(conv_.target, unit, panel).items(item, 1), box,
                   {result.data(), widest(), dense_pitch(box.size, widest())});
    }
  }

 private:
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
    if (layout_.lanes != Lanes::kGroups) return 0;
    const int64_t plane = phase.taps.size[1] * phase.taps.size[2] * tap_steps_;
    return 0 < plane && plane < kDepthwiseRun ? kDepthwiseRun / plane * plane : kDepthwiseRun;
  }

  const Conv3d& conv_;
  ChannelLayout<T> layout_;
  int64_t tap_steps_;
  Patches patches_;
  Offsets steps_;
  int64_t panel_size_;
  cpu::Buffer<T> packed_;
};

}  // namespace

template <class T>
void direct_target(const Conv3d& conv, Lanes lanes, int64_t threads) {
  const Direct<T> direct(conv, lanes, threads);
  cpu::parallel_tasks(direct.panels(), threads, [&](int64_t panel) { direct.pack(panel); });
  cpu::parallel_for(direct.tasks(), ceil_div(direct.tasks(), threads),
                    [&](int64_t begin, int64_t end) { direct.run(begin, end); });
}

template void direct_target<float>(const Conv3d&, Lanes, int64_t);
template void direct_target<double>(const Conv3d&, Lanes, int64_t);

}  // namespace torchops::TORCHOPS_TARGET
