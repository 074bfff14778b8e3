// At each point, target (tiles x channels) = source (tiles x channels) weights (channels x
// channels).
//
// The transforms mix the voxels of a tile, which must not show in outputs that do not see them: see
// quiet_fields.h. Tiles of zeros are skipped.
//
// No bit depends on how tiles form blocks and channels form shares, so the threads decide both.
#pragma once

#include <optional>

#include "ops/conv3d/costs.h"
#include "ops/conv3d/cpu/direct/target.h"
#include "ops/conv3d/cpu/tasks.h"
#include "ops/conv3d/cpu/winograd/direct_sums.h"
#include "ops/conv3d/cpu/winograd/nest.h"
#include "ops/conv3d/cpu/winograd/quiet_fields.h"

namespace torchops::TORCHOPS_TARGET::winograd_target {

// Transformed weights are up to 8 times the size of the kernel. They may take this much memory, or
// a share of what the volumes take; past that their last axes are transformed again for each block.
inline constexpr double kWeightBytes = 2 << 20, kWeightShare = 0.15, kMostWeightBytes = 32 << 20;
inline constexpr double kMostThreadBytes = 44 << 20;
inline constexpr double kMostForeseenBytes = 400 << 10;
inline constexpr int64_t kPackedSources = 16;  // transformed at a time

inline constexpr int64_t kManyBlocks = 16;

// Every share of the targets transforms the source anew, so shares are wide.
inline constexpr int64_t kWidestShare = 128;
// Weights of which a point has so many come from a far cache, and are worth more tiles.
inline constexpr int64_t kManyWeights = 128 * 128;
// A squarer block has less halo. But without channels last, short rows are slow to stage.
inline constexpr int64_t kSquareBlockWidth = 8;
// So small a block leaves room in the second cache for the next, and needs few weights beside it.
inline constexpr int64_t kFewWeights = 16 * 32;

template <class T>
struct Schedule {
  const Conv3d& conv;
  Tiling tiling;
  Shares<T> targets;
  int64_t source_width = round_up(conv.sources(), kLanes<T>);
  // One point's weights for a share of the targets: panel after panel, each (sources x columns).
  int64_t matrix = staggered<T>(conv.sources() * targets.width);
  std::vector<cpu::Range> panels = panels_of<T>(targets.width);
  int ready = 3;       // axes of the weights that are transformed beforehand
  bool shared = true;  // all of them at once, or by each thread the share that it is at

  Schedule(const Conv3d& conv, const Tiling& tiling, int64_t widest_share)
      : conv(conv), tiling(tiling), targets{conv.targets(), widest_share} {
    const double voxels = static_cast<double>(conv.target.batch) * volume_of(conv.target.size);
    const double data = voxels * conv.groups * (conv.sources() + conv.targets()) * sizeof(T);
    const double budget = std::clamp(kWeightShare * data, kWeightBytes, kMostWeightBytes);
    const auto bytes = [&] { return 1.0 * shares() * ready_size() * sizeof(T); };
    while (ready > 1 && bytes() > budget) --ready;
    if (conv.sources() * targets.width >= kManyWeights / 2) ready = std::min(ready, 2);
    const int64_t blocks = tiling.block_count();
    shared = blocks > 1 && bytes() <= (blocks < kManyBlocks ? budget : kMostWeightBytes);
  }

  int64_t shares() const { return conv.groups * targets.count; }
  int64_t tasks() const { return shares() * tiling.block_count(); }

  // Infinite if the scratch would be too large.
  double cycles(int64_t threads) const {
    const double points = volume_of(tiling.points), width = source_width + targets.width;
    const double scratch =
        0.75 * points * tiling.block(0).tiles() * std::max(source_width, targets.width) +
        (shared ? 0.5 : 1.5) * ready_size();
    if (scratch * sizeof(T) > kMostThreadBytes) return kInfinity<double>;
    const double tiles = 1.0 * volume_of(tiling.tiles) / tiling.block_count();
    const double weights = points * conv.sources() * targets.width / kLanes<T>;
    const double fetch[] = {conv3d_costs.fetch_ready, conv3d_costs.fetch_one_axis,
                            conv3d_costs.fetch_two_axes};
    const double per_task =
        weights * (tile_product_cycles<T>(targets.width) * tiles + fetch[3 - ready]) +
        conv3d_costs.transform * points * tiles * width / kLanes<T>;
    const double packing =
        (conv3d_costs.packing * ready_size() + conv3d_costs.reorder * conv.taps() * matrix) /
        kLanes<T>;
    const double packed = shared ? 1.0 * shares() / threads : ceil_div(shares(), threads);
    return per_task * ceil_div(tasks(), threads) + packing * packed;
  }

  // The convolution from one group's sources to a share of its targets.
  Conv3d part(int64_t share) const {
    const int64_t group = share / targets.count;
    const cpu::Range own = targets[share % targets.count];
    Conv3d part = conv;
    part.groups = 1;
    part.source = conv.source.channel_range(group * conv.sources(), conv.sources());
    part.target = conv.target.channel_range(group * conv.targets() + own.begin, own.size());
    part.bias = conv.bias.channel_range(group * conv.targets() + own.begin, own.size());
    part.weight = conv.weight_of(group).channel_range(own.begin, own.size());
    return part;
  }

  Triple kernel(int axes) const {
    return partly_transformed(conv.weight.size, tiling.points, axes);
  }
  int64_t ready_size() const { return volume_of(kernel(ready)) * matrix; }

  // Of the weights at one point of `axis` and of the axes before it.
  int64_t slice_size(int axis) const {
    const Triple size = kernel(std::max(ready, axis + 1));
    return (axis < 1 ? size[1] : 1) * (axis < 2 ? size[2] : 1) * matrix;
  }
};

// Reads weights and transforms their first axes, a few source channels of a panel at a time.
template <class T>
class WeightPacker {
 public:
  // Clears `moderate` on meeting a weight that is huge or not finite.
  WeightPacker(const Schedule<T>& schedule, std::atomic<bool>& moderate)
      : schedule_(schedule),
        moderate_(moderate),
        chunks_(ceil_div(schedule.conv.sources(), kPackedSources)),
        pitch_(staggered<T>(kPackedSources * schedule.panels[0].size())) {}

  int64_t parts() const { return std::ssize(schedule_.panels) * chunks_; }

  // Packs a range of the parts of all shares. Those of `first_share` go to `packed`.
  void pack(cpu::Range range, int64_t first_share, T* packed) const {
    const Schedule<T>& s = schedule_;
    const int64_t half = volume_of(s.kernel(s.ready - 1)) * pitch_;
    const cpu::Buffer<T> scratch(2 * half);
    Lookahead lookahead;
    for (int64_t part = range.begin; part < range.end; ++part) {
      const auto [share, first, panel, weights] = locate(part);
      const int64_t sources = weights.batch;
      if (weights.channels == 0) continue;
      lookahead.restart(s.conv.taps());
      if (part + 1 < range.end) lookahead.add(locate(part + 1).weights, {{}, weights.size});
      T *from = scratch.data(), *spare = from + half;
      read_box<T>(weights, {{}, weights.size},
                  {from, panel.size(), dense_pitch(weights.size, pitch_), panel.size()});
      for (int64_t tap = 0; tap < s.conv.taps(); ++tap) {
        if (peak_of(from + tap * pitch_, sources * panel.size()) > kLargestWeight<T>)
          moderate_ = false;
        lookahead.advance(1);
      }
      T* const result = packed + (share - first_share) * s.ready_size() +
                        panel.begin * s.conv.sources() + first * panel.size();
      for (int axis = 0; axis < s.ready; ++axis, std::swap(from, spare)) {
        const bool last = axis + 1 == s.ready;
        transform_kernel<T>(Transform::kWeight, s.tiling, axis, sources * panel.size(),
                            {from, s.kernel(axis), pitch_},
                            {last ? result : spare, s.kernel(axis + 1), last ? s.matrix : pitch_});
      }
    }
  }

 private:
  struct Part {
    int64_t share, first_source;
    cpu::Range panel;
    Volume weights;
  };

  Part locate(int64_t part) const {
    const int64_t share = part / parts(), first = part % chunks_ * kPackedSources;
    const cpu::Range panel = schedule_.panels[part % parts() / chunks_];
    const Volume all = schedule_.part(share).weight;
    const int64_t present = std::clamp<int64_t>(all.channels - panel.begin, 0, panel.size());
    return {share, first, panel,
            all.items(first, std::min(kPackedSources, all.batch - first))
                .channel_range(panel.begin, present)};
  }

  const Schedule<T>& schedule_;
  std::atomic<bool>& moderate_;
  int64_t chunks_, pitch_;
};

template <class T>
class Worker {
 public:
  Worker(const Schedule<T>& schedule, const WeightPacker<T>& packer, T* shared_weights)
      : s_(schedule),
        packer_(packer),
        source_(schedule.tiling, true, schedule.source_width),
        target_(schedule.tiling, false, schedule.targets.width),
        quiet_(schedule.conv, schedule.tiling, source_, target_),
        direct_sums_(schedule.targets.width, schedule.panels),
        shared_weights_(shared_weights),
        own_weights_(schedule.shared ? 0 : schedule.ready_size()),
        bias_(schedule.targets.width),
        steps_(multiples(schedule.conv.sources(), 1)) {
    // A slice of the target takes the place of the source's slice that it came from.
    for (int level = 0; level < 2; ++level) {
      source_.allocate(level, target_.slice_size(level));
      target_.levels[level] = source_.levels[level];
    }
    source_.allocate(2);
    target_.allocate(2);
    std::fill_n(bias_.data(), s_.targets.width, T{});
    for (int axis = s_.ready; axis < 3; ++axis) {
      late_weights_[axis] = cpu::Buffer<T>(s_.tiling.points[axis] * s_.slice_size(axis));
    }
  }

  void run(int64_t task) {
    const int64_t share = task / s_.tiling.block_count();
    if (share != share_) take_share(share);
    const TileBlock block = s_.tiling.block(task % s_.tiling.block_count());
    source_.select(block);
    target_.select(block);
    source_.stage(part_.source, part_.padding, read_box<T>);
    quiet_.find();
    direct_sums_.compute(part_, source_.layer(0), quiet_.direct().in_source, bias_.data());
    choose_tiles();
    if (has_few_weights_ && task + 1 < s_.tasks()) {
      lookahead_.restart(work_below(0) * s_.tiling.points[0]);
      source_.foresee(part_.source, s_.tiling.block((task + 1) % s_.tiling.block_count()),
                      part_.padding, lookahead_);
    }
    if (!source_rows_.empty()) {
      descend(0, 0, s_.shared ? shared_weights_ + share * s_.ready_size() : own_weights_.data());
    }
    set_quiet_outputs();
    target_.stage(part_.target, {}, write_box<T>);
  }

 private:
  void take_share(int64_t share) {
    share_ = share;
    part_ = s_.part(share);
    direct_sums_.forget_weights();
    if (part_.bias.data) {
      read_box<T>(part_.bias, {{}, {1, 1, 1}}, {bias_.data(), s_.targets.width, {}});
    }
    if (!s_.shared) {
      packer_.pack({share * packer_.parts(), (share + 1) * packer_.parts()}, share,
                   own_weights_.data());
    }
    // No product writes the panels that a narrow share lacks, and stale denormals would be slow.
    std::fill_n(target_.slice(2, 0), s_.tiling.points[2] * target_.levels[2].pitch, T{});
  }

  // The transforms take the window round the tiles that have an output to give, and the products
  // take just those tiles.
  void choose_tiles() {
    const auto is_wanted = [&](const TileBlock& tile) { return quiet_.serves(tile); };
    const TileBlock window = source_.whole().bounds_of(is_wanted);
    source_.narrow(window);
    target_.narrow(window);
    source_rows_.clear();
    target_rows_.clear();
    int64_t row = 0;
    window.for_each_tile([&](const TileBlock& tile) {
      if (is_wanted(tile)) {
        source_rows_.push_back(row * s_.source_width);
        target_rows_.push_back(row * s_.targets.width);
      }
      ++row;
    });
  }

  void set_quiet_outputs() const {
    const int64_t width = s_.targets.width;
    T* const outputs = target_.slice(0, 0);
    const auto set = [&](int64_t output, auto vector_at) {
      for (int64_t c = 0; c < width; c += kLanes<T>) store(outputs + output + c, vector_at(c));
    };
    for (const int64_t output : quiet_.empty()) {
      set(output, [&](int64_t c) { return load(&bias_[c]); });
    }
    for (const int64_t output : quiet_.not_a_number()) {
      set(output, [](int64_t) { return broadcast(std::numeric_limits<T>::quiet_NaN()); });
    }
    for (int64_t i = 0; const int64_t output : quiet_.direct().in_target) {
      set(output, [sums = direct_sums_[i++]](int64_t c) { return load(sums + c); });
    }
  }

  // The vector multiplications for one point of `axis`.
  double work_below(int axis) const {
    return 1.0 * dense_pitch(s_.tiling.points, 1)[axis] * source_rows_.size() * s_.conv.sources() *
           s_.targets.width / kLanes<T>;
  }

  // Convolves slice `parent` of the level above along `axis` and the axes after it.
  void descend(int axis, int64_t parent, T* weights) {
    source_.expand(Transform::kSource, axis, parent);
    const int64_t size = s_.slice_size(axis);
    if (axis >= s_.ready) {
      T* const late = late_weights_[axis].data();
      transform<T>(Transform::kWeight, s_.tiling.along(axis), {size}, {weights, size},
                   {late, size});
      weights = late;
    }
    for (int64_t point = 0; point < s_.tiling.points[axis]; ++point, weights += size) {
      if (!has_few_weights_ && axis + 1 == s_.ready && size * sizeof(T) <= kMostForeseenBytes) {
        lookahead_.restart(work_below(axis));
        lookahead_.add(weights + size, size * sizeof(T));
      }
      if (axis < 2) {
        descend(axis + 1, point, weights);
      } else {
        multiply_point(point, weights);
      }
    }
    target_.contract(axis, parent, axis == 0 && part_.bias.data ? bias_.data() : nullptr);
  }

  void multiply_point(int64_t point, const T* weights) {
    for (const cpu::Range panel : s_.panels) {
      if (panel.begin >= part_.targets()) break;
      multiply<T>({.row_count = std::ssize(source_rows_),
                   .columns = panel.size() / kLanes<T>,
                   .depth = s_.conv.sources(),
                   .a = source_.slice(2, point),
                   .rows = source_rows_.data(),
                   .steps = steps_.data(),
                   .b = weights + panel.begin * s_.conv.sources(),
                   .b_step = panel.size(),
                   .c = target_.slice(2, point) + panel.begin,
                   .c_rows = target_rows_.data(),
                   .lookahead = &lookahead_},
                  run_for(kMaxColumns));
    }
  }

  const Schedule<T>& s_;
  const WeightPacker<T>& packer_;
  Nest<T> source_, target_;
  QuietFields<T> quiet_;
  DirectSums<T> direct_sums_;
  T* shared_weights_;
  cpu::Buffer<T> own_weights_, bias_;
  std::array<cpu::Buffer<T>, 3> late_weights_;
  Offsets source_rows_, target_rows_, steps_;
  Lookahead lookahead_;  // for the next block's source if the weights are few, or else for them
  bool has_few_weights_ = s_.conv.sources() * s_.targets.width <= kFewWeights;
  int64_t share_ = -1;
  Conv3d part_{};  // of that share
};

// Smaller blocks stream the weights more often, and narrower shares transform the source more
// often. Either can pay where threads would be idle.
template <class T>
Schedule<T> schedule(const Conv3d& conv, const Triple& tile, int64_t threads, int64_t most_across) {
  const bool is_wide = conv.sources() * std::min(conv.targets(), kWidestShare) >= kManyWeights;
  const int64_t most_tiles = is_wide ? 2 * kBlockTiles : kBlockTiles;
  std::optional<Schedule<T>> best(std::in_place, conv, Tiling(conv, tile, most_tiles, most_across),
                                  kWidestShare);
  if (best->tasks() >= 4 * threads && best->cycles(threads) < kInfinity<double>) return *best;
  for (int64_t tiles = most_tiles; tiles >= kBlockTiles / 8; tiles /= 2) {
    for (int64_t share = kWidestShare; share >= kLanes<T>; share /= 2) {
      const Schedule<T> other(conv, {conv, tile, tiles, most_across}, share);
      if (other.cycles(threads) < best->cycles(threads)) best.emplace(other);
    }
    if (threads == 1 && best->cycles(1) < kInfinity<double>) break;
  }
  return *best;
}

template <class T>
double cycles(const Conv3d& conv, const Triple& tile) {
  return schedule<T>(conv, tile, 1, kBlockTiles).cycles(1);
}

template <class T>
void run(const Conv3d& conv, const Triple& tile, int64_t threads) {
  const bool has_rows = conv.source.strides[2] == 1 || conv.target.strides[2] == 1;
  const Schedule<T> s = schedule<T>(conv, tile, conv.gathers_moments() ? 1 : threads,
                                    has_rows ? kBlockTiles : kSquareBlockWidth);
  const cpu::Buffer<T> weights(s.shared ? s.shares() * s.ready_size() : 0);
  std::atomic<bool> moderate_weights{true};
  const WeightPacker<T> packer(s, moderate_weights);
  if (s.shared) {
    const int64_t parts = s.shares() * packer.parts();
    cpu::parallel_for(parts, ceil_div(parts, threads), [&](int64_t begin, int64_t end) {
      packer.pack({begin, end}, 0, weights.data());
    });
  }
  if (moderate_weights) {  // as far as is known: weights that are not shared are yet to be packed
    share_tasks(s.tasks(), threads, [&] { return Worker<T>(s, packer, weights.data()); });
  }
  // Such a weight overflows in the transforms, or makes a NaN of a field of zeros.
  if (!moderate_weights) direct_target::run<T>(conv, Lanes::kTargets, threads);
}

}  // namespace torchops::TORCHOPS_TARGET::winograd_target
