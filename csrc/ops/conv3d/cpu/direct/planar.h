// The direct algorithm with neighbouring voxels in the lanes: for few channels, which would leave
// lanes empty, and for few taps on contiguous data, which would mostly be transposed.
//
// Each source channel is staged as a plane of its own, and with a stride as one for each residue of
// the coordinates. Then voxel v meets tap t at v + offset(t), and a vector may run on over the end
// of a row: those lanes are dropped.
//
// Every sum has the terms, the order and the runs that it has with targets in the lanes. So the two
// give the same bits, and the memory format may choose between them.
#pragma once

#include <cmath>

#include "cpu/stream.h"
#include "cpu/tile.h"
#include "ops/conv3d/costs.h"
#include "ops/conv3d/cpu/direct/channel_layout.h"
#include "ops/conv3d/cpu/tasks.h"

namespace torchops::TORCHOPS_TARGET::planar {

inline constexpr int kTileTargets = 6;
template <class T>
inline constexpr int64_t kTileVoxels = kMaxColumns * kLanes<T>;
// So few targets take two tiles of voxels at once, or each sum would wait for its last term.
inline constexpr int kMostPairedTargets = kMaxColumns == 2 ? 2 : 0;
// Limits that keep the weights and the smallest patch in the second cache.
inline constexpr double kMostWeightBytes = 128 << 10;
inline constexpr int64_t kLargestStride = 4;

// result(k, v) = start(k) + sum over s of weights[s * weight_step + k] patch[steps[s] + v], where
// the start is the bias or, without one, the result.
template <class T>
struct PlaneProduct {
  const T *weights, *bias;
  int64_t weight_step;
  const int64_t* steps;
  int64_t depth;
  const T* patch;
  T* result;
  int64_t result_pitch;
  bool streams, paired;
};

template <class T, int Targets, int Columns = kMaxColumns>
void multiply_tile(const PlaneProduct<T>& product, int64_t first) {
  Tile<T, Targets, Columns> tile;
  const T* weights = product.weights + first;
  for (int64_t s = 0; s < product.depth; ++s, weights += product.weight_step) {
    tile.add_outer_product(weights, 1, product.patch + product.steps[s]);
  }
  T* const result = product.result + first * product.result_pitch;
  const T* const bias = product.bias;
  const int64_t pitch = product.result_pitch;
  const bool streams = product.streams;
  tile.for_each([&](int k, int j, Vec<T>& sum) __attribute__((always_inline)) {
    T* const place = result + k * pitch + j * kLanes<T>;
    sum += bias ? broadcast(bias[first + k]) : load(place);
    streams ? stream(place, sum) : store(place, sum);
  });
}

template <class T>
void multiply_targets(const PlaneProduct<T>& product, int64_t targets) {
  static constexpr auto kByHeight = []<int... Row>(std::integer_sequence<int, Row...>) {
    return std::array{&multiply_tile<T, Row + 1>...};
  }(std::make_integer_sequence<int, kTileTargets>{});
  if constexpr (kMostPairedTargets > 0) {
    if (product.paired && targets == 1) return multiply_tile<T, 1, 2 * kMaxColumns>(product, 0);
    if (product.paired) return multiply_tile<T, 2, 2 * kMaxColumns>(product, 0);
  }
  // Evenly, since a very low tile is slow.
  const int64_t tiles = ceil_div(targets, kTileTargets);
  const int64_t lower = targets / tiles, taller = targets % tiles;
  for (int64_t tile = 0, first = 0; tile < tiles; first += lower + (tile++ < taller)) {
    kByHeight[lower - (tile >= taller)](product, first);
  }
}

// Each group's biases, then its weights as (steps x targets).
template <class T>
class Filters {
 public:
  Filters(const Conv3d& conv, const std::vector<Phase>& phases)
      : targets_(conv.targets()),
        group_size_((conv.taps() * conv.sources() + 1) * targets_),
        run_(run_for(ChannelLayout<T>{conv, Lanes::kTargets}.most_columns)),
        packed_(conv.groups * group_size_) {
    const int64_t tap = conv.sources() * targets_;
    for (int64_t group = 0; group < conv.groups; ++group) {
      T* const bias = &packed_[group * group_size_];
      // Adding -0 changes nothing, not even the sign of a zero.
      std::fill_n(bias, targets_, -T{});
      if (conv.bias.data) {
        read_box<T>(conv.bias.channel_range(group * targets_, targets_), {{}, {1, 1, 1}},
                    {bias, targets_, {}});
      }
      for (const Phase& phase : phases) {
        read_box<T>(conv.weight_of(group), phase.taps,
                    {bias + targets_ + phase.first * tap, targets_,
                     dense_pitch(phase.taps.size, tap), targets_});
      }
    }
  }

  // One tile of voxels of every target, or a pair, from a range of the steps.
  void multiply(int64_t group, cpu::Range range, const Offsets& steps, const T* patch, T* result,
                int64_t result_pitch, bool streams, bool paired = false) const {
    const T* const bias = &packed_[group * group_size_];
    for (int64_t s = range.begin; s == range.begin || s < range.end; s += run_) {
      multiply_targets<T>({.weights = bias + (s + 1) * targets_,
                           .bias = s == range.begin ? bias : nullptr,
                           .weight_step = targets_,
                           .steps = steps.data() + s,
                           .depth = std::min(run_, range.end - s),
                           .patch = patch,
                           .result = result,
                           .result_pitch = result_pitch,
                           .streams = streams && range.size() <= run_,
                           .paired = paired},
                          targets_);
    }
  }

 private:
  int64_t targets_, group_size_, run_;
  cpu::Buffer<T> packed_;
};

// Cuts the quotients q of the target's coordinates into boxes, and lays out their patches.
template <class T>
struct Planes {
  struct Axis : AxisTaps {
    using AxisTaps::AxisTaps;
    int64_t residues = std::min(step, reach + 1), halo = reach / step;
  };

  Kernel<Axis> axes;
  Triple periods, residues, size, box, pitch, residue_pitch;
  int64_t boxes, channel_pitch;  // of the patch
  Triple result_pitch;
  int64_t target_pitch;

  Planes(const Conv3d& conv, int64_t wanted, int64_t groups = 1) : axes(conv) {
    for (int a = 0; a < 3; ++a) {
      periods[a] = axes[a].period;
      residues[a] = axes[a].residues;
      box[a] = size[a] = ceil_div(conv.target.size[a], periods[a]);
    }
    while (true) {
      Triple extent;
      std::array<double, 3> slack;
      boxes = 1;
      for (int a = 0; a < 3; ++a) {
        extent[a] = box[a] + axes[a].halo;
        slack[a] = (box[a] - 1) / (axes[a].halo / 2.0 + kCutCost[a]);
        boxes *= ceil_div(size[a], box[a]);
      }
      pitch = dense_pitch(extent, 1);
      residue_pitch = dense_pitch(residues, volume_of(extent));
      channel_pitch = staggered<T>(residues[0] * residue_pitch[0]);
      result_pitch = {round_up(run_length(box), kTileVoxels<T>), pitch[1], 1};
      target_pitch = staggered<T>(box[0] * result_pitch[0]);
      const double elements =
          groups * (1.0 * conv.sources() * channel_pitch + conv.targets() * target_pitch);
      const bool too_few = boxes < wanted && volume_of(box) > 16 * kTileVoxels<T>;
      if (volume_of(box) <= kTileVoxels<T> || !(elements * sizeof(T) > kCacheBytes || too_few))
        break;
      const auto a = std::ranges::max_element(slack) - slack.begin();
      box[a] = shorten(box[a], size[a]);
    }
  }

  // From the first voxel of one depth of a box to its last.
  int64_t run_length(const Triple& of) const { return (of[1] - 1) * pitch[1] + of[2]; }

  Offsets steps(int64_t sources) const {
    return axes.offsets(sources, channel_pitch, [&](int a, int64_t tap) {
      const int64_t shift = axes[a].taps[tap].shift - axes[a].lowest;
      return shift % axes[a].step * residue_pitch[a] + shift / axes[a].step * pitch[a];
    });
  }

  // The source voxels of one residue that a box reads.
  Box source_of(const Box& quotients, const Triple& residue) const {
    Box part;
    for (int a = 0; a < 3; ++a) {
      part.first[a] = quotients.first[a] * axes[a].step + axes[a].lowest + residue[a];
      part.size[a] = quotients.size[a] + axes[a].halo;
      part.step[a] = axes[a].step;
    }
    return part;
  }

  // `source` has its channels as the batch.
  void read(const Volume& source, const Box& quotients, T* patch) const {
    for_each_index(residues, [&](const Triple& residue) {
      read_box<T>(source, source_of(quotients, residue),
                  {patch + dot(residue, residue_pitch), 1, pitch, channel_pitch});
    });
  }

  Box target_of(const Box& quotients, const Triple& phase) const {
    Box part{{}, quotients.size, periods};
    for (int a = 0; a < 3; ++a) part.first[a] = quotients.first[a] * periods[a] + phase[a];
    return part;
  }
};

// All the voxels from the first of a box to the end of its last step.
inline Box filled(Box box) {
  for (int a = 0; a < 3; ++a) box.size[a] *= std::exchange(box.step[a], 1);
  return box;
}

// The groups of a task. Where channels are last, narrow groups fill a cache line only together.
template <class T>
int64_t groups_per_task(const Conv3d& conv) {
  constexpr int64_t kLine = 64 / sizeof(T);
  if (conv.source.strides[2] == 1 && conv.target.strides[2] == 1) return 1;
  const int64_t most =
      ceil_div(kLine, std::max<int64_t>(std::min(conv.sources(), conv.targets()), 1));
  return ceil_div(conv.groups, ceil_div(conv.groups, most));
}

template <class T>
class Planar {
 public:
  Planar(const Conv3d& conv, int64_t threads)
      : conv_(conv),
        groups_(groups_per_task<T>(conv)),
        bundles_(ceil_div(conv.groups, groups_)),
        planes_(
            conv,
            threads == 1 ? 1 : ceil_div(kTasksPerThread * threads, conv.target.batch * bundles_),
            groups_),
        steps_(planes_.steps(conv.sources())),
        filters_(conv, planes_.axes.phases()) {}

  int64_t tasks() const { return conv_.target.batch * bundles_ * planes_.boxes; }

  class Worker {
   public:
    explicit Worker(const Planar& planar)
        : p_(planar),
          planes_(planar.planes_),
          patch_(planar.groups_ * planar.conv_.sources() * planes_.channel_pitch + kTileVoxels<T>),
          result_(planar.groups_ * planar.conv_.targets() * planes_.target_pitch) {}

    void run(int64_t index) {
      const Task task = p_.task(index);
      const Box& box = task.box;
      planes_.read(task.source, box, patch_.data());
      lookahead_.restart(1.0 * task.groups.size() * box.size[0] * planes_.run_length(box.size) *
                         p_.steps_.size());
      if (p_.tasks() > 1) lookahead_.add(task.target, filled(planes_.target_of(box, {})));
      if (index + 1 < p_.tasks()) {
        const Task next = p_.task(index + 1);
        lookahead_.add(next.source, filled(planes_.source_of(next.box, {})));
      }
      for_each_index(planes_.periods, [&](const Triple& phase) {
        for (int64_t own = 0; own < task.groups.size(); ++own) {
          multiply_phase(task.groups.begin + own, box.size, planes_.axes.phase(phase),
                         &patch_[own * p_.conv_.sources() * planes_.channel_pitch],
                         &result_[own * p_.conv_.targets() * planes_.target_pitch]);
        }
        write_box<T>(task.target, planes_.target_of(box, phase),
                     {result_.data(), 1, planes_.result_pitch, planes_.target_pitch});
      });
    }

   private:
    void multiply_phase(int64_t group, const Triple& size, const Phase& phase, const T* patch,
                        T* result) {
      const int64_t length = planes_.run_length(size);
      const int64_t first = phase.first * p_.conv_.sources();
      const int64_t end = first + phase.count() * p_.conv_.sources();
      for (int64_t d = 0; d < size[0]; ++d) {
        for (int64_t v = 0, voxels; v < length; v += voxels) {
          const bool paired =
              p_.conv_.targets() <= kMostPairedTargets && length - v > kTileVoxels<T>;
          voxels = (paired ? 2 : 1) * kTileVoxels<T>;
          p_.filters_.multiply(group, {first, end}, p_.steps_, &patch[d * planes_.pitch[0] + v],
                               &result[d * planes_.result_pitch[0] + v], planes_.target_pitch,
                               /*streams=*/false, paired);
          lookahead_.advance(voxels * (end - first));
        }
      }
    }

    const Planar& p_;
    const Planes<T>& planes_;
    std::vector<T> patch_;  // zeroed, as dropped lanes read all of it
    cpu::Buffer<T> result_;
    Lookahead lookahead_;
  };

 private:
  struct Task {
    cpu::Range groups;
    Box box;
    Volume source, target;  // with their channels as the batch
  };

  Task task(int64_t index) const {
    const int64_t item = index / planes_.boxes / bundles_;
    const int64_t first = index / planes_.boxes % bundles_ * groups_;
    const cpu::Range groups{first, std::min(first + groups_, conv_.groups)};
    const auto planes = [&](const Volume& volume, int64_t channels) {
      return volume.items(item, 1)
          .channel_range(first * channels, groups.size() * channels)
          .swapped();
    };
    return {groups, box_of_grid(planes_.size, planes_.box, index % planes_.boxes),
            planes(conv_.source, conv_.sources()), planes(conv_.target, conv_.targets())};
  }

  const Conv3d& conv_;
  int64_t groups_, bundles_;  // a bundle is the groups of a task
  Planes<T> planes_;
  Offsets steps_;
  Filters<T> filters_;
};

// `crossed` is the share of the two volumes that have their channels last.
template <class T>
double cycles(const Conv3d& conv, double crossed) {
  const int64_t sources = conv.sources(), targets = conv.targets();
  Triple size, halo;
  double patch = sources, phases = 1;
  for (int a = 0; a < 3; ++a) {
    const int64_t stride = conv.stride[a], reach = (conv.weight.size[a] - 1) * conv.dilation[a];
    if (stride > kLargestStride) return kInfinity<double>;
    size[a] = ceil_div(conv.target.size[a], conv.transposed ? stride : 1);
    halo[a] = reach / stride;
    patch *= (conv.transposed ? 1 : std::min(stride, reach + 1)) *
             (halo[a] + (a < 2 ? 1.0 : kTileVoxels<T>));
    phases *= conv.transposed ? stride : 1;
  }
  const double steps = 1.0 * sources * conv.taps();
  if (steps * targets * sizeof(T) > kMostWeightBytes || patch * sizeof(T) > kCacheBytes) {
    return kInfinity<double>;
  }
  const int64_t rows = std::min<int64_t>(size[1], 16);  // of a typical box
  const double vectors = 1.0 * conv.target.batch * size[0] * size[1] / rows *
                         round_up(rows * (size[2] + halo[2]) - halo[2], kTileVoxels<T>) / kLanes<T>;
  const int columns = (targets <= kMostPairedTargets ? 2 : 1) * kMaxColumns;
  const double per_tile =
      std::max<double>(conv3d_costs.planar_load, conv3d_costs.planar_latency / columns);
  const double per_step =
      std::max(targets * conv3d_costs.product, ceil_div(targets, kTileTargets) * per_tile);
  const auto staging = [&](const Volume& volume, int64_t channels) {
    const double copied =
        channels * (conv3d_costs.planar_copy / kLanes<T> + conv3d_costs.planar_line / size[2]);
    const double transposed =
        std::min(1.5 * channels, 1.5 * conv3d_costs.staging * ceil_div(channels, kLanes<T>));
    return volume.voxels() * std::lerp(copied, transposed, crossed);
  };
  return conv.groups *
         (vectors * (steps * per_step + phases * targets * conv3d_costs.planar_finish) +
          steps * targets + staging(conv.source, sources) + staging(conv.target, targets));
}

template <class T>
void run(const Conv3d& conv, int64_t threads) {
  const Planar<T> planar(conv, conv.gathers_moments() ? Moments::kNominalThreads : threads);
  share_tasks(planar.tasks(), threads, [&] { return typename Planar<T>::Worker(planar); });
}

}  // namespace torchops::TORCHOPS_TARGET::planar
