// All the positions that a box of targets reads, as a dense array: with zeros for the padding, and
// between the elements of a source that is spread out.
#pragma once

#include "ops/fft_conv/cpu/mending/fields.h"
#include "ops/fft_conv/fft_conv.h"

namespace torchops::TORCHOPS_TARGET::mending {

template <class T>
class Window {
 public:
  explicit Window(const Mending<T>& problem) : p_(problem) {
    for (int axis = 2; axis >= 0; --axis) {
      const MendingAxis& a = p_.axes[axis];
      size_[axis] = (a.box - 1) * a.stride + (p_.filters.size[axis] - 1) * a.dilation + 1;
      pitch_[axis] = std::exchange(volume_, volume_ * size_[axis]);
    }
  }

  int64_t volume() const { return volume_; }

  int64_t transform_length() const {
    int64_t length = round_up(volume_, 32);
    while (!is_transform_length(length)) length += 32;
    return length;
  }

  // From one target to the next along an axis, and from one tap to the next.
  int64_t target_pitch(int axis) const { return p_.axes[axis].stride * pitch_[axis]; }
  int64_t tap_pitch(int axis) const { return p_.axes[axis].dilation * pitch_[axis]; }

  // Calls visit(place in the window, value) on each element of a channel that lies in it.
  template <class Visit>
  TORCHOPS_INLINE void read(const Box& box, int64_t channel, Visit visit) const {
    Place first, count, pitch;
    int64_t corner = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const MendingAxis& a = p_.axes[axis];
      const int64_t start = box.first[axis] * a.stride - a.before;
      const int64_t end = ceil_div(std::max<int64_t>(start + size_[axis], 0), a.spread);
      first[axis] = ceil_div(std::max<int64_t>(start, 0), a.spread);
      count[axis] = std::min(end, p_.source.size[axis]) - first[axis];
      if (count[axis] <= 0) return;
      corner += (first[axis] * a.spread - start) * pitch_[axis];
      pitch[axis] = a.spread * pitch_[axis];
    }
    const T* const data = p_.source.at(box.group, box.item, channel) + p_.source.offset(first);
    const int64_t length = count[2], step = p_.source.strides[2], spread = pitch[2];
    for_each_place({count[0], count[1], 1}, [&](const Place& row) {
      const T* const values = data + p_.source.offset(row);
      const int64_t at = corner + row[0] * pitch[0] + row[1] * pitch[1];
      if (step == 1 && spread == 1) {  // for the compiler to vectorise
        for (int64_t i = 0; i < length; ++i) visit(at + i, values[i]);
      } else {
        for (int64_t i = 0; i < length; ++i) visit(at + i * spread, values[i * step]);
      }
    });
  }

  // Turns the peak of each position into that of the field which starts there, by doubling the taps
  // that it covers. `peaks` has a vector to spare.
  void widen(Magnitude<T>* peaks) const {
    int64_t count = volume_;
    for (int axis = 0; axis < 3; ++axis) {
      for (int64_t covered = 1, taps = p_.filters.size[axis]; covered < taps;) {
        const int64_t more = std::min(covered, taps - covered), distance = more * tap_pitch(axis);
        count -= distance, covered += more;
        for (int64_t i = 0; i < count; i += kLanes<T>) {
          store(peaks + i, max(load(peaks + i), load(peaks + i + distance)));
        }
      }
    }
  }

 private:
  const Mending<T>& p_;
  Place size_, pitch_;
  int64_t volume_ = 1;
};

}  // namespace torchops::TORCHOPS_TARGET::mending
