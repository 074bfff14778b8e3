// Products with the transpose of a matrix that is read in place, for more rows than one tile of
// dots.h holds. A vector is a few rows side by side, each with a chunk of 16 bytes of the depth.
// The rows are few and cheap to pack so. Each chunk of a weight is broadcast from where it lies.
#pragma once

#include "cpu/shuffle.h"
#include "ops/lstm/cpu/dots.h"

namespace torchops::TORCHOPS_TARGET {

inline constexpr int kRowsPerVector = kVectorBytes / 16;
template <class T>
inline constexpr int kChunk = 16 / sizeof(T);

// The sums must be long enough to repay the packing. All rows take one way, so that equal sequences
// of a batch get equal bits.
constexpr bool suits_lanes(int64_t rows, int64_t depth) {
  const bool fills_vectors = 4 * rows >= 3 * round_up(rows, kRowsPerVector);
  return kRowsPerVector > 1 && rows > kDotTileRows && fills_vectors && depth >= 64;
}

template <class T>
constexpr int64_t size_in_lanes(int64_t rows, int64_t depth) {
  return round_up(rows, kRowsPerVector) * round_up(depth, kChunk<T>);
}

// The first `count` elements of a chunk, and zeros.
template <class T>
TORCHOPS_INLINE Vec<T, kChunk<T>> load_chunk(const T* source, int64_t count) {
  Vec<T, kChunk<T>> chunk{};
  count >= kChunk<T> ? std::memcpy(&chunk, source, sizeof chunk)
                     : std::memcpy(&chunk, source, count * sizeof(T) % sizeof chunk);
  return chunk;
}

template <class T>
TORCHOPS_INLINE Vec<T> repeated(Vec<T, kChunk<T>> chunk) {
#if defined(__AVX512F__)
  return (Vec<T>)_mm512_broadcast_f32x4((__m128)chunk);
#elif defined(__AVX2__)
  return (Vec<T>)_mm256_broadcastsi128_si256((__m128i)chunk);
#else
  return chunk;
#endif
}

// Vector after vector of rows, each through the whole depth.
template <class T>
void pack_into_lanes(MatrixView<const T> a, int64_t rows, int64_t depth, T* packed) {
  for (int64_t row = 0; row < round_up(rows, kRowsPerVector); ++row) {
    const T* source = &a(std::min(row, rows - 1), 0);
    T* target = packed + size_in_lanes<T>(row - row % kRowsPerVector, depth) +
                row % kRowsPerVector * kChunk<T>;
    for (int64_t k = 0; k < depth; k += kChunk<T>, target += kLanes<T>) {
      const auto chunk = load_chunk(source + k, depth - k);
      std::memcpy(target, &chunk, sizeof chunk);
    }
  }
}

inline constexpr int kLaneTileColumns = 4, kLaneTileVectors = kTileRows;

// Lane j of each chunk of the result is the sum of that chunk of sums[j].
template <class T>
TORCHOPS_INLINE Vec<T> sum_chunks(const Vec<T>* sums) {
  const auto merge = []<int Bit>(Vec<T> a, Vec<T> b) __attribute__((always_inline)) {
    return shuffle(a, b, [](int lane) { return lane & Bit ? kLanes<T> + lane : lane; }) +
           shuffle(a, b, [](int lane) { return (lane ^ Bit) + (lane & Bit ? kLanes<T> : 0); });
  };
  const Vec<T> low = merge.template operator()<1>(sums[0], sums[1]);
  if constexpr (kChunk<T> == 2)
    return low;
  else
    return merge.template operator()<2>(low, merge.template operator()<1>(sums[2], sums[3]));
}

// `Vectors` of packed rows times four rows of weights, of which `count` exist, to rows of
// kPanelWidth. With `Fetches`, as many weights are meanwhile brought in from `upcoming`.
template <class T, int Vectors, bool Fetches>
void lane_tile(const T* packed, const T* weights, int64_t count, int64_t depth, const T* upcoming,
               T* target) {
  const T* columns[kLaneTileColumns];
  for (int i = 0; i < kLaneTileColumns; ++i) columns[i] = weights + (i < count ? i : 0) * depth;
  const int64_t stride = size_in_lanes<T>(kRowsPerVector, depth);
  Vec<T> sums[Vectors][kLaneTileColumns] = {};
  const auto add = [&](int64_t k, int64_t left) __attribute__((always_inline)) {
    Vec<T> rows[Vectors];
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) rows[v] = load(packed + v * stride + k * kRowsPerVector);
#pragma GCC unroll 4
    for (int i = 0; i < kLaneTileColumns; ++i) {
      const Vec<T> weight = repeated<T>(load_chunk(columns[i] + k, left));
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) add_in_turn(sums[v][i], weight, rows[v]);
    }
  };
  // The last, short chunk goes first: its call of memcpy would make the sums live in memory.
  const int64_t whole = depth - depth % kChunk<T>;
  if (whole < depth) add(whole, depth - whole);
#pragma GCC unroll 2
  for (int64_t k = 0; k < whole; k += kChunk<T>) {
    if (Fetches) __builtin_prefetch(upcoming + k * kLaneTileColumns, /*write=*/0, /*level=*/2);
    add(k, kChunk<T>);
  }
#pragma GCC unroll 8
  for (int v = 0; v < Vectors; ++v) {
#pragma GCC unroll 2
    for (int i = 0; i < kLaneTileColumns; i += kChunk<T>) {
      T totals[kLanes<T>];
      store(totals, sum_chunks<T>(sums[v] + i));
      for (int row = 0; row < kRowsPerVector; ++row) {
        std::memcpy(target + (v * kRowsPerVector + row) * kPanelWidth<T> + i,
                    totals + row * kChunk<T>, 16);
      }
    }
  }
}

// As dot_panel, for rows that pack_into_lanes has packed. `target` has room for whole vectors of
// them.
template <class T>
void lane_panel(int64_t rows, const T* packed, const DotPanel<T>& panel, T* target) {
  static constexpr auto kTiles = []<int... Shape>(std::integer_sequence<int, Shape...>) {
    return std::array{&lane_tile<T, Shape / 2 + 1, Shape % 2>...};
  }(std::make_integer_sequence<int, 2 * kLaneTileVectors>{});
  const auto weights_of = [&](int column) {  // past the last, those of the next panel
    const int lane = column % kLanes<T> + column / kPanelWidth<T> * kLanes<T>;
    return panel.weights[column / kLanes<T> % kPanelVectors] + lane * panel.depth;
  };
  const int64_t vectors = ceil_div(rows, kRowsPerVector);
  const int tiles = ceil_div(vectors, kLaneTileVectors), fewer = vectors / tiles,
            wider = vectors % tiles;
  for (int column = 0; column < kPanelWidth<T>; column += kLaneTileColumns) {
    const int64_t count = panel.counts[column / kLanes<T>] - column % kLanes<T>;
    for (int tile = 0, row = 0; tile < tiles; ++tile) {
      const int width = fewer + (tile < wider);
      kTiles[2 * (width - 1) + (tile == 0)](packed + size_in_lanes<T>(row, panel.depth),
                                            weights_of(count > 0 ? column : 0), count, panel.depth,
                                            weights_of(column + kLaneTileColumns),
                                            target + row * kPanelWidth<T> + column);
      row += width * kRowsPerVector;
    }
  }
}

}  // namespace torchops::TORCHOPS_TARGET
