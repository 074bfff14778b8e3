// The recursion of ctc_align.h over one cone, with vector lanes across the pairs.
#pragma once

#include "core/interrupt.h"
#include "cpu/memory.h"
#include "ops/ctc_align/ctc_align.h"
#include "sequence/cpu/viterbi.h"

namespace torchops::TORCHOPS_TARGET {

// The totals of a range of pairs at one frame, and of a vector of pairs before it.
class TotalsRow {
 public:
  TotalsRow() = default;
  explicit TotalsRow(Pairs pairs)
      : first_(pairs.begin - kLanes<double>), size_(pairs.end - first_), memory_(2 * size_) {}

  double* blanks(int64_t pair) const { return memory_.data() + (pair - first_); }
  double* labels(int64_t pair) const { return blanks(pair) + size_; }

  void clear() const { std::fill_n(memory_.data(), 2 * size_, -kInfinity<double>); }
  void copy(const TotalsRow& source, int64_t begin, int64_t end) const {
    std::copy(source.blanks(begin), source.blanks(end), blanks(begin));
    std::copy(source.labels(begin), source.labels(end), labels(begin));
  }

 private:
  int64_t first_ = 0, size_ = 0;
  cpu::Buffer<double> memory_;
};

// Traceback::step's bits for one vector of pairs.
struct Entries {
  uint16_t blanks_entered, labels_entered;
};

template <class S>
class ViterbiSweep {
  using T = Compute<S>;

 public:
  static constexpr int64_t kStep = kLanes<T>;

  // `shifts` has what to take off each frame's scores.
  ViterbiSweep(const CtcAlignment<S>& problem, int64_t b, const CtcSequence& sequence,
               const T* shifts)
      : scores_(problem.scores.row(0, b)),
        frame_stride_(problem.scores.frame_stride),
        classes_(problem.classes),
        blank_(sequence.alphabet[0]),
        shifts_(shifts),
        labels_(round_up(sequence.label_count + 1, kStep)),
        repeats_(round_up(sequence.label_count + 1, kStep)) {
    for (int64_t i = 0; i < round_up(sequence.label_count + 1, kStep); ++i) {
      labels_[i] = sequence.alphabet[i < sequence.label_count ? sequence.label_slots[i] : 0];
      repeats_[i] = i > 0 && labels_[i] == labels_[i - 1];
    }
  }

  int64_t label(int64_t i) const { return labels_[i]; }

  static Pairs in_whole_steps(Pairs pairs) {
    return {pairs.begin & -kStep, (pairs.end + kStep - 1) & -kStep};
  }
  // All the pairs that a cone touches.
  static Pairs extent(const Cone& cone) {
    return in_whole_steps({cone.at(cone.begin).begin, cone.goal.end});
  }

  // From the row before the cone's first frame to that of its last, which is right only in the
  // goal. With kRecord, each frame leaves the moves of the cone's extent.
  template <bool kRecord>
  TotalsRow run(const Cone& cone, const TotalsRow& before, Entries* moves = nullptr) const {
    const Pairs pairs = extent(cone);
    TotalsRow row(pairs);
    row.copy(before, pairs.begin - kLanes<double>, pairs.end);
    if (kCanPermute && classes_ <= kPermutedClasses) {
      advance<kRecord, kCanPermute>(cone, row, moves);
    } else {
      advance<kRecord, false>(cone, row, moves);
    }
    return row;
  }

 private:
  // A frame with few classes is widened once and permuted in registers.
  static constexpr bool kCanPermute = kStep >= 8 && std::is_same_v<T, float>;
  static constexpr int64_t kPermutedClasses = 4 * kStep;

  TORCHOPS_INLINE static Vec<T> gather(const S* scores, const Int<T>* classes) {
    const auto* stored = reinterpret_cast<const ScalarOf<Stored<S>>*>(scores);
    return [&]<int... Lane>(std::integer_sequence<int, Lane...>) __attribute__((always_inline)) {
      return widen<S>(Stored<S>{stored[classes[Lane]]...});
    }(std::make_integer_sequence<int, kStep>{});
  }

  template <bool kRecord, bool kPermute>
  void advance(const Cone cone, const TotalsRow& row, Entries* moves) const {
    const auto [origin, limit] = extent(cone);
    double *blanks = row.blanks(origin), *labels = row.labels(origin);
    const Int<T>* classes = labels_.data() + origin;
    const int64_t* repeats = repeats_.data() + origin;
    const int64_t class_count = classes_;
    alignas(Vec<T>) T table[kPermutedClasses];

    for (int64_t t = cone.begin; t < cone.end; ++t) {
      check_interrupt_at(t);
      const S* scores = scores_ + t * frame_stride_;
      if constexpr (kPermute) {
        for (int64_t c = 0; c < class_count; c += kStep) {
          store(table + c, load_first(scores + c, class_count - c));
        }
      }
      const double shift = shifts_[t], emit_blank = T(scores[blank_]) - shift;
      const Pairs band = in_whole_steps(cone.at(t));
      Totals before = load(labels + (band.begin - origin) - kLanes<double>);
      for (int64_t i = band.begin - origin; i < band.end - origin; i += kStep) {
        const Widened<T> emit_labels = as_doubles(
            kPermute ? lookup(table, std::min(class_count, kPermutedClasses), load(classes + i))
                     : gather(scores, classes + i));
        unsigned blanks_entered = 0, labels_entered = 0;
        for (int part = 0; part < Widened<T>::kParts; ++part) {
          const int lane = part * kLanes<double>;
          const Totals blank = load(blanks + i + lane), label = load(labels + i + lane);
          const Contest into_blank = contest(blank, shift_in(before, label));
          const Contest into_label =
              contest(label, load(repeats + i + lane) != 0 ? blank : into_blank.best);
          store(blanks + i + lane, into_blank.best + emit_blank);
          store(labels + i + lane, into_label.best + (emit_labels.parts[part] - shift));
          blanks_entered |= into_blank.upsets << lane;
          labels_entered |= into_label.upsets << lane;
          before = label;
        }
        if constexpr (kRecord) {
          moves[static_cast<uint64_t>(i) / kStep] = {static_cast<uint16_t>(blanks_entered),
                                                     static_cast<uint16_t>(labels_entered)};
        }
      }
      if constexpr (kRecord) moves += (limit - origin) / kStep;
    }
  }

  const S* scores_;
  int64_t frame_stride_, classes_, blank_;
  const T* shifts_;
  cpu::Buffer<Int<T>> labels_;    // each pair's class, then the blank up to a whole step
  cpu::Buffer<int64_t> repeats_;  // whether it is also the class of the pair before
};

}  // namespace torchops::TORCHOPS_TARGET
