#include <algorithm>
#include <cmath>

#include "cpu/magnitude.h"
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

// Of the magnitudes in a tile, by lane.
template <class T>
struct Loudness {
  IntVec<T> peaks{};
  Vec<T> sums{};

  TORCHOPS_INLINE void add(Vec<T> values) {
    const IntVec<T> sizes = magnitudes(values);
    peaks = max(peaks, sizes), sums += (Vec<T>)sizes;
  }

  // The mean square is at most the mean times the peak.
  T of(int64_t length) const {
    const T peak = std::bit_cast<T>(max_lanes(peaks));
    if (!(0 < peak && peak < kInfinity<T>)) return peak;
    const T mean = std::min(sum_lanes(sums) / length / peak, T{1});
    return std::max(peak * std::max(std::sqrt(mean), T{0.25}),
                    std::numeric_limits<T>::denorm_min());
  }
};

template <class T>
TORCHOPS_INLINE void cut_row(const T* source, int64_t source_stride, int64_t count, T* target,
                             int64_t target_stride, Loudness<T>& loudness) {
  if (source_stride != 1 || target_stride != 1 || count < kLanes<T>) {
    for (int64_t j = 0; j < count; ++j) {
      loudness.add(Vec<T>{target[j * target_stride] = source[j * source_stride]});
    }
    return;
  }
  const auto move = [&](int64_t j) {
    const Vec<T> values = load(source + j);
    store(target + j, values);
    return values;
  };
  for (int64_t j = 0; j < count - kLanes<T>; j += kLanes<T>) loudness.add(move(j));
  loudness.add(move(count - kLanes<T>));  // which steps back to be a whole vector
}

// target = or += source + bias
template <class T>
TORCHOPS_INLINE void paste_row(const T* source, int64_t source_stride, int64_t count, T bias,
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

// Returns its loudness.
template <class T>
T cut_tile(const Tiling& tiling, const Overlap& box, const T* signal, int64_t length, T* tile) {
  const bool is_one_run = box.counts[0] * box.counts[1] == 1 && box.tile_strides[2] == 1;
  std::fill(tile, tile + (is_one_run ? box.in_tile : length), T{});
  if (is_one_run) std::fill(tile + box.in_tile + box.counts[2], tile + length, T{});
  Loudness<T> loudness;
  box.for_each_row(tiling, [&](int64_t in_tile, int64_t in_signal) {
    cut_row(signal + in_signal, tiling.axes[2].stride, box.counts[2], tile + in_tile,
            box.tile_strides[2], loudness);
  });
  return loudness.of(length);
}

template <class T>
void paste_tile(const Tiling& tiling, const Overlap& box, const T* tile, const T* bias, bool add,
                T* signal) {
  const T shift = bias ? bias[box.channel] : 0;
  box.for_each_row(tiling, [&](int64_t in_tile, int64_t in_signal) {
    paste_row(tile + in_tile, box.tile_strides[2], box.counts[2], shift, add, signal + in_signal,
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
void cut_spectra(const Tiling& tiling, int64_t length, const T* signal, T* spectra, T* loudness) {
  const auto transform = Transform<T>::of(length);
  for_each_tile<T>(tiling, length, [&](int64_t index, T* tile) {
    loudness[tiling.first + index] = cut_tile(tiling, {tiling, index}, signal, length, tile);
    transform->forward(tile, spectra + index * length);
  });
}

template <class T>
void paste_spectra(const Tiling& tiling, int64_t length, const T* spectra, const T* bias, bool add,
                   T* signal) {
  const auto transform = Transform<T>::of(length);
  if (!add) {
    return for_each_tile<T>(tiling, length, [&](int64_t index, T* tile) {
      transform->inverse(spectra + index * length, tile);
      paste_tile(tiling, {tiling, index}, tile, bias, false, signal);
    });
  }
  // Tiles that add may overlap, so all those of one channel go to one thread, in order.
  const int64_t channels = std::min(tiling.channels, tiling.count);
  const int64_t threads = cpu::threads_for(tiling.count * length, 4 * kGrain);
  // With too few channels to share out, the transforms are shared first, and wait in memory.
  const bool waits = channels % threads != 0 && channels < 8 * threads;
  const cpu::Buffer<T> waiting(waits ? tiling.count * length : 0);
  cpu::parallel_for(waits ? tiling.count : 0, ceil_div(kGrain, length),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t index = begin; index < end; ++index) {
                        transform->inverse(spectra + index * length, &waiting[index * length]);
                      }
                    });
  cpu::parallel_for(channels, ceil_div(channels, threads), [&](int64_t begin, int64_t end) {
    const cpu::Buffer<T> own(waits ? 0 : length);
    for (int64_t row = 0; row < tiling.count; row += channels) {
      for (int64_t index = row + begin; index < std::min(row + end, tiling.count); ++index) {
        if (!waits) transform->inverse(spectra + index * length, own.data());
        const T* const tile = waits ? &waiting[index * length] : own.data();
        paste_tile(tiling, {tiling, index}, tile, bias, true, signal);
      }
    }
  });
}

#define TORCHOPS_INSTANTIATE(T)                                        \
  template void cut_spectra(const Tiling&, int64_t, const T*, T*, T*); \
  template void paste_spectra(const Tiling&, int64_t, const T*, const T*, bool, T*);
TORCHOPS_INSTANTIATE(float)
TORCHOPS_INSTANTIATE(double)

}  // namespace torchops::TORCHOPS_TARGET
