// The total probability and the posteriors of one sequence.
//
// The two sweeps run to the middle frame side by side. Where they meet gives the total. Each then
// carries on through the other's half, and its product with the other's rows is the posterior.
// Those rows are kept a cache-sized block at a time and recomputed from checkpoints, so memory
// grows with the square root of the number of frames.
#pragma once

#include <cmath>

#include "core/interrupt.h"
#include "ops/ctc/cpu/sweep.h"

namespace torchops::TORCHOPS_TARGET {

template <class T>
class Lattice {
 public:
  // Needs 0 < frames and labels <= frames.
  Lattice(const CtcSequence& sequence, Emissions<T> emissions, bool want_posteriors)
      : sequence_(sequence),
        alphabet_width_(emissions.width),
        row_size_(LatticeRow<T>::size(sequence.label_count)),
        want_posteriors_(want_posteriors),
        block_steps_(choose_block_steps()),
        sides_{make_side(emissions, false), make_side(emissions, true)} {}

  void sweep_to_middle(int direction) const {
    const Side& side = sides_[direction];
    Sweep<T>::start(row(side.front));
    if (side.steps == 0) return;
    for (int64_t block = block_count(side.steps) - 1; block > 0; --block) {
      if (want_posteriors_) std::copy_n(side.front, row_size_, checkpoint(side, block));
      const auto [begin, end] = block_steps(side, block);
      for (int64_t step = begin; step < end; ++step) {
        check_interrupt_at(step);
        side.sweep.advance(step, row(side.front), row(side.front));
      }
    }
    fill_block(side, 0, side.front);
    std::copy_n(block_row(side, block_steps(side, 0).size() - 1), row_size_, side.front);
  }

  // After both sweeps: the log of the sum over all paths.
  double log_total() const {
    const Side &side = sides_[0], &other = sides_[1];
    const auto [sum, unit, blanks] = meet(side, side.steps, row(other.front), row(side.spare));
    return std::log(static_cast<double>(sum)) + unit * std::numbers::ln2;
  }

  // After both sweeps, if some path exists: fills in the records of the other direction's half.
  void write_posteriors(int direction, T* saved) const {
    const Side &side = sides_[direction], &other = sides_[1 - direction];
    for (int64_t block = 0; block < block_count(other.steps); ++block) {
      if (block > 0) fill_block(other, block, checkpoint(other, block));
      const auto [begin, end] = block_steps(other, block);
      for (int64_t other_step = end - 1; other_step >= begin; --other_step) {
        const int64_t step = sequence_.frames - 1 - other_step;
        check_interrupt_at(step);
        const Joint joint =
            meet(side, step, row(block_row(other, other_step - begin)), row(side.front));
        T* record = saved + sequence_.record(side.sweep.frame(step));
        sum_by_slot(side, step, joint, record + CtcSequence::kPosteriors);
      }
    }
  }

 private:
  static constexpr int64_t kBlockBytes = 128 << 10;

  struct Side {
    Sweep<T> sweep;
    int64_t steps;  // up to the middle
    cpu::Buffer<T> memory;
    T *front, *spare, *joint, *occupancy, *block, *checkpoints;
  };

  // One frame's products of the two sweeps, in units of 2^unit.
  struct Joint {
    T sum, unit, blanks;
  };

  int64_t choose_block_steps() const {
    if (!want_posteriors_) return 1;
    const int64_t half = ceil_div(sequence_.frames, 2);
    const int64_t cached = kBlockBytes / (row_size_ * sizeof(T));
    return std::min(half, std::max(cached, static_cast<int64_t>(std::sqrt(half))));
  }

  Side make_side(Emissions<T> emissions, bool reversed) const {
    const int64_t steps = (sequence_.frames + reversed) / 2;
    const int64_t checkpoints = want_posteriors_ ? block_count(steps) : 0;
    cpu::Buffer<T> memory(alphabet_width_ + (3 + block_steps_ + checkpoints) * row_size_);
    T* rows = memory.data() + alphabet_width_;
    return {.sweep = Sweep<T>(sequence_, emissions, reversed),
            .steps = steps,
            .memory = std::move(memory),
            .front = rows,
            .spare = rows + row_size_,
            .joint = rows + 2 * row_size_,
            .occupancy = rows - alphabet_width_,
            .block = rows + 3 * row_size_,
            .checkpoints = rows + (3 + block_steps_) * row_size_};
  }

  LatticeRow<T> row(T* memory) const { return {memory, sequence_.label_count}; }
  T* block_row(const Side& side, int64_t index) const { return side.block + index * row_size_; }
  T* checkpoint(const Side& side, int64_t block) const {
    return side.checkpoints + block * row_size_;
  }

  // Blocks are numbered from the middle outwards, the order in which they are needed.
  int64_t block_count(int64_t steps) const { return ceil_div(steps, block_steps_); }
  cpu::Range block_steps(const Side& side, int64_t block) const {
    const int64_t end = side.steps - block * block_steps_;
    return {std::max<int64_t>(0, end - block_steps_), end};
  }

  void fill_block(const Side& side, int64_t block, T* before) const {
    const auto [begin, end] = block_steps(side, block);
    for (int64_t step = begin; step < end; ++step) {
      check_interrupt_at(step);
      T* next = block_row(side, step - begin);
      side.sweep.advance(step, row(before), row(next));
      before = next;
    }
  }

  // Advances the side's front into `next` and multiplies by the other sweep's row of that frame,
  // where blank i is blank L - i and label i is label L - 1 - i. Leaves the labels' products, as
  // plain numbers, in the side's joint row.
  Joint meet(const Side& side, int64_t step, LatticeRow<T> opposite, LatticeRow<T> next) const {
    const LatticeRow<T> joint = row(side.joint);
    const int64_t label_count = sequence_.label_count;
    Vec<T> top = broadcast(-kInfinity<T>);
    side.sweep.advance(step, row(side.front), next,
                       [&](int64_t i, Probability<T> blank, Probability<T> label) {
                         blank = blank * opposite.blanks.get_reversed(label_count - i);
                         label = label * opposite.labels.get_reversed(label_count - 1 - i);
                         joint.blanks.set(i, blank);
                         joint.labels.set(i, label);
                         top = max(top, max(blank.exponent, label.exponent));
                       });
    const Vec<T> unit = broadcast(max_lanes(top));
    Vec<T> blanks{}, labels{};
    const auto [first, last] = side.sweep.band(step);
    for (int64_t i = first; i < last; i += kLanes<T>) {
      const Vec<T> label = in_units(joint.labels.get(i), unit);
      store(joint.labels.mantissas + i, label);
      labels += label;
      blanks += in_units(joint.blanks.get(i), unit);
    }
    return {sum_lanes(blanks + labels), unit[0], sum_lanes(blanks)};
  }

  // Each frame is normalised by its own sum, so rounding errors that both sweeps share drop out.
  void sum_by_slot(const Side& side, int64_t step, Joint joint, T* posteriors) const {
    constexpr T kEpsilon = std::numeric_limits<T>::epsilon();
    const T negligible = joint.sum * kEpsilon * kEpsilon;
    const T* products = row(side.joint).labels.mantissas;
    const Int<T>* slots = side.sweep.slots();
    T* occupancy = side.occupancy;
    for (int64_t slot = 0; slot < alphabet_width_; slot += kLanes<T>) {
      store(occupancy + slot, slot ? Vec<T>{} : keep_first(broadcast(joint.blanks), 1, 0));
    }
    const auto [first, last] = side.sweep.band(step);
    for (int64_t i = first; i < last; i += kLanes<T>) {
      if (!any(load(products + i) > negligible)) continue;
      const int64_t end = std::min(i + kLanes<T>, sequence_.label_count);
      for (int64_t j = i; j < end; ++j) occupancy[slots[j]] += products[j];
    }
    const T scale = 1 / joint.sum;
    const int64_t size = sequence_.alphabet_size;
    for (int64_t slot = 0; slot < size; slot += kLanes<T>) {
      store_first(posteriors + slot, load(occupancy + slot) * scale, size - slot);
    }
  }

  const CtcSequence& sequence_;
  int64_t alphabet_width_, row_size_;
  bool want_posteriors_;
  int64_t block_steps_;
  Side sides_[2];
};

}  // namespace torchops::TORCHOPS_TARGET
