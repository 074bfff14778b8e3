// The planar kernel for a kernel of one tap on whole planes, which is bound by memory. It goes
// through all planes a few vectors at a time, and writes the target in place.
#pragma once

#include "ops/conv3d/cpu/direct/planar.h"

namespace torchops::TORCHOPS_TARGET::pointwise {

template <class T>
bool suits(const Conv3d& conv) {
  const auto is_planes = [](const Volume& volume) {
    return volume.element == kElementOf<T> && volume.strides == dense_pitch(volume.size, 1) &&
           !volume.fused.seam;
  };
  return conv.taps() == 1 && conv.unit_stride() && conv.padding == Triple{} &&
         conv.source.size == conv.target.size && is_planes(conv.source) && is_planes(conv.target) &&
         volume_of(conv.target.size) >= planar::kTileVoxels<T>;
}

template <class T>
class Pointwise {
 public:
  explicit Pointwise(const Conv3d& conv)
      : conv_(conv),
        filters_(conv, {{{{}, {1, 1, 1}}, 0}}),
        steps_(multiples(conv.sources(), kVoxels)),
        voxels_(volume_of(conv.target.size)),
        tiles_(voxels_ / kVoxels),
        parts_(ceil_div(tiles_, kTaskTiles)) {}

  int64_t tasks() const { return conv_.target.batch * conv_.groups * parts_; }

  class Worker {
   public:
    explicit Worker(const Pointwise& pointwise)
        : p_(pointwise), patch_(pointwise.conv_.sources() * kVoxels) {}

    void run(int64_t task) const {
      const Conv3d& conv = p_.conv_;
      const int64_t item = task / p_.parts_ / conv.groups, group = task / p_.parts_ % conv.groups;
      const auto first_plane = [&](const Volume& volume, int64_t channels) {
        return static_cast<T*>(volume.data) + volume.offset + item * volume.batch_stride +
               group * channels * volume.channel_stride;
      };
      const T* const source = first_plane(conv.source, conv.sources());
      T* const target = first_plane(conv.target, conv.targets());
      const bool streams = is_worth_streaming(target, conv.target.voxels() * conv.target.channels,
                                              conv.target.channel_stride | p_.voxels_);
      const auto [begin, end] = cpu::split(p_.tiles_, p_.parts_, task % p_.parts_);
      const auto compute = [&](int64_t voxel) {
        gather(source + voxel);
        if (!streams) foresee(target + voxel + kAhead, conv.target.channel_stride, conv.targets());
        p_.filters_.multiply(group, {0, conv.sources()}, p_.steps_, patch_.data(), target + voxel,
                             conv.target.channel_stride, streams);
      };
      for (int64_t tile = begin; tile < end; ++tile) compute(tile * kVoxels);
      // A last partial tile steps back to be a whole one.
      if (end == p_.tiles_ && p_.voxels_ % kVoxels) compute(p_.voxels_ - kVoxels);
      finish_streaming();
    }

   private:
    // Planes often lie a multiple of 4 kB apart, where they would evict each other.
    void gather(const T* source) const {
      const int64_t pitch = p_.conv_.source.channel_stride, sources = p_.conv_.sources();
      T* patch = patch_.data();
      for (int64_t c = 0; c < sources; ++c, source += pitch, patch += kVoxels) {
        foresee(source + kAhead, 0, 1);
        for (int64_t v = 0; v < kVoxels; v += kLanes<T>) store(patch + v, load(source + v));
      }
    }

    TORCHOPS_INLINE static void foresee(const T* first, int64_t pitch, int64_t planes) {
      for (; planes > 0; --planes, first += pitch) {
        for (int64_t v = 0; v < kVoxels; v += 64 / sizeof(T)) __builtin_prefetch(first + v, 0, 2);
      }
    }

    const Pointwise& p_;
    cpu::Buffer<T> patch_;
  };

 private:
  static constexpr int64_t kVoxels = planar::kTileVoxels<T>, kAhead = 4 * kVoxels, kTaskTiles = 32;

  const Conv3d& conv_;
  planar::Filters<T> filters_;
  Offsets steps_;
  int64_t voxels_, tiles_, parts_;
};

template <class T>
void run(const Conv3d& conv, int64_t threads) {
  const Pointwise<T> pointwise(conv);
  share_tasks(pointwise.tasks(), threads, [&] { return typename Pointwise<T>::Worker(pointwise); });
}

}  // namespace torchops::TORCHOPS_TARGET::pointwise
