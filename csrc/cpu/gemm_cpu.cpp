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

// While it multiplies, a tile brings `depth` cache lines from `upcoming` into L2.
template <class T, int Rows, int Vectors>
void multiply_tile(int64_t columns, int64_t depth, const MatrixView<const T>& a, const T* panel,
                   const T* upcoming, const ProductTarget<T>& target) {
  Tile<T, Rows, Vectors> tile;
  const auto [data, stride, addend, addend_stride] = target;
  for (int i = 0; i < Rows; ++i) {  // too far apart for the hardware to foresee
    for (int j = 0; j < Vectors * kLanes<T>; j += kLine<T>)
      __builtin_prefetch(data + i * stride + j);
  }
  const MatrixView<const T> left = a;
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k, panel += kPanelWidth<T>) {
    if constexpr (Rows > 1) __builtin_prefetch(upcoming + k * kLine<T>, /*write=*/0, /*level=*/2);
    tile.add_outer_product(&left(0, k), left.row_stride, panel);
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

// Entry (rows - 1) * kPanelVectors + (vectors - 1) multiplies a tile of that shape.
template <class T>
constexpr auto kTileKernels = []<int... Shape>(std::integer_sequence<int, Shape...>) {
  return std::array{&multiply_tile<T, Shape / kPanelVectors + 1, Shape % kPanelVectors + 1>...};
}(std::make_integer_sequence<int, kTileRows * kPanelVectors>{});

// One run of depth. Rows are shared evenly between tiles, since a very low tile is slow. The
// first few tiles each fetch a part of the `next` run, if there is one.
template <class T>
void multiply_run(int64_t rows, int64_t columns, int64_t depth, MatrixView<const T> a,
                  const T* panel, const T* next, ProductTarget<T> target) {
  const int64_t tiles = ceil_div(rows, kTileRows), vectors = ceil_div(columns, kLanes<T>);
  if (tiles == 0) return;
  const int64_t lower = rows / tiles, taller = rows % tiles;
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t height = lower + (tile < taller);
    const bool fetches = next && tile < kPanelWidth<T> / kLine<T>;
    const T* upcoming = fetches ? next + tile * depth * kLine<T> : panel;
    kTileKernels<T>[(height - 1) * kPanelVectors + vectors - 1](
        columns, depth, a.from(row, 0), panel, upcoming, target.from(row, 0));
    row += height;
  }
}

// Calls run(first, size, target) on each run of depth; all but the first add to the target.
template <class T, class Run>
void for_each_run(int64_t depth, ProductTarget<T> target, Run run) {
  int64_t first = 0;
  do {
    run(first, std::min(kBlockDepth, depth - first), target);
    target = ProductTarget<T>::accumulating(target.data, target.stride);
  } while ((first += kBlockDepth) < depth);
}

// Packs one vector's worth of columns that are contiguous along the depth.
template <class T>
void pack_transposing(MatrixView<const T> source, int64_t depth, int64_t columns, T* strip) {
  for (int64_t k = 0; k < depth; k += kLanes<T>) {
    Vec<T> square[kLanes<T>];
#pragma GCC unroll 16
    for (int j = 0; j < kLanes<T>; ++j) {
      square[j] = j < columns ? load_first(&source(k, j), depth - k) : Vec<T>{};
    }
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) {
      if (k + i < depth) store(strip + (k + i) * kPanelWidth<T>, square[i]);
    }
  }
}

}  // namespace

template <class T>
void pack_panel(MatrixView<const T> source, int64_t depth, int64_t columns, int vectors, T* panel) {
  const int64_t width = vectors * kLanes<T>;
  if (source.column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < width; j += kLanes<T>) {
        store(panel + k * kPanelWidth<T> + j,
              j < columns ? load_first(&source(k, j), columns - j) : Vec<T>{});
      }
    }
  } else if (source.row_stride == 1) {
    for (int64_t j = 0; j < width; j += kLanes<T>) {
      pack_transposing(source.from(0, j), depth, columns - j, panel + j);
    }
  } else {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < width; ++j) {
        panel[k * kPanelWidth<T> + j] = j < columns ? source(k, j) : 0;
      }
    }
  }
}

template <class T>
void multiply_panel(int64_t rows, int64_t columns, int64_t depth, MatrixView<const T> a,
                    const T* panel, const T* next, ProductTarget<T> target) {
  for_each_run(depth, target, [&](int64_t k, int64_t size, ProductTarget<T> sums) {
    const T* run = panel + k * kPanelWidth<T>;
    multiply_run(rows, columns, size, a.from(0, k), run,
                 k + size < depth ? run + size * kPanelWidth<T> : next, sums);
  });
}

#define TORCHOPS_INSTANTIATE(T)                                                                    \
  template void pack_panel(MatrixView<const T>, int64_t, int64_t, int, T*);                        \
  template void multiply_panel(int64_t, int64_t, int64_t, MatrixView<const T>, const T*, const T*, \
                               ProductTarget<T>);
TORCHOPS_INSTANTIATE(float)
TORCHOPS_INSTANTIATE(double)

}  // namespace torchops::TORCHOPS_TARGET
