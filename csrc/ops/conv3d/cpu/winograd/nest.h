// Winograd's algorithm in three dimensions, nested one axis inside the other. A block of tiles is
// transformed along the depth; each slice of that along the height; each slice of that along the
// width, into one matrix (tiles x channels) per point. So the whole transformed block never
// exists, and the matrices that the products read and write stay in the first cache.
#pragma once

#include <algorithm>

#include "cpu/magnitude.h"
#include "cpu/memory.h"
#include "cpu/threads.h"
#include "ops/conv3d/conv3d.h"
#include "ops/conv3d/costs.h"
#include "ops/conv3d/cpu/product.h"
#include "ops/conv3d/cpu/winograd/transform.h"
#include "volume/cpu/stage.h"

namespace torchops::TORCHOPS_TARGET {

// Enough rows to a product that streaming the weights from a far cache does not hold it up.
inline constexpr int64_t kBlockTiles = 32;

// Tiles along three axes: layers (the depth of every batch item in turn), height and width.
struct TileBlock {
  Triple first, count;

  int64_t tiles() const { return volume_of(count); }
  TileBlock layer(int64_t i) const {
    return {{first[0] + i, first[1], first[2]}, {1, count[1], count[2]}};
  }

  // Calls visit(tile) on each tile, as a block of one.
  template <class Visit>
  void for_each_tile(Visit visit) const {
    for_each_index(count, [&](const Triple& i) {
      visit(TileBlock{{first[0] + i[0], first[1] + i[1], first[2] + i[2]}, {1, 1, 1}});
    });
  }

  // The smallest block round the tiles that are wanted(tile). It may have none.
  template <class Wanted>
  TileBlock bounds_of(Wanted wanted) const {
    Triple low{INT64_MAX, INT64_MAX, INT64_MAX}, high{};
    for_each_tile([&](const TileBlock& tile) {
      if (!wanted(tile)) return;
      for (int axis = 0; axis < 3; ++axis) {
        low[axis] = std::min(low[axis], tile.first[axis]);
        high[axis] = std::max(high[axis], tile.first[axis] + 1);
      }
    });
    if (high == Triple{}) return {};
    return {low, {high[0] - low[0], high[1] - low[1], high[2] - low[2]}};
  }
};

// The target cut into tiles, and the tiles into even blocks.
struct Tiling {
  Triple tile, points, tiles, blocks;
  int64_t layers_per_item;

  Tiling(const Conv3d& conv, const Triple& tile, int64_t block_tiles = kBlockTiles,
         int64_t most_across = kBlockTiles)
      : tile(tile) {
    for (int axis = 2; axis >= 0; --axis) {
      points[axis] = tile[axis] + conv.weight.size[axis] - 1;
      tiles[axis] = ceil_div(conv.target.size[axis], tile[axis]);
      if (axis == 0) layers_per_item = std::exchange(tiles[0], tiles[0] * conv.target.batch);
      blocks[axis] =
          ceil_div(tiles[axis], axis == 2 ? std::min(block_tiles, most_across) : block_tiles);
      block_tiles /= ceil_div(tiles[axis], blocks[axis]);
    }
  }

  Filtering along(int axis) const { return {tile[axis], points[axis] - tile[axis] + 1}; }
  int64_t block_count() const { return volume_of(blocks); }

  // The first is the largest.
  TileBlock block(int64_t index) const {
    TileBlock block;
    for (int axis = 2; axis >= 0; index /= blocks[axis--]) {
      const cpu::Range range = cpu::split(tiles[axis], blocks[axis], index % blocks[axis]);
      block.first[axis] = range.begin;
      block.count[axis] = range.size();
    }
    return block;
  }
};

// Even shares of a group's channels, in whole vectors.
template <class T>
struct Shares {
  int64_t channels, most;
  int64_t count = ceil_div(channels, most);
  int64_t width = round_up(ceil_div(channels, count), kLanes<T>);

  cpu::Range operator[](int64_t share) const {
    return {share * width, std::min((share + 1) * width, channels)};
  }
};

// One block of the source or the target at each level of the nest. Level a holds a slice for each
// point along axis a, transformed along that axis and those before it:
//   0: (layers, height, width, channels), in place of the staged voxels
//   1: (layers, tiles, width, channels)
//   2: (layers, tiles, tiles, channels)
// Only a window of the block is transformed, and levels 1 and 2 hold nothing else. Windows and
// other parts of the block count their tiles from its first.
template <class T>
class Nest {
 public:
  struct Level {
    T* data;
    int64_t pitch;
  };
  std::array<Level, 3> levels{};

  // Source tiles overlap, and target tiles do not.
  Nest(const Tiling& tiling, bool is_source, int64_t width)
      : tiling_(tiling), span_(is_source ? tiling.points : tiling.tile), width_(width) {
    select(tiling.block(0));
  }

  void select(const TileBlock& block) {
    block_ = block;
    window_ = whole();
    voxels_ = extent(window_);
  }

  void narrow(const TileBlock& window) { window_ = window; }
  TileBlock whole() const { return {{}, block_.count}; }

  int64_t slice_size(int level) const {
    return block_.count[0] * (level < 1 ? voxels_[1] : block_.count[1]) *
           (level < 2 ? voxels_[2] : block_.count[2]) * width_;
  }
  T* slice(int level, int64_t point) const {
    return levels[level].data + point * levels[level].pitch;
  }

  // Gives a level memory of its own, for slices of at least `size`.
  void allocate(int level, int64_t size = 0) {
    const int64_t pitch = staggered<T>(std::max(size, slice_size(level)));
    memory_[level] = cpu::Buffer<T>(tiling_.points[level] * pitch);
    levels[level] = {memory_[level].data(), pitch};
  }

  // The staged voxels of one layer.
  Staged<T> layer(int64_t i) const {
    return {levels[0].data + i * layer_pitch(), width_, {levels[0].pitch, row_pitch(), width_}};
  }
  Triple layer_size() const { return voxels_; }

  // Calls move(item, box, staged) on each layer, with the boxes `shift` before their tiles.
  template <class Move>
  void stage(const Volume& volume, const Triple& shift, Move move) const {
    for (int64_t i = 0; i < block_.count[0]; ++i) {
      const auto [item, box] = locate(whole().layer(i), shift, block_.first);
      move(volume.items(item, 1), box, layer(i));
    }
  }

  // The same boxes of another block.
  void foresee(const Volume& volume, const TileBlock& block, const Triple& shift,
               Lookahead& lookahead) const {
    for (int64_t i = 0; i < block.count[0]; ++i) {
      const auto [item, box] = locate(block.layer(i), shift, {});
      lookahead.add(volume.items(item, 1), box);
    }
  }

  // The batch item and the voxels of a part of one layer, as far as the volume has them.
  std::pair<int64_t, Box> inside(const Volume& volume, const TileBlock& part) const {
    auto [item, box] = locate(part, {}, block_.first);
    for (int axis = 0; axis < 3; ++axis) {
      box.size[axis] = std::min(box.size[axis], volume.size[axis] - box.first[axis]);
    }
    return {item, box};
  }

  // Of the staged voxels of some layers.
  Magnitude<T> peak(cpu::Range layers) const {
    IntVec<T> peaks{};
    for (int64_t d = 0; d < voxels_[0]; ++d) {
      const T* const first = slice(0, d) + layers.begin * layer_pitch();
      peaks = max(peaks, lane_peaks(first, layers.size() * layer_pitch()));
    }
    return max_lanes(peaks);
  }
  Magnitude<T> peak() const { return peak({0, block_.count[0]}); }

  bool is_zero(const TileBlock& tile) const {
    for (int64_t d = 0; d < span_[0]; ++d) {
      const T* row = slice(0, d) + corner(tile);
      for (int64_t h = 0; h < span_[1]; ++h, row += row_pitch()) {
        if (any(magnitudes(load(row))) || any(lane_peaks(row, span_[2] * width_))) return false;
      }
    }
    return true;
  }

  // Fills level `axis` from slice `parent` of the level above.
  void expand(Transform matrix, int axis, int64_t parent) const {
    if (axis == 0 && tiling_.tile[0] == 1) return;
    const auto [counts, voxels, points] = lines(axis, parent);
    transform(matrix, tiling_.along(axis), counts, voxels, points);
  }

  // The way back.
  void contract(int axis, int64_t parent, T* bias = nullptr) const {
    auto [counts, voxels, points] = lines(axis, parent);
    const Filtering f = tiling_.along(axis);
    if (!bias) return transform(Transform::kBackToTarget, f, counts, points, voxels);
    // At level 0, in place and one voxel at a time.
    const LineCounts of_layer{width_, counts.length / width_, counts.inner};
    for (int64_t i = 0; i < counts.outer; ++i) {
      const Lines<T> layer{voxels.data + i * voxels.outer, voxels.point, width_, voxels.inner};
      transform(Transform::kBackToTarget, f, of_layer, layer, layer, {bias, 0});
    }
  }

 private:
  struct Step {
    LineCounts counts;
    Lines<T> voxels, points;
  };

  int64_t row_pitch() const { return voxels_[2] * width_; }
  int64_t layer_pitch() const { return voxels_[1] * row_pitch(); }

  // Where a part starts in a slice of level 0.
  int64_t corner(const TileBlock& part) const {
    return dot(part.first,
               {layer_pitch(), tiling_.tile[1] * row_pitch(), tiling_.tile[2] * width_});
  }

  // The voxels of each layer of a part.
  Triple extent(const TileBlock& part) const {
    Triple size = span_;
    for (int axis = 1; axis < 3; ++axis) size[axis] += (part.count[axis] - 1) * tiling_.tile[axis];
    return size;
  }

  // The batch item and the voxels of a part of one layer, whose tiles count from `origin`.
  std::pair<int64_t, Box> locate(const TileBlock& part, const Triple& shift,
                                 const Triple& origin) const {
    Box box{{}, extent(part)};
    for (int axis = 0; axis < 3; ++axis) box.first[axis] = origin[axis] + part.first[axis];
    const int64_t item = box.first[0] / tiling_.layers_per_item;
    box.first[0] %= tiling_.layers_per_item;
    for (int axis = 0; axis < 3; ++axis) {
      box.first[axis] = box.first[axis] * tiling_.tile[axis] - shift[axis];
    }
    return {item, box};
  }

  Step lines(int axis, int64_t parent) const {
    const auto [data, pitch] = levels[axis];
    const auto [layers, down, across] = window_.count;
    const Triple size = extent(window_);
    const int64_t row = size[2] * width_;
    if (axis == 0) {
      const Lines<T> in_place{data + corner(window_), pitch, row_pitch(), layer_pitch()};
      return {{row, size[1], layers}, in_place, in_place};
    }
    if (axis == 1) {
      T* const first = slice(0, parent) + corner(window_);
      return {{row, down, layers},
              {first, row_pitch(), tiling_.tile[1] * row_pitch(), layer_pitch()},
              {data, pitch, row, down * row}};
    }
    return {{width_, across, layers * down},
            {slice(1, parent), width_, tiling_.tile[2] * width_, row},
            {data, pitch, width_, across * width_}};
  }

  const Tiling& tiling_;
  Triple span_;
  int64_t width_;
  TileBlock block_, window_;
  Triple voxels_{};
  std::array<cpu::Buffer<T>, 3> memory_;
};

// The size of a kernel whose first `axes` axes are transformed.
inline Triple partly_transformed(const Triple& kernel, const Triple& points, int axes) {
  Triple size = kernel;
  std::copy_n(points.begin(), axes, size.begin());
  return size;
}

// An array of `pitch` elements for each tap or point of a kernel.
template <class T>
struct KernelArrays {
  T* data;
  Triple size;
  int64_t pitch;

  Lines<T> along(int axis) const {
    const int64_t point = dense_pitch(size, pitch)[axis];
    return {data, point, pitch, size[axis] * point};
  }
};

template <class T>
void transform_kernel(Transform matrix, const Tiling& tiling, int axis, int64_t length,
                      const KernelArrays<T>& from, const KernelArrays<T>& to) {
  const int64_t inner = dense_pitch(from.size, 1)[axis];
  const LineCounts counts{length, inner, volume_of(from.size) / (inner * from.size[axis])};
  transform(matrix, tiling.along(axis), counts, from.along(axis), to.along(axis));
}

// Even ranges of `width` elements, none wider than a product.
template <class T>
std::vector<cpu::Range> panels_of(int64_t width) {
  std::vector<cpu::Range> panels(panels_for(width / kLanes<T>));
  for (int64_t index = 0; index < std::ssize(panels); ++index) {
    const auto [begin, end] = cpu::split(width / kLanes<T>, std::ssize(panels), index);
    panels[index] = {begin * kLanes<T>, end * kLanes<T>};
  }
  return panels;
}

template <class T>
double tile_product_cycles(int64_t width) {
  return width > kLanes<T> ? conv3d_costs.tile_product : conv3d_costs.narrow_tile_product;
}

}  // namespace torchops::TORCHOPS_TARGET
