// Which source voxels the taps of a kernel read.
//
// Along an axis, target coordinate q * period + phase reads source coordinate q * step + shift
// through each tap of that phase. A plain convolution has one phase. A transposed one has `stride`
// of them and every tap belongs to just one, so no inserted zero is ever multiplied.
#pragma once

#include "cpu/threads.h"
#include "ops/conv3d/conv3d.h"
#include "ops/conv3d/cpu/product.h"
#include "volume/cpu/stage.h"

namespace torchops::TORCHOPS_TARGET {

struct AxisTaps {
  struct Tap {
    int64_t phase, index, shift;
  };

  int64_t period, step;
  std::vector<Tap> taps;  // by phase, then index
  int64_t lowest, reach;  // of the shifts

  AxisTaps(const Conv3d& conv, int axis)
      : period(conv.transposed ? conv.stride[axis] : 1),
        step(conv.transposed ? 1 : conv.stride[axis]),
        taps(conv.weight.size[axis]) {
    for (int64_t t = 0; t < conv.weight.size[axis]; ++t) {
      const int64_t offset = t * conv.dilation[axis] - conv.padding[axis];
      const int64_t phase = (offset % period + period) % period;
      taps[t] = {phase, t, conv.transposed ? (phase - offset) / period : offset};
    }
    lowest = std::min(taps.front().shift, taps.back().shift);
    reach = std::max(taps.front().shift, taps.back().shift) - lowest;
    if (period > 1) std::ranges::stable_sort(taps, {}, &Tap::phase);
  }

  cpu::Range taps_of(int64_t phase) const {
    return {std::ranges::lower_bound(taps, phase, {}, &Tap::phase) - taps.begin(),
            std::ranges::upper_bound(taps, phase, {}, &Tap::phase) - taps.begin()};
  }
};

// The taps that share a phase along all three axes.
struct Phase {
  Box taps;       // of the kernel
  int64_t first;  // taps in the phases before it

  int64_t count() const { return volume_of(taps.size); }
};

// The taps of all three axes. An Axis is an AxisTaps that knows how its source is staged.
template <class Axis>
struct Kernel : std::array<Axis, 3> {
  using Ranges = std::array<cpu::Range, 3>;

  explicit Kernel(const Conv3d& conv)
      : std::array<Axis, 3>{Axis(conv, 0), Axis(conv, 1), Axis(conv, 2)} {}

  Phase phase(const Triple& phases) const {
    return phase_of(
        {axis(0).taps_of(phases[0]), axis(1).taps_of(phases[1]), axis(2).taps_of(phases[2])});
  }

  // Those that have taps, in order.
  std::vector<Phase> phases() const {
    std::vector<Phase> found;
    for_each_phase([&](const Ranges& taps) { found.push_back(phase_of(taps)); });
    return found;
  }

  // Of each tap in the order of the phases, and within it of `count` elements `step` apart. Along
  // an axis, a tap is at place(axis, its position among that axis's taps).
  template <class Place>
  Offsets offsets(int64_t count, int64_t step, Place place) const {
    Offsets found(axis(0).taps.size() * axis(1).taps.size() * axis(2).taps.size() * count);
    int64_t* next = found.data();
    for_each_phase([&](const Ranges& taps) {
      for_each_index({taps[0].size(), taps[1].size(), taps[2].size()}, [&](const Triple& t) {
        int64_t offset = 0;
        for (int a = 0; a < 3; ++a) offset += place(a, taps[a].begin + t[a]);
        for (int64_t i = 0; i < count; ++i) *next++ = offset + i * step;
      });
    });
    return found;
  }

 private:
  const AxisTaps& axis(int a) const { return (*this)[a]; }

  Phase phase_of(const Ranges& taps) const {
    Phase phase{};
    int64_t thickness = 1;
    for (int a = 0; a < 3; ++a) {
      const auto& all = axis(a).taps;
      const auto [begin, end] = taps[a];
      phase.taps.size[a] = end - begin;
      if (end - begin > 0) phase.taps.first[a] = all[begin].index;
      if (end - begin > 1) phase.taps.step[a] = all[begin + 1].index - all[begin].index;
      phase.first = phase.first * std::ssize(all) + thickness * begin;
      thickness *= end - begin;
    }
    return phase;
  }

  template <class Visit>
  void for_each_phase(Visit visit) const {
    const auto along = [&](const AxisTaps& a, auto body) {
      for (cpu::Range taps{0, 0}; taps.end < std::ssize(a.taps); body(taps)) {
        taps = a.taps_of(a.taps[taps.end].phase);
      }
    };
    along(axis(0), [&](cpu::Range d) {
      along(axis(1),
            [&](cpu::Range h) { along(axis(2), [&](cpu::Range w) { visit({d, h, w}); }); });
    });
  }
};

}  // namespace torchops::TORCHOPS_TARGET
