#include "ops/conv3d/cpu/direct/window.h"

#include <algorithm>

#include "cpu/tile.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

// sums[l][i] += sum over t of lines[l][offset + i + t] b[t], counted in vectors.
template <int Steps, class T, int Lines, int Length>
TORCHOPS_INLINE void slide(Tile<T, Lines, Length>& tile, const T* const (&lines)[Lines],
                           int64_t offset, const T* b) {
  Vec<T> right[Steps];
#pragma GCC unroll 8
  for (int t = 0; t < Steps; ++t) right[t] = load(b + t * kLanes<T>);
#pragma GCC unroll 8
  for (int l = 0; l < Lines; ++l) {
#pragma GCC unroll 32
    for (int x = 0; x < Length + Steps - 1; ++x) {
      Vec<T> left = load(lines[l] + offset + x * kLanes<T>);
#if defined(__x86_64__)
      asm("" : "+v"(left));  // or the load is repeated in every FMA
#endif
#pragma GCC unroll 8
      for (int t = 0; t < Steps; ++t) {
        if (0 <= x - t && x - t < Length) add_in_turn(tile.sums[l][x - t], left, right[t]);
      }
    }
  }
}

// The rows of a tile are neighbours in c too.
template <class T, int Lines, int Length>
TORCHOPS_INLINE void finish(Tile<T, Lines, Length>& tile, const Product<T>& product, int64_t row) {
  T* const c = product.c + product.c_rows[row];
  const Vec<T> bias = product.bias ? load(product.bias) : Vec<T>{};
  const bool accumulate = product.accumulate;
  tile.for_each([&](int l, int i, Vec<T>& sum) __attribute__((always_inline)) {
    T* const result = c + (l * Length + i) * kLanes<T>;
    store(result, sum + (accumulate ? load(result) : bias));
  });
  if (product.lookahead) product.lookahead->advance(Lines * Length * product.depth);
}

// Covers the voxels [row, end) of a line with the longest tiles that fit.
template <class T, int Window, int Length, int... Shorter>
void slide_taps_along(const Product<T>& product, int64_t row, int64_t end) {
  if constexpr (Length + Window <= kVectorRegisters) {
    for (; row + Length <= end; row += Length) {
      Tile<T, 1, Length> tile;
      const T* const line[] = {product.a + product.rows[row]};
      for (int64_t k = 0; k < product.depth; k += Window) {
        slide<Window>(tile, line, product.steps[k], product.b + k * kLanes<T>);
      }
      finish(tile, product, row);
    }
  }
  if constexpr (Length > 1) {
    if (row < end) slide_taps_along<T, Window, Shorter...>(product, row, end);
  }
}

// `Lines` lines of taps at a time from `row` on, then the rest singly.
template <class T, int Window, int Lines>
void slide_voxels_from(const Product<T>& product, int64_t row, int64_t line) {
  constexpr int kSteps = 4;
  for (; row + Lines * Window <= product.row_count; row += Lines * Window) {
    Tile<T, Lines, Window> tile;
    const T* lines[Lines];
    for (int l = 0; l < Lines; ++l) lines[l] = product.a + product.rows[row + l * Window];
    const T* b = product.b;
    for (int64_t k = 0; k < product.depth; k += line) {
      int64_t offset = product.steps[k], left = line;
      for (; left >= kSteps;
           left -= kSteps, offset += kSteps * kLanes<T>, b += kSteps * kLanes<T>) {
        slide<kSteps>(tile, lines, offset, b);
      }
      for (; left > 0; --left, offset += kLanes<T>, b += kLanes<T>)
        slide<1>(tile, lines, offset, b);
    }
    finish(tile, product, row);
  }
  if constexpr (Lines > 1) slide_voxels_from<T, Window, 1>(product, row, line);
}

template <class Body>
void with_window(int64_t window, Body body) {
  if (window == 3) return body.template operator()<3>();
  if (window == 5) return body.template operator()<5>();
  body.template operator()<7>();
}

}  // namespace

template <class T>
void slide_taps(const Product<T>& product, int64_t line, int64_t window, int64_t run) {
  with_window(window, [&]<int Window>() {
    for_each_run(product, round_up(run, Window), [&](const Product<T>& part) {
      for (int64_t row = 0; row < part.row_count; row += line) {
        slide_taps_along<T, Window, 16, 12, 8, 6, 3, 1>(part, row, row + line);
      }
    });
  });
}

template <class T>
void slide_voxels(const Product<T>& product, int64_t line, int64_t window, int64_t run) {
  with_window(window, [&]<int Window>() {
    constexpr int kLines = std::min(3, (kVectorRegisters - 5) / Window);
    for_each_run(product, round_up(run, line), [&](const Product<T>& part) {
      slide_voxels_from<T, Window, kLines>(part, 0, line);
    });
  });
}

template void slide_taps(const Product<float>&, int64_t, int64_t, int64_t);
template void slide_taps(const Product<double>&, int64_t, int64_t, int64_t);
template void slide_voxels(const Product<float>&, int64_t, int64_t, int64_t);
template void slide_voxels(const Product<double>&, int64_t, int64_t, int64_t);

}  // namespace torchops::TORCHOPS_TARGET
