#include "ops/conv3d/cpu/direct/patch.h"

#include <algorithm>

namespace torchops::TORCHOPS_TARGET {
namespace {

// A box with fewer rows than this spends its time on the weights, so it is let out of the cache,
// as far as the second limit.
constexpr int64_t kFewestRows = 128;
constexpr double kMostBytes = 16 << 20;

// first + i . pitch for every index i below `counts`.
void append_lattice(Offsets& offsets, int64_t first, const Triple counts, const Triple pitch) {
  offsets.resize(offsets.size() + volume_of(counts));
  int64_t* next = offsets.data() + offsets.size() - volume_of(counts);
  for_each_index(counts, [&](const Triple& i) { *next++ = first + dot(i, pitch); });
}

}  // namespace

void Patches::Axis::fit(int64_t box, int64_t size) {
  quotients = ceil_div(box, period) + (box < size && box % period != 0);
  const int64_t one_run = (quotients - 1) * step + reach + 1, runs = std::ssize(taps) * quotients;
  run_per_tap = runs < one_run;
  extent = std::min(runs, one_run);
}

Patches::Patches(const Conv3d& conv, int64_t source_width, int64_t target_width,
                 int64_t element_bytes, int64_t wanted)
    : axes_(conv), size_(conv.target.size), box_(size_) {
  while (true) {
    double patch_bytes = source_width * element_bytes;
    double box_bytes = target_width * element_bytes + 2 * sizeof(int64_t);  // with a row's offsets
    int64_t rows = 1;
    for (int axis = 0; axis < 3; ++axis) {
      axes_[axis].fit(box_[axis], size_[axis]);
      counts_[axis] = ceil_div(size_[axis], box_[axis]);
      patch_bytes *= axes_[axis].extent;
      box_bytes *= box_[axis];
      rows *=
          ceil_div(box_[axis], std::min<int64_t>(axes_[axis].period, std::ssize(axes_[axis].taps)));
    }
    const double bytes = patch_bytes + box_bytes;
    const bool too_large = bytes > (rows > kFewestRows ? kCacheBytes : kMostBytes);
    const bool too_few = box_count() < wanted && rows > 2 * kFewestRows;
    if (box_voxels() == 1 || !(too_large || too_few)) break;

    // Cut where the box is longest for what a cut costs.
    std::array<double, 3> slack;
    for (int axis = 0; axis < 3; ++axis) {
      const Axis& a = axes_[axis];
      const double halo = a.run_per_tap ? 0 : static_cast<double>(a.reach) * a.period / a.step;
      slack[axis] = (box_[axis] - 1) / (halo * patch_bytes / bytes + kCutCost[axis]);
      if (box_[axis] <= a.period) slack[axis] *= 1e-6;
    }
    const auto axis = std::ranges::max_element(slack) - slack.begin();
    box_[axis] = shorten(box_[axis], size_[axis], axes_[axis].period);
  }
  pitch_ = dense_pitch({axes_[0].extent, axes_[1].extent, axes_[2].extent}, source_width);
}

// Calls visit(part, offset) with each box of the source in the patch, and its place there.
template <class Visit>
void Patches::for_each_run(const Box& box, Visit visit) const {
  Triple runs;
  for (int axis = 0; axis < 3; ++axis) {
    runs[axis] = axes_[axis].run_per_tap ? std::ssize(axes_[axis].taps) : 1;
  }
  for_each_index(runs, [&](const Triple& run) {
    Box part;
    int64_t offset = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const Axis& a = axes_[axis];
      const int64_t first = box.first[axis] / a.period;
      const int64_t last = (box.first[axis] + box.size[axis] - 1) / a.period;
      if (a.run_per_tap) {
        part.first[axis] = first * a.step + a.taps[run[axis]].shift;
        part.size[axis] = last - first + 1;
        part.step[axis] = a.step;
        offset += a.place(run[axis]) * pitch_[axis];
      } else {
        part.first[axis] = first * a.step + a.lowest;
        part.size[axis] = (last - first) * a.step + a.reach + 1;
      }
    }
    visit(part, offset);
  });
}

void Patches::foresee(const Volume& source, const Box& box, Lookahead& lookahead) const {
  for_each_run(box, [&](const Box& part, int64_t) { lookahead.add(source, part); });
}

template <class T>
void Patches::read(const Volume& source, const Box& box, T* patch, int64_t width) const {
  for_each_run(box, [&](const Box& part, int64_t offset) {
    read_box<T>(source, part, {patch + offset, width, pitch_});
  });
}

template void Patches::read(const Volume&, const Box&, float*, int64_t) const;
template void Patches::read(const Volume&, const Box&, double*, int64_t) const;

Offsets Patches::tap_offsets(int64_t count, int64_t step) const {
  return axes_.offsets(
      count, step, [&](int axis, int64_t tap) { return axes_[axis].place(tap) * pitch_[axis]; });
}

const std::vector<PhaseRows>& Patches::Rows::of(const Patches& patches, const Box& box,
                                                const Triple& pitch) {
  Triple starts, periods;
  for (int axis = 0; axis < 3; ++axis) {
    starts[axis] = box.first[axis] % patches.axes_[axis].period;
    periods[axis] = std::min(patches.axes_[axis].period, box.size[axis]);
  }
  const std::array shape{starts, box.size};
  if (std::exchange(shape_, shape) == shape) return rows_;

  rows_.clear();
  for_each_index(periods, [&](const Triple& voxel) {
    Triple phases, counts, patch_steps, box_steps;
    int64_t in_patch = 0, in_box = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const Axis& a = patches.axes_[axis];
      const int64_t coordinate = starts[axis] + voxel[axis];
      phases[axis] = coordinate % a.period;
      counts[axis] = ceil_div(box.size[axis] - voxel[axis], a.period);
      patch_steps[axis] = (a.run_per_tap ? 1 : a.step) * patches.pitch_[axis];
      box_steps[axis] = a.period * pitch[axis];
      in_patch += coordinate / a.period * patch_steps[axis];
      in_box += voxel[axis] * pitch[axis];
    }
    const Phase phase = patches.axes_.phase(phases);
    if (rows_.empty() || phase.count() > 0 || rows_.back().phase.count() > 0) {
      rows_.push_back({phase, {}, {}});
    }
    append_lattice(rows_.back().in_patch, in_patch, counts, patch_steps);
    append_lattice(rows_.back().in_box, in_box, counts, box_steps);
  });
  return rows_;
}

}  // namespace torchops::TORCHOPS_TARGET
