// The quick way through a box, which ordinary data takes. Neighbouring targets share part of their
// fields, and one loud value there clears them all. So a few values are read for each kernel's
// length of targets. A cell without one is halved, down to single targets, which are summed
// directly: the first outputs of a causal convolution, say, see only a sample or two.
#pragma once

#include "ops/fft_conv/cpu/mending/fields.h"

namespace torchops::TORCHOPS_TARGET::mending {

template <class T>
class Survey {
 public:
  Survey(const Mending<T>& problem, const Fields<T>& fields) : p_(problem), fields_(fields) {
    for (int axis = 0; axis < 3; ++axis) {
      const MendingAxis& a = p_.axes[axis];
      const int64_t common = std::gcd(a.stride, a.dilation), taps = p_.filters.size[axis];
      periods_[axis] = a.dilation / common, shifts_[axis] = a.stride / common;
      const int64_t shared =
          std::max(axis < 2 ? 1 : std::min(taps / 3, kGlance), taps / kSharedShare) *
          fields.tap_step(axis);
      longest_[axis] = std::max<int64_t>(taps - shared, 0) / shifts_[axis] + 1;
    }
    const MendingAxis& last = p_.axes[2];
    ahead_ = last.box < p_.target.size[2] ? 2 * last.box * last.stride : p_.source.item_stride;
  }

  // Leaves only targets whose fields reach `floor` as they are. False if that takes more than
  // `work`.
  bool settle(const Box& box, Magnitude<T> floor, int64_t work) const {
    State state{box, floor, work};
    Cell cell;
    return each_cell<0>(state, cell);
  }

 private:
  static constexpr int64_t kGlance = 8, kSharedShare = 16, kWorkPerCell = 16;

  // Targets a period apart, whose taps lie on the same positions, moved by a shift each.
  struct Cell {
    Place first, count;
  };
  struct State {
    const Box& box;
    Magnitude<T> floor;
    int64_t most_work, work = 0;
  };

  template <int Axis>
  bool each_cell(State& state, Cell& cell) const {
    const int64_t first = state.box.first[Axis], size = state.box.size[Axis],
                  period = periods_[Axis];
    const T* const row = Axis < 2 ? nullptr : shared_row(state.box, cell);
    for (int64_t phase = 0; phase < std::min(period, size); ++phase) {
      const int64_t count = period == 1 ? size : ceil_div(size - phase, period);
      for (int64_t i = 0; i < count; i += longest_[Axis]) {
        cell.first[Axis] = first + phase + i * period;
        cell.count[Axis] = std::min(longest_[Axis], count - i);
        if constexpr (Axis < 2) {
          if (!each_cell<Axis + 1>(state, cell)) return false;
        } else if (!glance(row, state.floor, cell) && !is_clear(state, cell) &&
                   !halve(state, cell)) {
          return false;
        }
      }
    }
    return true;
  }

  // A row of the first channel that cells see along the first two axes, if it suits a glance.
  const T* shared_row(const Box& box, const Cell& cell) const {
    const MendingAxis& a = p_.axes[2];
    if (a.spread != 1 || a.dilation != 1 || p_.source.strides[2] != 1) return nullptr;
    Place element{};
    for (int axis = 0; axis < 2; ++axis) {
      const LiveTaps live = fields_.live(axis, last_of(cell, axis), shared_taps(cell, axis));
      if (live.count == 0) return nullptr;
      element[axis] = live.element;
    }
    return p_.source.at(box.group, box.item, 0) + p_.source.offset(element);
  }

  // One load clears most cells. It would wait for memory, so it also asks for that of a later box.
  TORCHOPS_INLINE bool glance(const T* row, Magnitude<T> floor, const Cell& cell) const {
    const int64_t start = last_of(cell, 2) * p_.axes[2].stride - p_.axes[2].before;
    const int64_t first = std::max<int64_t>(start, 0);
    const int64_t count = std::min(start + shared_taps(cell, 2), p_.source.size[2]) - first;
    if (!row || count <= 0) return false;
    const auto address = reinterpret_cast<uintptr_t>(row + first);
    __builtin_prefetch(reinterpret_cast<const void*>(address + ahead_ * sizeof(T)));
    return any(magnitudes(load_first(row + first, count)) >= floor);
  }

  // All of a cell's targets see what the first taps of its last one see.
  int64_t last_of(const Cell& cell, int axis) const {
    return cell.first[axis] + (cell.count[axis] - 1) * periods_[axis];
  }
  int64_t shared_taps(const Cell& cell, int axis) const {
    return p_.filters.size[axis] - (cell.count[axis] - 1) * shifts_[axis];
  }

  bool is_clear(State& state, const Cell& cell) const {
    Place last, taps;
    for (int axis = 0; axis < 3; ++axis) {
      last[axis] = last_of(cell, axis), taps[axis] = shared_taps(cell, axis);
    }
    return fields_.reaches(state.box, last, taps, state.floor, state.work);
  }

  bool halve(State& state, const Cell& cell) const {
    if ((state.work += kWorkPerCell) > state.most_work) return false;
    const int axis = std::ranges::max_element(cell.count) - cell.count.begin();
    if (cell.count[axis] == 1) {
      state.work += fields_.sum_directly(state.box, cell.first);
      return true;
    }
    Cell low = cell, high = cell;
    high.count[axis] -= low.count[axis] /= 2;
    high.first[axis] += low.count[axis] * periods_[axis];
    return (is_clear(state, low) || halve(state, low)) &&
           (is_clear(state, high) || halve(state, high));
  }

  const Mending<T>& p_;
  const Fields<T>& fields_;
  Place periods_, shifts_, longest_;
  int64_t ahead_;
};

}  // namespace torchops::TORCHOPS_TARGET::mending
