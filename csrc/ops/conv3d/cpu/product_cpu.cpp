#include "ops/conv3d/cpu/product.h"

#include <algorithm>

#include "cpu/shuffle.h"
#include "cpu/tile.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

// As many rows as the registers hold: a vector for each sum, and an address for each row.
constexpr int tallest_tile(Lanes lanes, int columns) {
  const int spare =
      columns + (kVectorBytes == 16 && kVectorRegisters == 16 ? 2 : 1);  // SSE2 has no FMA
  const int rows = std::min(kVectorRegisters - spare, 24) / columns;
  return std::min(rows, lanes == Lanes::kTargets ? 12 : 9);
}

// `tiles` tiles of the product, from row `first` down.
template <class T, Lanes Kind, int Rows, int Columns>
void multiply_tiles(const Product<T>& product, int64_t first, int64_t tiles) {
  const int64_t b_step = product.b_step;
  const int64_t b_column = Kind == Lanes::kSources ? product.b_column : kLanes<T>;
  for (; tiles > 0; --tiles, first += Rows) {
    const T* rows[Rows];
#pragma GCC unroll 16
    for (int i = 0; i < Rows; ++i) rows[i] = product.a + product.rows[first + i];

    Tile<T, Rows, Columns> tile;
    const T* b = product.b;
    for (const int64_t *step = product.steps, *end = step + product.depth; step != end; ++step) {
      Vec<T> right[Columns];
#pragma GCC unroll 4
      for (int j = 0; j < Columns; ++j) right[j] = load(b + j * b_column);
      b += b_step;
      const int64_t offset = *step;
      Vec<T> left{};
      tile.for_each([&](int i, int j, Vec<T>& sum) __attribute__((always_inline)) {
        if (j == 0)
          left = Kind == Lanes::kTargets ? broadcast(rows[i][offset]) : load(rows[i] + offset);
        add_in_turn(sum, left, right[j]);
      });
    }

    T* const c = product.c;
    const int64_t* const c_rows = product.c_rows + first;
    const T* const bias = product.bias;
    const bool accumulate = product.accumulate;
    if constexpr (Kind == Lanes::kSources) {
      tile.for_each([&](int i, int j, Vec<T>& sum) __attribute__((always_inline)) {
        T& result = c[c_rows[i] + j];
        result = sum_lanes(sum) + (accumulate ? result : bias ? bias[j] : 0);
      });
    } else {
      if (accumulate) {
        tile.for_each([&](int i, int j, Vec<T>& sum) __attribute__((always_inline)) {
          sum += load(c + c_rows[i] + j * kLanes<T>);
        });
      } else if (bias) {
        tile.for_each([&](int, int j, Vec<T>& sum)
                          __attribute__((always_inline)) { sum += load(bias + j * kLanes<T>); });
      }
      T* row = nullptr;
      tile.for_each([&](int i, int j, Vec<T>& sum) __attribute__((always_inline)) {
        if (j == 0) row = c + c_rows[i];
        store(row + j * kLanes<T>, sum);
      });
    }
    if (product.lookahead) product.lookahead->advance(Rows * Columns * product.depth);
  }
}

// The rows from `first` down, in tiles of `Rows` and then of halves of that.
template <class T, Lanes Kind, int Rows, int Columns>
void multiply_halving(const Product<T>& product, int64_t first) {
  const int64_t tiles = (product.row_count - first) / Rows;
  multiply_tiles<T, Kind, Rows, Columns>(product, first, tiles);
  if constexpr (Rows > 1)
    multiply_halving<T, Kind, Rows / 2, Columns>(product, first + tiles * Rows);
}

// Matrix products often have few rows. Those are shared evenly, since a very low tile is slow.
template <class T, int Columns, int... Row>
void multiply_evenly(const Product<T>& product, std::integer_sequence<int, Row...>) {
  static constexpr std::array kByHeight{&multiply_tiles<T, Lanes::kTargets, Row + 1, Columns>...};
  const int64_t tiles = ceil_div(product.row_count, sizeof...(Row));
  if (tiles == 1) return kByHeight[product.row_count - 1](product, 0, 1);
  const int64_t lower = product.row_count / tiles, taller = product.row_count % tiles;
  if (taller > 0) kByHeight[lower](product, 0, taller);
  kByHeight[lower - 1](product, taller * (lower + 1), tiles - taller);
}

template <class T, Lanes Kind, int Columns>
void multiply_run(const Product<T>& product) {
  if constexpr (Columns > 1) {
    if (product.columns < Columns) return multiply_run<T, Kind, Columns - 1>(product);
  }
  constexpr int kTallest = tallest_tile(Kind, Columns);
  if constexpr (Kind == Lanes::kTargets) {
    multiply_evenly<T, Columns>(product, std::make_integer_sequence<int, kTallest>{});
  } else {
    multiply_halving<T, Kind, kTallest, Columns>(product, 0);
  }
}

template <class T>
void multiply_run(const Product<T>& product) {
  switch (product.lanes) {
    case Lanes::kTargets:
      return multiply_run<T, Lanes::kTargets, kMaxTargetColumns>(product);
    case Lanes::kSources:
      return multiply_run<T, Lanes::kSources, kMaxColumns>(product);
    case Lanes::kGroups:
      return multiply_run<T, Lanes::kGroups, 1>(product);
  }
}

}  // namespace

template <class T>
void multiply(const Product<T>& product, int64_t run) {
  if (run == 0) run = run_for(product.columns);
  for_each_run(product, run, [](const Product<T>& part) { multiply_run(part); });
}

template void multiply(const Product<float>&, int64_t);
template void multiply(const Product<double>&, int64_t);

}  // namespace torchops::TORCHOPS_TARGET
