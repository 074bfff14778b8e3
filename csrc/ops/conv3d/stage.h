// Moves boxes of a volume to and from cache-sized buffers that hold each voxel's channels side by
// side. This is the only code that knows about memory formats, 16-bit floats and padding.
#pragma once

#include "cpu/vec.h"
#include "ops/conv3d/conv3d.h"

namespace torchops::TORCHOPS_TARGET {

// The voxels first + i * step for i < size, along each axis. It may reach outside the volume.
struct Box {
  Triple first, size, step{1, 1, 1};
};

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

// Voxels outside the volume, and channels past its last, become zero.
template <class T>
void read_box(const Volume& volume, const Box& box, const Staged<T>& staged);

// Voxels outside the volume, and channels past its last, are dropped.
template <class T>
void write_box(const Volume& volume, const Box& box, const Staged<T>& staged);

}  // namespace torchops::TORCHOPS_TARGET
