// Some outputs of a block by plain sums, straight from the source that is staged for Winograd.
#pragma once

#include <vector>

#include "ops/conv3d/cpu/winograd/nest.h"

namespace torchops::TORCHOPS_TARGET {

template <class T>
class DirectSums {
 public:
  // `panels` cut the `width` channels of the staged target.
  DirectSums(int64_t width, const std::vector<cpu::Range>& panels)
      : width_(width), panels_(panels) {}

  // The next sums are those of another share. Most data never needs its weights.
  void forget_weights() { is_packed_ = false; }

  // Of the fields that start at `rows` in the source.
  void compute(const Conv3d& share, const Staged<T>& source, const Offsets& rows, const T* bias) {
    if (rows.empty()) return;
    if (!std::exchange(is_packed_, true)) pack(share);
    steps_.clear();
    for_each_index(share.weight.size, [&](const Triple& tap) {
      for (int64_t c = 0; c < share.sources(); ++c) steps_.push_back(dot(tap, source.pitch) + c);
    });
    if (rows.size() > sum_rows_.size()) {
      sum_rows_ = multiples(2 * rows.size(), width_);
      sums_ = cpu::Buffer<T>(sum_rows_.size() * width_);
    }
    // Few enough rows at a time that their part of the source stays in the first cache.
    for (int64_t first = 0; first < std::ssize(rows); first += kRows) {
      for (const cpu::Range panel : panels_) {
        if (panel.begin >= share.targets()) break;
        multiply<T>({.row_count = std::min<int64_t>(kRows, std::ssize(rows) - first),
                     .columns = panel.size() / kLanes<T>,
                     .depth = std::ssize(steps_),
                     .a = source.data,
                     .rows = rows.data() + first,
                     .steps = steps_.data(),
                     .b = &weights_[panel.begin * std::ssize(steps_)],
                     .b_step = panel.size(),
                     .c = &sums_[panel.begin],
                     .c_rows = sum_rows_.data() + first,
                     .bias = bias + panel.begin},
                    run_for(kMaxColumns));
      }
    }
  }

  // The channels of the i-th of those outputs.
  const T* operator[](int64_t i) const { return &sums_[i * width_]; }

 private:
  static constexpr int64_t kRows = 144;

  // Panel after panel, each (taps, sources, columns).
  void pack(const Conv3d& share) {
    const int64_t depth = share.taps() * share.sources();
    if (!weights_.data()) weights_ = cpu::Buffer<T>(depth * width_);
    for (const cpu::Range panel : panels_) {
      if (panel.begin >= share.targets()) break;
      const int64_t columns = panel.size(),
                    present = std::min(columns, share.targets() - panel.begin);
      read_box<T>(share.weight.channel_range(panel.begin, present), {{}, share.weight.size},
                  {&weights_[panel.begin * depth], columns,
                   dense_pitch(share.weight.size, share.sources() * columns), columns});
    }
  }

  int64_t width_;
  const std::vector<cpu::Range>& panels_;
  bool is_packed_ = false;
  cpu::Buffer<T> weights_, sums_;
  Offsets steps_, sum_rows_;
};

}  // namespace torchops::TORCHOPS_TARGET
