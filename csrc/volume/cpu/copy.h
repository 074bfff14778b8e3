// The loops of a copy between a box of a volume and its buffer.
#pragma once

#include <algorithm>

#include "cpu/threads.h"
#include "volume/cpu/stage.h"

namespace torchops::TORCHOPS_TARGET {

// Fewer channels than this are quicker to move one by one.
inline constexpr int64_t kFewestTransposed = 4;

// One loop of a copy, with its stride on either side.
struct Span {
  int64_t count, tensor, buffer;
};

// The part of a box that lies inside a volume, as a nest of loops in the volume's memory order.
struct Copy {
  std::array<cpu::Range, 3> inside;
  std::array<Span, 4> spans;  // innermost first
  int64_t tensor_offset, buffer_offset = 0;
  int64_t channels, channel_stride, width;
  bool skips_neighbours;  // as one of two phases along the width does

  template <class T>
  Copy(const Volume& volume, const Box& box, const Staged<T>& staged)
      : tensor_offset(volume.offset),
        channels(volume.channels),
        channel_stride(channels == 1 ? 1 : volume.channel_stride),
        width(staged.width) {
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t first = box.first[axis], step = box.step[axis];
      const auto [begin, end] = inside[axis] = box.inside(volume, axis);
      const int64_t stride = volume.strides[axis];
      spans[2 - axis] = {end - begin, end - begin > 1 ? step * stride : 0, staged.pitch[axis]};
      if (begin < end) tensor_offset += (first + begin * step) * stride;
      buffer_offset += begin * staged.pitch[axis];
    }
    skips_neighbours = box.step[2] == 2 && volume.strides[2] == 1 && inside[2].size() > 1;
    spans[3] = {volume.batch, volume.batch_stride, staged.item_pitch};
    if (!empty()) order_spans();
  }

  bool empty() const {
    return channels == 0 || std::ranges::any_of(spans, [](Span span) { return span.count == 0; });
  }

  // Whether the innermost loop and the channels are one run of memory on both sides.
  bool is_flat() const {
    return channel_stride == 1 && channels == width && spans[0].tensor == width &&
           spans[0].buffer == width;
  }

  // Whether squares of voxels by channels are worth transposing in registers.
  bool is_planar() const {
    return channel_stride != 1 && spans[0].tensor == 1 && spans[0].count >= 3 && width >= 3;
  }

  // With one channel: makes the loop that runs along the buffer the line, and a loop that runs
  // along the tensor the channels, whose stride in the buffer it returns. 0 if there are no such.
  int64_t cross() {
    const auto along =
        std::ranges::find_if(spans, [](Span s) { return s.buffer == 1 && s.count > 1; });
    if (along == spans.end() || along == spans.begin()) return 0;
    std::swap(spans[0], *along);
    if (along->tensor != 1 || along->count < kFewestTransposed) return 0;
    channels = std::exchange(along->count, 1);
    return along->buffer;
  }

  // Calls line(tensor, buffer) at the start of each run of the innermost loop.
  template <class S, class T, class Line>
  TORCHOPS_INLINE void for_each_line(S tensor, T buffer, Line line) const {
    const auto [unused, a, b, c] = spans;
    for (int64_t k = 0; k < c.count; ++k) {
      for (int64_t j = 0; j < b.count; ++j) {
        for (int64_t i = 0; i < a.count; ++i) {
          line(tensor + tensor_offset + k * c.tensor + j * b.tensor + i * a.tensor,
               buffer + buffer_offset + k * c.buffer + j * b.buffer + i * a.buffer);
        }
      }
    }
  }

 private:
  // Makes every loop run forwards, sorts them by stride, and joins those that continue each other.
  void order_spans() {
    for (Span& span : spans) {
      if (span.tensor >= 0) continue;
      tensor_offset += (span.count - 1) * span.tensor;
      buffer_offset += (span.count - 1) * span.buffer;
      span = {span.count, -span.tensor, -span.buffer};
    }
    const auto key = [](Span span) { return span.count == 1 ? INT64_MAX : span.tensor; };
    for (int i = 1; i < 4; ++i) {
      for (int j = i; j > 0 && key(spans[j]) < key(spans[j - 1]); --j) {
        std::swap(spans[j], spans[j - 1]);
      }
    }
    Span& line = spans[0];
    for (int i = 1; i < 4; ++i) {
      Span& next = spans[i];
      if (next.tensor == line.count * line.tensor && next.buffer == line.count * line.buffer) {
        line.count *= std::exchange(next.count, 1);
      }
    }
  }
};

template <class T>
TORCHOPS_INLINE void zero_run(T* to, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes<T>) store_first(to + i, Vec<T>{}, count - i);
}

template <class T>
void zero_outside(const Copy& copy, const Triple& size, int64_t items, const Staged<T>& staged) {
  const auto [depths, heights, widths] = copy.inside;
  if (depths.size() * heights.size() * widths.size() == volume_of(size)) return;
  const int64_t width = staged.width, pitch = staged.pitch[2];
  const auto zero_voxels = [=](T* first, int64_t count) {
    if (pitch == width) return zero_run(first, count * width);
    for (int64_t i = 0; i < count; ++i) zero_run(first + i * pitch, width);
  };
  for (int64_t n = 0; n < items; ++n) {
    for (int64_t d = 0; d < size[0]; ++d) {
      for (int64_t h = 0; h < size[1]; ++h) {
        T* row = staged.data + n * staged.item_pitch + d * staged.pitch[0] + h * staged.pitch[1];
        if (depths.begin <= d && d < depths.end && heights.begin <= h && h < heights.end) {
          zero_voxels(row, widths.begin);
          zero_voxels(row + widths.end * pitch, size[2] - widths.end);
        } else {
          zero_voxels(row, size[2]);
        }
      }
    }
  }
}

}  // namespace torchops::TORCHOPS_TARGET
