#include "cpu/gemm.h"

#include <algorithm>
#include <array>

#include "cpu/shuffle.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

// Products are summed in runs of this depth, which keeps a run of a panel in cache while the rows
// pass by it, and rounding errors small. CPUs with narrower vectors have smaller caches too.
constexpr int64_t kBlockDepth = kVectorBytes == 64 ? 512 : 256;

template <class T>
constexpr int64_t kLine = 64 / sizeof(T);  // elements in a cache line

// The rows of a matrix lie too far apart for the hardware to foresee.
constexpr int64_t kRowsAhead = 12;

constexpr int kStrips = kPanelVectors / kStripVectors, kTallestTile = kTileRows * kStrips;

// A run of depth, in each of a panel's strips.
template <class T>
struct Run {
  const T* first;
  int64_t depth, strip_stride;
};

// With `Fetches`, it meanwhile brings a cache line for each step from `upcoming` into L2.
template <class T, int Rows, int Vectors, bool Fetches>
void multiply_tile(int64_t columns, const MatrixView<const T>& a, const Run<T>& run,
                   const T* upcoming, const ProductTarget<T>& target) {
  Tile<T, Rows, Vectors> tile;
  const auto [data, stride, addend, addend_stride] = target;
  for (int i = 0; i < Rows; ++i) {  // too far apart for the hardware to foresee
    for (int j = 0; j < Vectors * kLanes<T>; j += kLine<T>)
      __builtin_prefetch(data + i * stride + j);
  }
  const MatrixView<const T> left = a;
  const T* row = run.first;
  const int64_t depth = run.depth, strip_stride = run.strip_stride;
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k, row += kStripWidth<T>) {
    if constexpr (Fetches) __builtin_prefetch(upcoming + k * kLine<T>, /*write=*/0, /*level=*/2);
    tile.add_outer_product(&left(0, k), left.row_stride, [=](int j) {
      return row + j / kStripVectors * strip_stride + j % kStripVectors * kLanes<T>;
    });
  }
  const auto lanes = [=](int j) { return j + 1 < Vectors ? kLanes<T> : columns - j * kLanes<T>; };
  if (addend) {
    tile.for_each([&, addend = addend, addend_stride = addend_stride](int i, int j, Vec<T>& sum) {
      sum += load_first(addend + i * addend_stride + j * kLanes<T>, lanes(j));
    });
  }
  tile.for_each([&, data = data, stride = stride](int i, int j, Vec<T>& sum) {
    store_first(data + i * stride + j * kLanes<T>, sum, lanes(j));
  });
}

// Entry (rows - 1) * kPanelVectors + (vectors - 1), where the registers hold that shape.
template <class T, bool Fetches>
constexpr auto kTileKernels = []<int... Shape>(std::integer_sequence<int, Shape...>) {
  return std::array{
      &multiply_tile<T, Shape / kPanelVectors + 1,
                     std::min(Shape % kPanelVectors + 1,
                              Shape / kPanelVectors < kTileRows ? kPanelVectors : kStripVectors),
                     Fetches>...};
}(std::make_integer_sequence<int, kTallestTile * kPanelVectors>{});

// Rows are shared evenly between tiles, since a very low tile is slow. The first few tiles each
// fetch a part of the `next` run, if there is one.
template <class T>
void multiply_run(int64_t rows, int64_t columns, MatrixView<const T> a, const Run<T>& run,
                  const T* next, ProductTarget<T> target) {
  const int64_t tiles = ceil_div(rows, kTallestTile), vectors = ceil_div(columns, kLanes<T>);
  const int64_t lower = rows / tiles, taller = rows % tiles;
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t height = lower + (tile < taller);
    const bool fetches = next && height > 1 && tile * kLine<T> < kStripWidth<T>;
    const auto& kernels = fetches ? kTileKernels<T, true> : kTileKernels<T, false>;
    kernels[(height - 1) * kPanelVectors + vectors - 1](
        columns, a.from(row, 0), run, fetches ? next + tile * run.depth * kLine<T> : nullptr,
        target.from(row, 0));
    row += height;
  }
}

// Packs one vector's worth of columns that are contiguous along the depth.
template <class T>
void pack_transposing(MatrixView<const T> source, int64_t depth, int64_t columns,
                      MatrixView<T> target) {
  for (int64_t k = 0; k < depth; k += kLanes<T>) {
    Vec<T> square[kLanes<T>];
#pragma GCC unroll 16
    for (int j = 0; j < kLanes<T>; ++j) {
      square[j] = j < columns ? load_first(&source(k, j), depth - k) : Vec<T>{};
    }
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) {
      if (k + i < depth) store(&target(k + i, 0), square[i]);
    }
  }
}

}  // namespace

template <class T>
void pack_rows(MatrixView<const T> source, int64_t depth, int64_t columns, MatrixView<T> target) {
  if (source.column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      const T* row = &source(k, 0);
      const T* ahead = &source(std::min(k + kRowsAhead, depth - 1), 0);
      for (int64_t j = 0; j < columns; j += kLanes<T>) {
        __builtin_prefetch(ahead + j);
        store(&target(k, 0) + j, load_first(row + j, columns - j));
      }
    }
  } else if (source.row_stride == 1) {
    for (int64_t j = 0; j < columns; j += kLanes<T>) {
      pack_transposing(source.from(0, j), depth, columns - j, target.from(0, j));
    }
  } else {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < round_up(columns, kLanes<T>); ++j) {
        target(k, j) = j < columns ? source(k, j) : 0;
      }
    }
  }
}

template <class T>
void multiply_panel(int64_t rows, int64_t columns, int64_t depth, MatrixView<const T> a,
                    const T* panel, const T* next, ProductTarget<T> target) {
  if (rows == 0) return;
  const int64_t width = rows <= kTileRows ? kPanelWidth<T> : kStripWidth<T>;
  for (int64_t j = 0; j < columns; j += width) {
    ProductTarget<T> sums = target.from(0, j);
    int64_t k = 0;
    do {  // all runs but the first add to the target
      const Run<T> run{panel + j * depth + k * kStripWidth<T>, std::min(kBlockDepth, depth - k),
                       depth * kStripWidth<T>};
      const bool is_last = k + run.depth == depth && j + width >= columns;
      multiply_run(rows, std::min(width, columns - j), a.from(0, k), run,
                   is_last ? next : run.first + run.depth * kStripWidth<T>, sums);
      sums = ProductTarget<T>::accumulating(sums.data, sums.stride);
    } while ((k += kBlockDepth) < depth);
  }
}

#define TORCHOPS_INSTANTIATE(T)                                                                    \
  template void pack_rows(MatrixView<const T>, int64_t, int64_t, MatrixView<T>);                   \
  template void multiply_panel(int64_t, int64_t, int64_t, MatrixView<const T>, const T*, const T*, \
                               ProductTarget<T>);
TORCHOPS_INSTANTIATE(float)
TORCHOPS_INSTANTIATE(double)

}  // namespace torchops::TORCHOPS_TARGET
