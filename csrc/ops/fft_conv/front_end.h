// The checks of fft_conv's native steps. The op that strings them together is in Python.
#pragma once

#include <vector>

#include "core/tensor.h"
#include "ops/fft_conv/fft_conv.h"

namespace torchops::tiling {

using Numbers = std::vector<int64_t>;

constexpr Checks check("fft_conv");

// `grid` has the first six fields of a TileAxis for each axis of the signal after (batch, channel).
inline Tiling checked_tiling(const Tensor& signal, const Numbers& grid, int64_t first,
                             int64_t count) {
  const int64_t rank = signal.dim() - 2;
  check(1 <= rank && rank <= 3 && static_cast<int64_t>(grid.size()) == 6 * rank, "the grid ",
        ShowSizes{grid}, " does not suit a signal of shape ", ShowSizes{signal.sizes()});
  Tiling tiling{{}, signal.size(1), signal.stride(0), signal.stride(1), first, count};
  int64_t total = checked_product(check, {signal.size(0), signal.size(1)});
  for (int64_t d = 0; d < rank; ++d) {
    const int64_t* n = &grid[6 * d];
    TileAxis axis{n[0], n[1], n[2], n[3], n[4], n[5], signal.size(2 + d), signal.stride(2 + d)};
    constexpr int64_t kFar = int64_t{1} << 60;  // sums of a few of these cannot overflow
    check(axis.count > 0 && axis.spacing > 0 &&
              checked_product(check, {axis.count - 1, axis.spacing}) < axis.size &&
              checked_product(check, {axis.tiles, axis.step}) < kFar && 0 <= axis.offset &&
              axis.offset < kFar && axis.length < kFar,
          "the grid ", ShowSizes{grid}, " is not valid");
    total = checked_product(check, {total, axis.tiles});
    if (axis.count == 1) axis.spacing = 1;
    tiling.axes[3 - rank + d] = axis;
  }
  check(first >= 0 && count >= 0 && count <= total - first, "cannot take ", count, " tiles from ",
        first, " on, of ", total);
  return tiling;
}

inline void check_bias(const OptionalTensor& bias, const Tensor& signal) {
  if (!bias) return;
  check_operand(check, "bias", *bias, {signal.size(1)}, signal.scalar_type(), signal);
  check(bias->is_contiguous(), "bias must be contiguous");
}

// A value for each of the first `count` tiles of a signal.
inline void check_loudness(const Tensor& loudness, const Tensor& signal, int64_t count) {
  check_dtype(check, "loudness", loudness, signal.scalar_type());
  check_same_device(check, "loudness", loudness, signal);
  check(loudness.is_contiguous() && loudness.numel() >= count, "loudness must be ", count,
        " adjacent values");
}

inline Numbers tiles_shape(const Numbers& grid, int64_t count) {
  Numbers shape{count};
  for (size_t field = 0; field < grid.size(); field += 6) shape.push_back(grid[field]);
  return shape;
}

template <class Backend>
Tensor cut(const Tensor& signal, Numbers grid, int64_t first, int64_t count) {
  const Tiling tiling = checked_tiling(signal, grid, first, count);
  return dispatch_wide_float(check, "signal", signal.scalar_type(), [&]<class T>() {
    Tensor tiles = empty(check, tiles_shape(grid, count), signal.scalar_type(), device_of(signal));
    if (count > 0) Backend::cut(device_of(signal), tiling, read<T>(signal), write<T>(tiles));
    return tiles;
  });
}

template <class Backend>
void paste(const Tensor& signal, const Tensor& tiles, const OptionalTensor& bias, Numbers grid,
           int64_t first, bool add) {
  const Tiling tiling = checked_tiling(signal, grid, first, tiles.dim() ? tiles.size(0) : 0);
  check_operand(check, "tiles", tiles, tiles_shape(grid, tiling.count), signal.scalar_type(),
                signal);
  check_bias(bias, signal);
  if (tiling.count == 0) return;
  const Tensor dense = contiguous(check, tiles);
  dispatch_wide_float(check, "signal", signal.scalar_type(), [&]<class T>() {
    Backend::paste(device_of(signal), tiling, read<T>(dense), read<T>(bias), add, write<T>(signal));
  });
}

// Tensor.new_empty, on huge pages when large.
inline Tensor new_empty(const Tensor& like, Numbers shape) {
  return empty(check, shape, like.scalar_type(), device_of(like));
}

template <class Backend>
void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("_cut_tiles", boxed<cut<Backend>>);
  library.impl("_paste_tiles", boxed<paste<Backend>>);
  library.impl("_new_empty", boxed<new_empty>);
}

}  // namespace torchops::tiling
