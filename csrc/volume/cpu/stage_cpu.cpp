#include "volume/cpu/stage.h"

#include <algorithm>

#include "cpu/shuffle.h"
#include "volume/cpu/copy.h"
#include "volume/cpu/lookahead.h"
#include "volume/cpu/through_seam.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

template <class From, class To>
TORCHOPS_INLINE void copy_run(const From* from, To* to, int64_t count) {
  constexpr int kStep = kLanes<Compute<From>>;
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) store(to + i, load(from + i));
  if (i == count) return;
  if (i > 0) return store(to + count - kStep, load(from + count - kStep));
  store_first(to, load_first(from, count), count);
}

// to[j * to_stride + i] = from[i * from_stride + j] for j < `columns` and i < `filled`, with zeros
// from i = `rows` on. None of the three counts is over a vector.
template <class From, class To>
TORCHOPS_INLINE void transpose_square(const From* from, int64_t from_stride, To* to,
                                      int64_t to_stride, int64_t rows, int64_t columns,
                                      int64_t filled) {
  using T = Compute<From>;
  Vec<T> square[kLanes<T>];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<T>; ++i, from += from_stride) {
    square[i] = i < rows ? load_first(from, columns) : Vec<T>{};
  }
  transpose(square);
#pragma GCC unroll 16
  for (int j = 0; j < kLanes<T>; ++j, to += to_stride) {
    if (j < columns) store_first(to, square[j], filled);
  }
}

// The same for any counts.
template <class From, class To>
[[gnu::noinline]] void transpose_strip(const From* from, int64_t from_stride, To* to,
                                       int64_t to_stride, int64_t rows, int64_t columns,
                                       int64_t filled) {
  constexpr int64_t kSide = kLanes<Compute<From>>;
  for (int64_t i = 0; i < filled; i += kSide) {
    for (int64_t j = 0; j < columns; j += kSide) {
      // A last partial square steps back to be a whole one, where there is room.
      const int64_t row = rows == filled && rows >= kSide ? std::min(i, rows - kSide) : i;
      const int64_t column = columns >= kSide ? std::min(j, columns - kSide) : j;
      const From* source = from + row * from_stride + column;
      To* target = to + column * to_stride + row;
      if (rows - row >= kSide && columns >= kSide) {
        transpose_square(source, from_stride, target, to_stride, kSide, kSide, kSide);
      } else {
        transpose_square(source, from_stride, target, to_stride, rows - row, columns - column,
                         filled - row);
      }
    }
  }
}

// to[i] = from[2 i], touching nothing past the last of them.
template <class S, class T>
TORCHOPS_INLINE void read_every_other(const S* from, T* to, int64_t count) {
  for (int64_t i = 0, left = 2 * count - 1; i < count; i += kLanes<T>, left -= 2 * kLanes<T>) {
    const Vec<T> low = load_first(from + 2 * i, left);
    const Vec<T> high =
        left > kLanes<T> ? load_first(from + 2 * i + kLanes<T>, left - kLanes<T>) : low;
    store_first(to + i, shuffle(low, high, [](int lane) { return 2 * lane; }), count - i);
  }
}

// to[2 i] = from[i]. What lies between is stored back as it was, so it must be this thread's.
template <class S, class T>
TORCHOPS_INLINE void write_every_other(const T* from, S* to, int64_t count) {
  for (int64_t i = 0, length = 2 * count - 1; i < length; i += kLanes<T>) {
    const Vec<T> merged =
        shuffle(load_first(from + i / 2, count - i / 2), load_first(to + i, length - i),
                [](int lane) { return lane % 2 ? kLanes<T> + lane : lane / 2; });
    store_first(to + i, merged, length - i);
  }
}

template <class S, class T>
void read_planes(Copy copy, const S* tensor, T* buffer) {
  const int64_t plane = copy.cross(), channels = copy.channels;
  const Span line = copy.spans[0];
  copy.for_each_line(tensor, buffer, [=](const S* from, T* to) {
    if (plane)
      return transpose_strip(from, line.tensor, to, plane, line.count, channels, line.count);
    if (line.tensor == 2 && line.buffer == 1) return read_every_other(from, to, line.count);
    for (int64_t i = 0; i < line.count; ++i) to[i * line.buffer] = from[i * line.tensor];
  });
}

template <class S, class T>
void write_planes(Copy copy, S* tensor, const T* buffer) {
  const int64_t plane = copy.cross(), channels = copy.channels;
  const Span line = copy.spans[0];
  copy.for_each_line(tensor, buffer, [=](S* to, const T* from) {
    if (plane) return transpose_strip(from, plane, to, line.tensor, channels, line.count, channels);
    if (copy.skips_neighbours && line.buffer == 1) return write_every_other(from, to, line.count);
    for (int64_t i = 0; i < line.count; ++i) to[i * line.tensor] = S(from[i * line.buffer]);
  });
}

template <class S, class T>
void read_inside(const Copy& copy, const S* tensor, T* buffer) {
  const Span line = copy.spans[0];
  const int64_t channels = copy.channels, stride = copy.channel_stride, width = copy.width;
  if (copy.is_flat()) {
    copy.for_each_line(tensor, buffer,
                       [=](const S* from, T* to) { copy_run(from, to, line.count * width); });
  } else if (width == 1) {
    read_planes(copy, tensor, buffer);
  } else if (stride == 1) {
    copy.for_each_line(tensor, buffer, [=](const S* from, T* to) {
      for (int64_t i = 0; i < line.count; ++i, from += line.tensor, to += line.buffer) {
        for (int64_t c = 0; c < width; c += kLanes<T>) {
          const Vec<T> values = c < channels ? load_first(from + c, channels - c) : Vec<T>{};
          store_first(to + c, values, width - c);
        }
      }
    });
  } else if (copy.is_planar()) {
    // One vector of channels at a time: memory serves only so many streams well.
    for (int64_t c = 0; c < width; c += kLanes<T>) {
      const int64_t filled = std::min<int64_t>(kLanes<T>, width - c);
      const int64_t rows = std::clamp<int64_t>(channels - c, 0, filled);
      copy.for_each_line(tensor + c * stride, buffer + c, [=](const S* from, T* to) {
        transpose_strip(from, stride, to, line.buffer, rows, line.count, filled);
      });
    }
  } else {
    copy.for_each_line(tensor, buffer, [=](const S* from, T* to) {
      for (int64_t i = 0; i < line.count; ++i, from += line.tensor, to += line.buffer) {
#pragma GCC unroll 4
        for (int64_t c = 0; c < channels; ++c) to[c] = from[c * stride];
        zero_run(to + channels, width - channels);
      }
    });
  }
}

template <class S, class T>
void stream_inside(const Copy& copy, S* tensor, const T* buffer) {
  const Span line = copy.spans[0];
  copy.for_each_line(tensor, buffer, [=, channels = copy.channels](S* to, const T* from) {
    for (int64_t i = 0; i < line.count; ++i, to += line.tensor, from += line.buffer) {
      for (int64_t c = 0; c < channels; c += kLanes<T>) stream(to + c, load(from + c));
    }
  });
  finish_streaming();
}

template <class S, class T>
void write_inside(const Copy& copy, S* tensor, const T* buffer) {
  const Span line = copy.spans[0];
  const int64_t channels = copy.channels, stride = copy.channel_stride;
  if (copy.is_flat()) {
    copy.for_each_line(tensor, buffer,
                       [=](S* to, const T* from) { copy_run(from, to, line.count * channels); });
  } else if (copy.width == 1) {
    write_planes(copy, tensor, buffer);
  } else if (stride == 1) {
    copy.for_each_line(tensor, buffer, [=](S* to, const T* from) {
      int64_t i = 0;
      // Where voxels are short and adjacent, each overwrites what the last one's vector spilled.
      if (line.tensor == channels && channels < kLanes<T> && copy.width >= kLanes<T>) {
        for (; (line.count - i) * channels >= kLanes<T>; ++i)
          store(to + i * channels, load(from + i * line.buffer));
      }
      for (; i < line.count; ++i) copy_run(from + i * line.buffer, to + i * line.tensor, channels);
    });
  } else if (copy.is_planar()) {
    for (int64_t c = 0; c < channels; c += kLanes<T>) {
      const int64_t columns = std::min<int64_t>(kLanes<T>, channels - c);
      copy.for_each_line(tensor + c * stride, buffer + c, [=](S* to, const T* from) {
        transpose_strip(from, line.buffer, to, stride, line.count, columns, line.count);
      });
    }
  } else {
    copy.for_each_line(tensor, buffer, [=](S* to, const T* from) {
      for (int64_t i = 0; i < line.count; ++i, to += line.tensor, from += line.buffer) {
#pragma GCC unroll 4
        for (int64_t c = 0; c < channels; ++c) to[c * stride] = S(from[c]);
      }
    });
  }
}

// Calls body(data) with the volume's data as a pointer to its own type.
template <class T, class Body>
void with_elements(const Volume& volume, Body body) {
  if constexpr (std::is_same_v<T, float>) {
    if (volume.element == Element::kBFloat16) return body(static_cast<BFloat16*>(volume.data));
    if (volume.element == Element::kHalf) return body(static_cast<Half*>(volume.data));
  }
  body(static_cast<T*>(volume.data));
}

}  // namespace

template <class T>
void read_box(const Volume& volume, const Box& box, const Staged<T>& staged) {
  if (volume.fused.seam) return read_through_seam(volume, box, staged);
  const Copy copy(volume, box, staged);
  zero_outside(copy, box.size, volume.batch, staged);
  if (copy.empty()) return;
  with_elements<T>(volume, [&](const auto* data) { read_inside(copy, data, staged.data); });
}

template <class T>
void write_box(const Volume& volume, const Box& box, const Staged<T>& staged) {
  const Copy copy(volume, box, staged);
  if (copy.empty()) return;
  if (volume.fused.seam) finish_in_seam(volume, box, staged);
  with_elements<T>(volume, [&]<class S>(S* data) {
    if (is_streamed<T>(volume)) return stream_inside(copy, data, staged.data);
    write_inside(copy, data, staged.data);
  });
}

void Lookahead::add(const Volume& volume, const Box& box) {
  if (!volume.data) {
    return for_each_piece(volume,
                          [&](const PiecePart& part) { add(part.stored, part.source_of(box)); });
  }
  constexpr int64_t kLine = 64;
  const int64_t bytes = volume.element == Element::kDouble  ? 8
                        : volume.element == Element::kFloat ? 4
                                                            : 2;
  // With the volume's own strides for a buffer, loops join wherever the volume lets them.
  Copy copy(volume, box, Staged<char>{nullptr, 0, volume.strides, volume.batch_stride});
  if (copy.empty()) return;
  // Of a line's voxels and its channels, the pair with the shorter stride comes first.
  Span near = copy.spans[0], far{copy.channels, copy.channel_stride, 0};
  if (far.count == 1) far = std::exchange(copy.spans[1], {1, 0, 0});
  if (near.count == 1 || (far.count > 1 && far.tensor < near.tensor)) std::swap(near, far);
  if (far.tensor <= near.count * near.tensor) {
    near = {(far.count - 1) * far.tensor + (near.count - 1) * near.tensor + 1, 1, 0};
    far.count = 1;
  }
  if (near.tensor * bytes > kLine) return;
  const int64_t lines = ceil_div(((near.count - 1) * near.tensor + 1) * bytes, kLine);
  copy.for_each_line(int64_t{0}, int64_t{0}, [&](int64_t offset, int64_t) {
    const char* first = static_cast<const char*>(volume.data) + offset * bytes;
    if (lines < far.count && lines <= 4) {
      for (int64_t i = 0; i < lines; ++i)
        runs_.push_back({first + i * kLine, far.count, far.tensor * bytes});
    } else {
      for (int64_t i = 0; i < far.count; ++i)
        runs_.push_back({first + i * far.tensor * bytes, lines, kLine});
    }
    rate_ += lines * far.count / work_;
  });
}

template void read_box(const Volume&, const Box&, const Staged<float>&);
template void read_box(const Volume&, const Box&, const Staged<double>&);
template void write_box(const Volume&, const Box&, const Staged<float>&);
template void write_box(const Volume&, const Box&, const Staged<double>&);

}  // namespace torchops::TORCHOPS_TARGET
