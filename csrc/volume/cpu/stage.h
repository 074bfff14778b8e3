// Moves boxes of a volume to and from cache-sized buffers that hold each voxel's channels side by
// side. This is the only code that knows about memory formats, 16-bit floats and padding. To stage
// each channel as a plane of its own, pass the volume with its channels as the batch.
#pragma once

#include <algorithm>

#include "cpu/stream.h"
#include "cpu/threads.h"
#include "cpu/vec.h"
#include "volume/volume.h"

namespace torchops::TORCHOPS_TARGET {

// The voxels first + i * step for i < size, along each axis. It may reach outside the volume.
struct Box {
  Triple first, size, step{1, 1, 1};

  // The i that lie in the volume.
  cpu::Range inside(const Volume& volume, int axis) const {
    const auto count_below = [&](int64_t limit) {
      return std::clamp<int64_t>(ceil_div(limit - first[axis], step[axis]), 0, size[axis]);
    };
    return {count_below(0), count_below(volume.size[axis])};
  }
};

// Box `index` of those that cover `size`, each `box` large or what is left.
inline Box box_of_grid(const Triple& size, const Triple& box, int64_t index) {
  Box found;
  for (int axis = 2; axis >= 0; --axis) {
    const int64_t count = ceil_div(size[axis], box[axis]);
    found.first[axis] = index % count * box[axis];
    found.size[axis] = std::min(box[axis], size[axis] - found.first[axis]);
    index /= count;
  }
  return found;
}

// Channel c of voxel i of item n is data[n * item_pitch + i . pitch + c], for c < width.
template <class T>
struct Staged {
  T* data;
  int64_t width;
  Triple pitch;
  int64_t item_pitch = 0;
};

// The pitches of `size` voxels stored one after the other, `voxel` elements each.
constexpr Triple dense_pitch(const Triple& size, int64_t voxel) {
  return {size[1] * size[2] * voxel, size[2] * voxel, voxel};
}

// Slices a whole number of pages apart would compete for the same cache sets.
template <class T>
constexpr int64_t staggered(int64_t elements) {
  constexpr int64_t kLine = 64 / sizeof(T);
  return round_up(elements, 8 * kLine) + 3 * kLine;
}

constexpr int64_t dot(const Triple& index, const Triple& pitch) {
  return index[0] * pitch[0] + index[1] * pitch[1] + index[2] * pitch[2];
}

template <class Visit>
void for_each_index(const Triple counts, Visit visit) {
  for (int64_t d = 0; d < counts[0]; ++d) {
    for (int64_t h = 0; h < counts[1]; ++h) {
      for (int64_t w = 0; w < counts[2]; ++w) visit(Triple{d, h, w});
    }
  }
}

// Calls visit(first voxel, count) on each staged line of a box, as far as it lies in the volume.
// Lines that continue each other are one.
template <class T, class Visit>
void for_each_staged_line(const Volume& volume, const Box& box, const Staged<T>& staged,
                          Visit visit) {
  Triple first, counts;
  for (int axis = 0; axis < 3; ++axis) {
    const cpu::Range inside = box.inside(volume, axis);
    first[axis] = inside.begin, counts[axis] = inside.size();
  }
  if (counts[2] * staged.pitch[2] == staged.pitch[1]) counts[2] *= std::exchange(counts[1], 1);
  T* const start = staged.data + dot(first, staged.pitch);
  for_each_index({counts[0], counts[1], counts[2] > 0},
                 [&](const Triple& line) { visit(start + dot(line, staged.pitch), counts[2]); });
}

template <class T>
inline constexpr Element kElementOf = std::is_same_v<T, float> ? Element::kFloat : Element::kDouble;

// Where a box that lies inside the volume starts, if it can do without staging; else null.
template <class T>
T* in_place(const Volume& volume, const Box& box) {
  if (volume.element != kElementOf<T> || volume.channel_stride != 1 || volume.fused.seam)
    return nullptr;
  T* first = static_cast<T*>(volume.data) + volume.offset;
  for (int axis = 0; axis < 3; ++axis) first += box.first[axis] * volume.strides[axis];
  return first;
}

// Whether write_box passes the caches by: with whole cache lines, of an item too large for them.
template <class T>
bool is_streamed(const Volume& volume) {
  const auto [depth, height, width] = volume.strides;
  return volume.element == kElementOf<T> && volume.channel_stride == 1 &&
         is_worth_streaming(static_cast<T*>(volume.data) + volume.offset, volume.size[0] * depth,
                            volume.channels | volume.batch_stride | depth | height | width);
}

// Voxels outside the volume, and channels past its last, become zero.
template <class T>
void read_box(const Volume& volume, const Box& box, const Staged<T>& staged);

// Voxels outside the volume, and channels past its last, are dropped. A seam changes the buffer.
template <class T>
void write_box(const Volume& volume, const Box& box, const Staged<T>& staged);

}  // namespace torchops::TORCHOPS_TARGET
