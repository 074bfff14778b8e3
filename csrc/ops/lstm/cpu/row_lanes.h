// Products with the transpose of a matrix that is read in place, for enough rows to fill a vector.
// The operands change roles: the lanes hold the rows, which are few and cheap to pack, and each
// weight is broadcast from where it lies. So a tile is a piece of the result's transpose.
#pragma once

#include "cpu/shuffle.h"
#include "ops/lstm/cpu/dots.h"

namespace torchops::TORCHOPS_TARGET {

// Whether the rows fill enough of their vectors. All of them take one way, so that equal sequences
// of a batch get equal bits.
template <class T>
constexpr bool suits_lanes(int64_t rows) {
  return kLanes<T> >= 4 && 5 * rows > 3 * round_up(rows, kLanes<T>);
}

// Transposes them into strips of kStripWidth rows, the last of which is only as wide as it must be.
template <class T>
void pack_into_lanes(MatrixView<const T> a, int64_t rows, int64_t depth, T* strips) {
  for (int64_t row = 0; row < rows; row += kStripWidth<T>) {
    const int64_t count = std::min(rows - row, kStripWidth<T>);
    pack_rows(a.from(row, 0).transposed(), depth, count,
              {strips + row * depth, round_up(count, kLanes<T>)});
  }
}

// A panel's product with one such strip.
template <class T, int Vectors>
class LaneProduct {
  static constexpr int kColumns = kPanelWidth<T>;
  static constexpr int kHeight = std::min(8, kTileRows* kPanelVectors / Vectors);
  static constexpr int kTiles = (kColumns - 1) / kHeight + 1;
  static constexpr int64_t kLine = 64 / sizeof(T);

 public:
  // To `rows` rows of kPanelWidth.
  static void run(int64_t rows, const T* strip, const DotPanel<T>& panel, T* target) {
    LaneProduct product(panel);
    [&]<int... Index>(std::integer_sequence<int, Index...>) {
      (product.template sum<(Index + 1) * kColumns / kTiles - Index * kColumns / kTiles>(
           Index * kColumns / kTiles, strip, panel.depth),
       ...);
    }(std::make_integer_sequence<int, kTiles>{});
    product.write(rows, target);
  }

 private:
  explicit LaneProduct(const DotPanel<T>& panel) {
    for (int column = 0; column < kColumns; ++column) {
      const int64_t j = column / kLanes<T>, lane = column % kLanes<T>;
      weights_[column] = panel.weights[j] + (lane < panel.counts[j] ? lane : 0) * panel.depth;
    }
    for (int i = 0; i < kHeight; ++i)
      weights_[kColumns + i] = weights_[i] + kLanes<T> * panel.depth;
  }

  // Meanwhile the weights of the next tile are fetched, a line of each for each line that is used.
  template <int Height>
  [[gnu::noinline]] void sum(int first, const T* strip, int64_t depth) {
    const T* weights[Height];
    std::copy_n(weights_ + first, Height, weights);
    Tile<T, Height, Vectors> tile;
    const auto add = [&](int64_t k) __attribute__((always_inline)) {
      Vec<T> right[Vectors], left{};
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) right[j] = load(strip + (k * Vectors + j) * kLanes<T>);
      tile.for_each([&](int i, int j, Vec<T>& sum) __attribute__((always_inline)) {
        if (j == 0) left = broadcast(weights[i][k]);
        add_in_turn(sum, left, right[j]);
      });
    };
    int64_t k = 0;
    while (k + kLine <= depth) {
#pragma GCC unroll 8
      for (int i = 0; i < kHeight; ++i)
        __builtin_prefetch(weights_[first + Height + i] + k, /*write=*/0, /*level=*/2);
#pragma GCC unroll 4
      for (int step = 0; step < kLine; ++step) add(k++);
    }
    for (; k < depth; ++k) add(k);
    tile.for_each([&](int i, int j, Vec<T> sum) { totals_[j][first + i] = sum; });
  }

  void write(int64_t rows, T* target) const {
    for (int64_t row = 0; row < rows; row += kLanes<T>) {
      for (int column = 0; column < kColumns; column += kLanes<T>) {
        Vec<T> square[kLanes<T>];
#pragma GCC unroll 16
        for (int i = 0; i < kLanes<T>; ++i) square[i] = totals_[row / kLanes<T>][column + i];
        transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes<T>; ++i) {
          if (row + i < rows) store(target + (row + i) * kColumns + column, square[i]);
        }
      }
    }
  }

  const T* weights_[kColumns + kHeight];  // of each column, and of the next panel's first
  Vec<T> totals_[Vectors][kColumns];
};

// As dot_panel, for rows that pack_into_lanes has packed.
template <class T>
void lane_panel(int64_t rows, const T* strips, const DotPanel<T>& panel, T* target) {
  static constexpr auto kKernels = []<int... Fewer>(std::integer_sequence<int, Fewer...>) {
    return std::array{&LaneProduct<T, Fewer + 1>::run...};
  }(std::make_integer_sequence<int, kStripVectors>{});
  for (int64_t row = 0; row < rows; row += kStripWidth<T>) {
    const int64_t count = std::min(rows - row, kStripWidth<T>);
    kKernels[(count - 1) / kLanes<T>](count, strips + row * panel.depth, panel,
                                      target + row * kPanelWidth<T>);
  }
}

}  // namespace torchops::TORCHOPS_TARGET
