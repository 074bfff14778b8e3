#include <algorithm>

#include "ops/fft_conv/cpu/transform.h"
#include "ops/fft_conv/fft_conv.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

constexpr int64_t kGrain = 1 << 13;  // elements

// The box of elements that one tile shares with its signal.
struct Overlap {
  int64_t batch, channel;
  int64_t in_tile = 0, in_signal = 0;  // its first element
  int64_t counts[3], tile_strides[3];

  Overlap(const Tiling& tiling, int64_t index) {
    int64_t rest = (tiling.first + index) / tiling.channels, pitch = 1;
    channel = (tiling.first + index) % tiling.channels;
    for (int d = 2; d >= 0; --d) {
      const TileAxis& axis = tiling.axes[d];
      const int64_t origin = rest % axis.tiles * axis.step - axis.offset;
      const int64_t begin = std::max<int64_t>(-origin, 0);
      counts[d] = std::max<int64_t>(std::min(axis.count, axis.length - origin) - begin, 0);
      tile_strides[d] = axis.spacing * pitch;
      if (counts[d] > 0) {
        in_tile += begin * tile_strides[d];
        in_signal += (origin + begin) * axis.stride;
      }
      pitch *= axis.size;
      rest /= axis.tiles;
    }
    batch = rest;
    in_signal += batch * tiling.batch_stride + channel * tiling.channel_stride;
  }

  // Calls visit(offset in the tile, offset in the signal) at the start of each row.
  template <class Visit>
  void for_each_row(const Tiling& tiling, Visit visit) const {
    for (int64_t i = 0; i < counts[0]; ++i) {
      for (int64_t j = 0; j < counts[1]; ++j) {
        visit(in_tile + i * tile_strides[0] + j * tile_strides[1],
              in_signal + i * tiling.axes[0].stride + j * tiling.axes[1].stride);
      }
    }
  }
};

// target = or += source + bias
template <class T>
TORCHOPS_INLINE void move_row(const T* source, int64_t source_stride, int64_t count, T bias,
                              bool add, T* target, int64_t target_stride) {
  int64_t j = 0;
  if (source_stride == 1 && target_stride == 1) {
    for (; j + kLanes<T> <= count; j += kLanes<T>) {
      const Vec<T> value = load(source + j) + bias;
      store(target + j, add ? value + load(target + j) : value);
    }
  }
  for (; j < count; ++j) {
    const T value = source[j * source_stride] + bias;
    target[j * target_stride] = add ? value + target[j * target_stride] : value;
  }
}

template <class T>
void cut_tile(const Tiling& tiling, const Overlap& box, const T* signal, int64_t length, T* tile) {
  const bool is_one_run = box.counts[0] * box.counts[1] == 1 && box.tile_strides[2] == 1;
  std::fill(tile, tile + (is_one_run ? box.in_tile : length), T{});
  if (is_one_run) std::fill(tile + box.in_tile + box.counts[2], tile + length, T{});
  box.for_each_row(tiling, [&](int64_t in_tile, int64_t in_signal) {
    move_row(signal + in_signal, tiling.axes[2].stride, box.counts[2], T{}, false, tile + in_tile,
             box.tile_strides[2]);
  });
}

template <class T>
void paste_tile(const Tiling& tiling, const Overlap& box, const T* tile, const T* bias, bool add,
                T* signal) {
  const T shift = bias ? bias[box.channel] : 0;
  box.for_each_row(tiling, [&](int64_t in_tile, int64_t in_signal) {
    move_row(tile + in_tile, box.tile_strides[2], box.counts[2], shift, add, signal + in_signal,
             tiling.axes[2].stride);
  });
}

// Calls body(index, room for a tile).
template <class T, class Body>
void for_each_tile(const Tiling& tiling, int64_t length, Body body) {
  cpu::parallel_for(tiling.count, ceil_div(kGrain, length), [&](int64_t begin, int64_t end) {
    const cpu::Buffer<T> tile(length);
    for (int64_t index = begin; index < end; ++index) body(index, tile.data());
  });
}

}  // namespace

template <class T>
void cut_spectra(const Tiling& tiling, int64_t length, const T* signal, T* spectra) {
  const auto transform = Transform<T>::of(length);
  for_each_tile<T>(tiling, length, [&](int64_t index, T* tile) {
    cut_tile(tiling, {tiling, index}, signal, length, tile);
    transform->forward(tile, spectra + index * length);
  });
}

template <class T>
void paste_spectra(const Tiling& tiling, int64_t length, const T* spectra, const T* bias, bool add,
                   T* signal) {
  const auto transform = Transform<T>::of(length);
  const cpu::Buffer<T> waiting(add ? tiling.count * length : 0);
  for_each_tile<T>(tiling, length, [&](int64_t index, T* tile) {
    transform->inverse(spectra + index * length, add ? &waiting[index * length] : tile);
    if (!add) paste_tile(tiling, {tiling, index}, tile, bias, false, signal);
  });
  if (!add) return;
  // Tiles that add may overlap, so all those of one channel go to one thread, in order.
  const int64_t channels = std::min(tiling.channels, tiling.count);
  const int64_t threads = cpu::threads_for(tiling.count * length, 4 * kGrain);
  cpu::parallel_tasks(channels, threads, [&](int64_t first) {
    for (int64_t index = first; index < tiling.count; index += channels) {
      paste_tile(tiling, {tiling, index}, &waiting[index * length], bias, true, signal);
    }
  });
}

#define TORCHOPS_INSTANTIATE(T)                                    \
  template void cut_spectra(const Tiling&, int64_t, const T*, T*); \
  template void paste_spectra(const Tiling&, int64_t, const T*, const T*, bool, T*);
TORCHOPS_INSTANTIATE(float)
TORCHOPS_INSTANTIATE(double)

}  // namespace torchops::TORCHOPS_TARGET
