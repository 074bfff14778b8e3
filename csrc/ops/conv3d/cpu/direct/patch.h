// The direct algorithm cuts the target into boxes. A patch is the staged part of the source that
// one box reads, laid out so that voxel v meets tap t at offset(v) + offset(t).
#pragma once

#include "ops/conv3d/cpu/direct/taps.h"

namespace torchops::TORCHOPS_TARGET {

// A box and its patch stay in the second cache if together they are this large at most.
inline constexpr double kCacheBytes = 400 << 10;
// What a cut across each axis costs beyond its halo, in voxels: it shortens the runs of memory.
inline constexpr double kCutCost[] = {0.1, 0.25, 16};

// The next shorter length that cuts `size` evenly, in whole periods while it has several.
inline int64_t shorten(int64_t length, int64_t size, int64_t period = 1) {
  const int64_t unit = length > period ? period : 1;
  const int64_t units = ceil_div(size, unit), now = ceil_div(length, unit);
  return unit * ceil_div(units, ceil_div(units, now - ceil_div(now, 8)));
}

// The voxels of a box that share a phase, or that have no taps at all.
struct PhaseRows {
  Phase phase;
  Offsets in_patch, in_box;
};

class Patches {
 public:
  // A staged voxel has `source_width` elements in a patch and `target_width` in a box. Boxes fit
  // the second cache, and where they stay efficient there are `wanted` of them per batch item.
  Patches(const Conv3d& conv, int64_t source_width, int64_t target_width, int64_t element_bytes,
          int64_t wanted);

  int64_t box_count() const { return volume_of(counts_); }
  Box box(int64_t index) const { return box_of_grid(size_, box_, index); }
  int64_t box_voxels() const { return volume_of(box_); }
  int64_t patch_elements() const { return pitch_[0] * axes_[0].extent; }

  // Stages `width` elements of each voxel.
  template <class T>
  void read(const Volume& source, const Box& box, T* patch, int64_t width) const;

  void foresee(const Volume& source, const Box& box, Lookahead& lookahead) const;

  // Those that have taps, in order.
  std::vector<Phase> phases() const { return axes_.phases(); }

  // Of each tap in the order of the phases, and within it of `count` elements `step` apart.
  Offsets tap_offsets(int64_t count, int64_t step) const;

  // The rows of a box that is staged with `pitch`, worked out again only when the shape changes.
  class Rows {
   public:
    const std::vector<PhaseRows>& of(const Patches& patches, const Box& box, const Triple& pitch);

   private:
    std::array<Triple, 2> shape_{};
    std::vector<PhaseRows> rows_;
  };

 private:
  struct Axis : AxisTaps {
    using AxisTaps::AxisTaps;

    // A patch holds one run of the source, or if that is longer a run of `quotients` for each tap.
    int64_t quotients = 0, extent = 0;
    bool run_per_tap = false;

    void fit(int64_t box, int64_t size);
    int64_t place(int64_t tap) const {
      return run_per_tap ? tap * quotients : taps[tap].shift - lowest;
    }
  };

  template <class Visit>
  void for_each_run(const Box& box, Visit visit) const;

  Kernel<Axis> axes_;
  Triple size_, box_, counts_, pitch_;
};

}  // namespace torchops::TORCHOPS_TARGET
