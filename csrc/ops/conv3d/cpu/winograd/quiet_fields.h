// Winograd's rounding errors scale with the largest value in a tile, and reach all its outputs. So
// it serves only those whose own receptive field comes near that value. The others
// are found before the source is transformed: a field of zeros gives the bias, one with a NaN gives
// NaN, and the rest are summed directly.
//
// An output's fate depends on its tile alone, and so not on the threads.
#pragma once

#include <vector>

#include "cpu/magnitude.h"
#include "ops/conv3d/cpu/winograd/nest.h"

namespace torchops::TORCHOPS_TARGET {

// The transforms and the sum over channels gain under 2^32, so within these nothing overflows.
template <class T>
inline constexpr Magnitude<T> kLargestWeight = power_of_two<T>(24);
template <class T>
inline constexpr Magnitude<T> kLargestSource =
    power_of_two<T>(std::numeric_limits<T>::max_exponent - 24 - 32);

template <class T>
class QuietFields {
 public:
  // Offsets from the start of the staged source and the staged target.
  struct Outputs {
    Offsets in_source, in_target;
  };

  QuietFields(const Conv3d& conv, const Tiling& tiling, const Nest<T>& source,
              const Nest<T>& target)
      : conv_(conv), tile_(tiling.tile), source_(source), target_(target) {}

  // Looks at the staged source.
  void find() {
    empty_.clear(), not_a_number_.clear(), direct_.in_source.clear(), direct_.in_target.clear();
    const TileBlock whole = source_.whole();
    served_.assign(whole.tiles(), true);
    for (int64_t layer = 0; layer < whole.count[0]; ++layer) {
      const Triple outputs = target_.inside(conv_.target, whole.layer(layer)).second.size;
      if (is_even(layer, outputs)) continue;
      map_fields(layer);
      whole.layer(layer).for_each_tile([&](const TileBlock& tile) { sort(tile, outputs); });
    }
  }

  // Whether Winograd gives any of a tile's outputs.
  bool serves(const TileBlock& tile) const { return served_[number_of(tile)]; }

  const Offsets& empty() const { return empty_; }
  const Offsets& not_a_number() const { return not_a_number_; }
  const Outputs& direct() const { return direct_; }

 private:
  // In float32 an error is under 5e-5 of the tile's largest value times the filter's norm, and
  // twice that in the widest layers. Against a field's own peak that must leave 1e-3.
  Magnitude<T> least_served(Magnitude<T> peak) const {
    if (peak > kLargestSource<T>) return kTopMagnitude<T>;
    return share_of<T>(peak, conv_.sources() <= 128 ? 1.0 / 16 : 1.0 / 8);
  }

  // Whether every field of a layer comes near the layer's peak. The fields of a kernel-sized cell
  // of outputs share the voxel where the last of them starts, so most are cleared by one voxel
  // in 27.
  bool is_even(int64_t layer, const Triple& outputs) const {
    const Magnitude<T> peak = source_.peak({layer, layer + 1});
    if (peak > kLargestSource<T>) return false;
    const Magnitude<T> floor = least_served(peak);
    const Staged<T> staged = source_.layer(layer);
    const auto reaches = [&](const T* first, int64_t voxels) {
      return any(lane_peaks(first, voxels * staged.width) >= floor);
    };
    const Triple taps = conv_.weight.size;
    for (int64_t d = 0; d < outputs[0]; d += taps[0]) {
      for (int64_t h = 0; h < outputs[1]; h += taps[1]) {
        for (int64_t w = 0; w < outputs[2]; w += taps[2]) {
          const Triple last{std::min(d + taps[0], outputs[0]) - 1,
                            std::min(h + taps[1], outputs[1]) - 1,
                            std::min(w + taps[2], outputs[2]) - 1};
          if (reaches(staged.data + dot(last, staged.pitch), 1)) continue;
          bool all = true;
          for_each_index({last[0] - d + 1, last[1] - h + 1, last[2] - w + 1}, [&](const Triple& i) {
            const T* const field = staged.data + dot({d + i[0], h + i[1], w + i[2]}, staged.pitch);
            bool found = !all;
            for_each_index({taps[0], taps[1], 1}, [&](const Triple& row) {
              found = found || reaches(field + dot(row, staged.pitch), taps[2]);
            });
            all &= found;
          });
          if (!all) return false;
        }
      }
    }
    return true;
  }

  // The peak of each voxel and then, a tap of an axis at a time, of the field that starts there.
  void map_fields(int64_t layer) {
    const Triple size = source_.layer_size();
    const int64_t plane = size[1] * size[2], count = volume_of(size);
    pitch_ = dense_pitch(size, 1);
    fields_.resize(count + plane + kLanes<T>);  // widening reads past the end
    Magnitude<T>* const peaks = fields_.data();
    const Staged<T> staged = source_.layer(layer);
    for (int64_t d = 0; d < size[0]; ++d) {
      const T* voxel = staged.data + d * staged.pitch[0];
      for (int64_t i = 0; i < plane; ++i, voxel += staged.width) {
        peaks[d * plane + i] = peak_of(voxel, staged.width);
      }
    }
    for (int axis = 0; axis < 3; ++axis) {
      const Magnitude<T>* const next = peaks + pitch_[axis];
      for (int64_t tap = 1; tap < conv_.weight.size[axis]; ++tap) {
        for (int64_t i = 0; i < count; i += kLanes<T>) {
          store(peaks + i, max(load(peaks + i), load(next + i)));
        }
      }
    }
  }

  // Between them, the fields of a whole tile of outputs hold all its voxels.
  void sort(const TileBlock& tile, const Triple& outputs) {
    const Triple corner{0, tile.first[1] * tile_[1], tile.first[2] * tile_[2]};
    const Magnitude<T>* const fields = fields_.data() + dot(corner, pitch_);
    Magnitude<T> peak = 0, least = kTopMagnitude<T>;
    for_each_index(tile_, [&](const Triple& i) {
      peak = std::max(peak, fields[dot(i, pitch_)]);
      least = std::min(least, fields[dot(i, pitch_)]);
    });
    const Magnitude<T> floor = least_served(peak);
    const auto is_served = [&](Magnitude<T> field) {
      return floor <= field && field <= kLargestSource<T>;
    };
    if (is_served(least)) return;
    const Staged<T> from = source_.layer(tile.first[0]), to = target_.layer(tile.first[0]);
    const int64_t in_source = from.data - source_.slice(0, 0) + dot(corner, from.pitch);
    const int64_t in_target = to.data - target_.slice(0, 0) + dot(corner, to.pitch);
    Triple size;
    for (int axis = 0; axis < 3; ++axis) {
      size[axis] = std::min(tile_[axis], outputs[axis] - corner[axis]);
    }
    bool served = false;
    for_each_index(size, [&](const Triple& i) {
      const Magnitude<T> field = fields[dot(i, pitch_)];
      if (is_served(field)) {
        served = true;
      } else if (field == 0 || field > kInfiniteMagnitude<T>) {
        (field == 0 ? empty_ : not_a_number_).push_back(in_target + dot(i, to.pitch));
      } else {
        direct_.in_source.push_back(in_source + dot(i, from.pitch));
        direct_.in_target.push_back(in_target + dot(i, to.pitch));
      }
    });
    served_[number_of(tile)] = served;
  }

  int64_t number_of(const TileBlock& tile) const {
    return dot(tile.first, dense_pitch(source_.whole().count, 1));
  }

  const Conv3d& conv_;
  Triple tile_;
  const Nest<T>& source_;
  const Nest<T>& target_;
  std::vector<Magnitude<T>> fields_;  // of one layer
  Triple pitch_{};
  std::vector<uint8_t> served_;  // by tile
  Offsets empty_, not_a_number_;
  Outputs direct_;
};

}  // namespace torchops::TORCHOPS_TARGET
