// For many weights on few voxels, where packing the weights would cost more than using them. They
// are read once, where they lie, and it is the source that is copied:
//   target (channels x voxels) = weights (channels x steps) unfolded source (steps x voxels).
// The steps take a vector of source channels at a time through all taps, which reads whole cache
// lines of the weights in either memory format.
#pragma once

#include "cpu/shuffle.h"
#include "cpu/uneven_tasks.h"
#include "ops/conv3d/costs.h"
#include "ops/conv3d/cpu/direct/patch.h"
#include "ops/conv3d/cpu/tasks.h"
#include "ops/conv3d/cpu/unfolded/limits.h"

namespace torchops::TORCHOPS_TARGET::unfolded_target {

inline constexpr int64_t kShareTargets = 72, kFewestShareTargets = 12;
inline constexpr int64_t kBandSteps = 512;  // whose weights are fetched while the last are in use

// The columns of one phase: its voxels in every batch item.
template <class T>
struct Columns {
  Offsets taps;                 // in a patch
  Offsets in_patch, in_target;  // of each column
  Offsets steps;                // in the weights
  int64_t vectors, panels;
  cpu::Buffer<T> unfolded;  // panel after panel, each (steps x columns)

  cpu::Range panel(int64_t index) const { return cpu::split(vectors, panels, index); }
  T* at(cpu::Range panel, int64_t step) const {
    return &unfolded[(panel.begin * std::ssize(steps) + step * panel.size()) * kLanes<T>];
  }
};

template <class T>
class Unfolded {
 public:
  explicit Unfolded(const Conv3d& conv) : conv_(conv), patches_(conv, kLanes<T>, 0, sizeof(T), 1) {
    const Offsets taps = patches_.tap_offsets(1, 0);
    Patches::Rows rows;
    for (const PhaseRows& own : rows.of(patches_, whole(), dense_pitch(conv.target.size, 1))) {
      if (own.phase.count() > 0) phases_.push_back(columns_of(own, taps));
    }
  }

  // The source channels from `first` on that fill a vector.
  void unfold(int64_t first, T* patch) const {
    const int64_t channels = std::min<int64_t>(kLanes<T>, conv_.sources() - first);
    for (int64_t item = 0; item < conv_.source.batch; ++item) {
      patches_.read(conv_.source.items(item, 1).channel_range(first, channels), whole(),
                    patch + item * patches_.patch_elements(), kLanes<T>);
    }
    for (const Columns<T>& phase : phases_) {
      const int64_t taps = std::ssize(phase.taps), last = std::ssize(phase.in_patch) - 1;
      for (int64_t index = 0; index < phase.panels; ++index) {
        const cpu::Range panel = phase.panel(index);
        for_each_index({1, taps, panel.size()}, [&](const Triple& i) {
          Vec<T> square[kLanes<T>];
#pragma GCC unroll 16
          for (int v = 0; v < kLanes<T>; ++v) {
            const int64_t column = std::min((panel.begin + i[2]) * kLanes<T> + v, last);
            square[v] = load(patch + phase.in_patch[column] + phase.taps[i[1]]);
          }
          transpose(square);
          T* const row = phase.at(panel, first * taps + i[1] * channels) + i[2] * kLanes<T>;
#pragma GCC unroll 16
          for (int c = 0; c < kLanes<T>; ++c) {
            if (c < channels) store(row + c * panel.size() * kLanes<T>, square[c]);
          }
        });
      }
    }
  }
  int64_t patch_elements() const { return conv_.source.batch * patches_.patch_elements(); }

  void compute(cpu::Range targets) const {
    const Volume weights = conv_.weight.channel_range(targets.begin, targets.size());
    const Offsets rows = multiples(targets.size(), weights.channel_stride);
    int64_t width = 0;
    for (const Columns<T>& phase : phases_) width += phase.vectors * kLanes<T>;
    const Offsets sum_rows = multiples(targets.size(), width);
    std::vector<T> sums(targets.size() * width);

    Lookahead lookahead;
    const int64_t sources = conv_.sources(),
                  band = round_up(ceil_div(kBandSteps, 2 * conv_.taps()), kLanes<T>);
    for (int64_t first = 0; first < sources; first += band) {
      const int64_t end = std::min(first + band, sources);
      lookahead.restart(1.0 * targets.size() * (end - first) * conv_.taps() *
                        (phases_.empty() ? 1 : phases_[0].vectors));
      lookahead.add(weights.items(end, std::min(band, sources - end)), {{}, weights.size});
      T* phase_sums = sums.data();
      for (const Columns<T>& phase : phases_) {
        const int64_t taps = std::ssize(phase.taps);
        for (int64_t index = 0; index < phase.panels; ++index) {
          const cpu::Range panel = phase.panel(index);
          multiply<T>({.row_count = targets.size(),
                       .columns = panel.size(),
                       .depth = (end - first) * taps,
                       .a = static_cast<const T*>(weights.data) + weights.offset,
                       .rows = rows.data(),
                       .steps = &phase.steps[first * taps],
                       .b = phase.at(panel, first * taps),
                       .b_step = panel.size() * kLanes<T>,
                       .c = phase_sums + panel.begin * kLanes<T>,
                       .c_rows = sum_rows.data(),
                       .accumulate = true,
                       .lookahead = &lookahead});
        }
        phase_sums += phase.vectors * kLanes<T>;
      }
    }
    store_targets(targets, sums.data(), width);
  }

 private:
  Box whole() const { return {{}, conv_.target.size}; }

  Columns<T> columns_of(const PhaseRows& rows, const Offsets& taps) const {
    const Phase& phase = rows.phase;
    Columns<T> found;
    found.taps.assign(&taps[phase.first], &taps[phase.first] + phase.count());
    for (int64_t item = 0; item < conv_.target.batch; ++item) {
      for (size_t row = 0; row < rows.in_box.size(); ++row) {
        found.in_patch.push_back(item * patches_.patch_elements() + rows.in_patch[row]);
        found.in_target.push_back(item * volume_of(conv_.target.size) + rows.in_box[row]);
      }
    }
    const Volume& weight = conv_.weight;
    found.steps.resize(conv_.sources() * phase.count());
    int64_t* next = found.steps.data();
    for (int64_t first = 0; first < conv_.sources(); first += kLanes<T>) {
      const int64_t end = std::min(first + kLanes<T>, conv_.sources());
      for_each_index(phase.taps.size, [&](Triple t) {
        for (int a = 0; a < 3; ++a) t[a] = phase.taps.first[a] + t[a] * phase.taps.step[a];
        for (int64_t c = first; c < end; ++c)
          *next++ = c * weight.batch_stride + dot(t, weight.strides);
      });
    }
    found.vectors = ceil_div(std::ssize(found.in_patch), kLanes<T>);
    found.panels = panels_for(found.vectors);
    found.unfolded = cpu::Buffer<T>(found.steps.size() * found.vectors * kLanes<T>);
    return found;
  }

  void store_targets(cpu::Range targets, const T* sums, int64_t width) const {
    const int64_t count = targets.size(), voxels = volume_of(conv_.target.size);
    std::vector<T> bias(count);
    if (conv_.bias.data) {
      read_box<T>(conv_.bias.channel_range(targets.begin, count), {{}, {1, 1, 1}},
                  {bias.data(), count, {}});
    }
    const cpu::Buffer<T> staged(conv_.target.batch * voxels * count);
    for (int64_t v = 0; v < conv_.target.batch * voxels; ++v)
      std::ranges::copy(bias, &staged[v * count]);
    for (const Columns<T>& phase : phases_) {
      for (size_t column = 0; column < phase.in_target.size(); ++column) {
        T* const voxel = &staged[phase.in_target[column] * count];
        for (int64_t k = 0; k < count; ++k) voxel[k] += sums[k * width + column];
      }
      sums += phase.vectors * kLanes<T>;
    }
    write_box<T>(conv_.target.channel_range(targets.begin, count), whole(),
                 {staged.data(), count, dense_pitch(conv_.target.size, count), voxels * count});
  }

  const Conv3d& conv_;
  Patches patches_;
  std::vector<Columns<T>> phases_;
};

template <class T>
double cycles(const Conv3d& conv) {
  if (conv.weight.element != kElementOf<T> || !suits_unfolding<T>(conv)) return kInfinity<double>;
  double voxels = conv.target.batch;
  for (int a = 0; a < 3; ++a)
    voxels *= ceil_div(conv.target.size[a], conv.transposed ? conv.stride[a] : 1);
  const double steps = 1.0 * conv.sources() * conv.taps(), vectors = std::ceil(voxels / kLanes<T>);
  return conv3d_costs.unfolded_setup + steps * vectors * conv3d_costs.unfold_vector +
         2 * conv.target.voxels() * conv.targets() +
         steps * conv.targets() *
             std::max<double>(conv3d_costs.unfolded_fetch, unfolded_product_cycles() * vectors);
}

template <class T>
void run(const Conv3d& conv, int64_t threads) {
  const Unfolded<T> unfolded(conv);
  const int64_t vectors = ceil_div(conv.sources(), kLanes<T>), targets = conv.targets();
  cpu::parallel_for(vectors, ceil_div(vectors, threads), [&](int64_t begin, int64_t end) {
    const cpu::Buffer<T> patch(unfolded.patch_elements());
    for (int64_t i = begin; i < end; ++i) unfolded.unfold(i * kLanes<T>, patch.data());
  });
  const int64_t units = ceil_div(targets, kFewestShareTargets);
  const int64_t shares = std::min(units, round_up(ceil_div(targets, kShareTargets), threads));
  cpu::uneven_tasks(shares, threads, [&](int64_t share) {
    const auto [begin, end] = cpu::split(units, shares, share);
    unfolded.compute({begin * kFewestShareTargets, std::min(end * kFewestShareTargets, targets)});
  });
}

}  // namespace torchops::TORCHOPS_TARGET::unfolded_target
