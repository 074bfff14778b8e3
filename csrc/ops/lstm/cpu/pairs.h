// Products on AVX512-BF16's dot product, which adds two bfloat16 products to each float32 lane.
// A float here is such a pair of neighbours along the depth, so packing moves them like any float.
#pragma once

#include "cpu/gemm.h"

namespace torchops::TORCHOPS_TARGET {

#if defined(__AVX512F__)
inline constexpr bool kHasPairs = true;

// In assembly, so that the target's other code stays fit for CPUs without these instructions.
TORCHOPS_INLINE Vec<float> add_pair_products(Vec<float> a, Vec<float> b, Vec<float> sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

// The lanes of `first` and then those of `second`, rounded.
TORCHOPS_INLINE Vec<float> pair_neighbours(Vec<float> first, Vec<float> second) {
  Vec<float> pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(first), "v"(second));
  return pairs;
}

// Each lane of `first` with the same lane of `second`.
TORCHOPS_INLINE Vec<float> pair_lanes(Vec<float> first, Vec<float> second) {
  const IntVec<float> order = lane_indices<float>() * 0x10001 + (kLanes<float> << 16);
  return (Vec<float>)_mm512_permutexvar_epi16((__m512i)order,
                                              (__m512i)pair_neighbours(first, second));
}
#else
inline constexpr bool kHasPairs = false;

Vec<float> add_pair_products(Vec<float>, Vec<float>, Vec<float>);
Vec<float> pair_neighbours(Vec<float>, Vec<float>);
Vec<float> pair_lanes(Vec<float>, Vec<float>);
#endif

template <class S>
void pair_row(const S* row, int64_t depth, float* pairs) {
  constexpr int kStep = kLanes<float>;
  for (int64_t k = 0; k < depth; k += 2 * kStep) {
    const int64_t left = depth - k;
    const Vec<float> second =
        left > kStep ? load_first(row + k + kStep, left - kStep) : Vec<float>{};
    store_first(pairs + k / 2, pair_neighbours(load_first(row + k, left), second), (left + 1) / 2);
  }
}

// As pack_rows, for a source with contiguous rows.
template <class T>
void pack_paired_rows(MatrixView<const T> source, int64_t depth, int64_t columns,
                      MatrixView<T> target) {
  for (int64_t k = 0; k < depth; k += 2) {
    for (int64_t j = 0; j < columns; j += kLanes<T>) {
      const Vec<T> second = k + 1 < depth ? load_first(&source(k + 1, j), columns - j) : Vec<T>{};
      store(&target(k / 2, j), pair_lanes(load_first(&source(k, j), columns - j), second));
    }
  }
}

template <class T, int Rows, int Vectors>
void multiply_paired_tile(int64_t columns, int64_t depth, MatrixView<const T> a, const T* panel,
                          const T* upcoming, const ProductTarget<T>& target) {
  Tile<T, Rows, Vectors> tile;
  T* const data = target.data;
  const T* const addend = target.addend;
  const int64_t stride = target.stride, addend_stride = target.addend_stride;
  tile.for_each(
      [=](int i, int j, Vec<T>&) { __builtin_prefetch(data + i * stride + j * kLanes<T>); });
#pragma GCC unroll 2
  for (int64_t k = 0; k < depth; ++k, panel += kPanelWidth<T>) {
    __builtin_prefetch(upcoming + k * kLanes<T>, /*write=*/0, /*level=*/2);
    tile.for_each([&](int i, int j, Vec<T>& sum) {
      sum = add_pair_products(broadcast(a(i, k)), load(panel + j * kLanes<T>), sum);
    });
  }
  tile.for_each([=](int i, int j, Vec<T> sum) {
    const int64_t at = j * kLanes<T>, lanes = j + 1 < Vectors ? kLanes<T> : columns - at;
    if (addend) sum += load_first(addend + i * addend_stride + at, lanes);
    store_first(data + i * stride + at, sum, lanes);
  });
}

// As multiply_panel, with `depth` in pairs. On these CPUs a panel is one strip.
template <class T>
void multiply_paired_panel(int64_t rows, int64_t columns, int64_t depth, MatrixView<const T> a,
                           const T* panel, const T* next, ProductTarget<T> target) {
  static constexpr auto kTiles = []<int... Shape>(std::integer_sequence<int, Shape...>) {
    return std::array{
        &multiply_paired_tile<T, Shape / kPanelVectors + 1, Shape % kPanelVectors + 1>...};
  }(std::make_integer_sequence<int, kTileRows * kPanelVectors>{});
  const int64_t tiles = ceil_div(rows, kTileRows), vectors = ceil_div(columns, kLanes<T>);
  const int64_t lower = rows / tiles, taller = rows % tiles;
  for (int64_t tile = 0, first = 0, last; tile < tiles; ++tile, first = last) {
    last = first + lower + (tile < taller);
    const T* upcoming = next && tile < kPanelVectors ? next + tile * depth * kLanes<T> : panel;
    kTiles[(last - first - 1) * kPanelVectors + vectors - 1](
        columns, depth, a.from(first, 0), panel, upcoming, target.from(first, 0));
  }
}

}  // namespace torchops::TORCHOPS_TARGET
