// The thorough way through a box, which finds the peak of every target's field.
//
// A target whose field stays under some ceiling is the same if all that exceeds the ceiling is
// taken out of the source. So the spoiled targets are done in levels, loudest first: each
// transforms what lies under its ceiling, in float64, and serves the fields that come near it. One
// level spans five orders of magnitude or so, and a few stragglers are summed directly.
#pragma once

#include "ops/fft_conv/cpu/mending/filters.h"

namespace torchops::TORCHOPS_TARGET::mending {

// The least peak of a field that a transform of this loudness serves. An error is at most some ten
// roundings of loudness x (sum of |filter|), and so of loudness x sqrt(terms) x the filter's norm.
// Against the field's own peak that leaves under 1e-3 in float32, and 1e-7 in float64.
template <class Arithmetic, class T>
Magnitude<T> least_served(Magnitude<T> loudness, double terms) {
  const double room = std::is_same_v<Arithmetic, float> ? 0x1p9 : 0x1p24;
  return share_of<T>(loudness, std::min(std::sqrt(terms) / room, 0.5));
}

template <class T>
class Levels {
 public:
  Levels(const Mending<T>& problem, const Fields<T>& fields, const Window<T>& window)
      : p_(problem),
        fields_(fields),
        window_(window),
        length_(window.transform_length()),
        peaks_(window.volume() + kLanes<T>) {}

  // Computes again each target whose field is under `floor`, or not finite. With `rounds`, the
  // results of the filters that count are made whole.
  void mend(const Box& box, Filters<T>& filters, Magnitude<T> floor, bool rounds) {
    std::fill_n(peaks_.data(), window_.volume() + kLanes<T>, 0);
    for (int64_t c = 0; c < p_.source.channels; ++c) {
      window_.read(box, c, [peaks = peaks_.data()](int64_t at, T value) {
        peaks[at] = std::max(peaks[at], magnitude_of(value));
      });
    }
    window_.widen(peaks_.data());
    sort_targets(box, floor);
    const double terms = 1.0 * p_.filters.channels * volume_of(p_.filters.size);
    while (!pending_.empty() && !is_cheaper_directly(terms)) {
      run_level(box, filters, terms, rounds);
    }
    for (const Run& run : pending_) {
      for (int64_t i = 0; i < run.count; ++i) fields_.sum_directly(box, run.target_at(i));
    }
    if (filters.loudness() >= kInfiniteMagnitude<T>) add_bad_taps(box, filters);
  }

 private:
  // Cycles for a term of a direct sum; and for each real of a level, to transform and to multiply
  // it.
  static constexpr double kTermCycles = 1.5, kTransformCycles = 6, kProductCycles = 1;

  // Neighbours along the last axis. The field of the first starts at `at` in the window.
  struct Run {
    Place first;
    int64_t at, count;

    Place target_at(int64_t i) const { return {first[0], first[1], first[2] + i}; }
  };

  // Calls visit(part, kind) on each longest part of a run whose fields have one kind_of(peak).
  template <class KindOf, class Visit>
  TORCHOPS_INLINE void split(const Run& run, KindOf kind_of, Visit visit) const {
    const int64_t pitch = window_.target_pitch(2);
    const Magnitude<T>* const peaks = &peaks_[run.at];
    for (int64_t begin = 0, end; begin < run.count; begin = end) {
      const auto kind = kind_of(peaks[begin * pitch]);
      for (end = begin + 1; end < run.count && kind_of(peaks[end * pitch]) == kind;) ++end;
      visit(Run{run.target_at(begin), run.at + begin * pitch, end - begin}, kind);
    }
  }

  // Sets a run of one filter's targets to value_of(i).
  template <class ValueOf>
  TORCHOPS_INLINE void set(const Box& box, int64_t k, const Run& run, ValueOf value_of) const {
    T* const results = &fields_.result(box, k, run.first);
    const int64_t step = p_.target.strides[2];
    for (int64_t i = 0; i < run.count; ++i) results[i * step] = value_of(i);
  }

  // Deals with the fields that are empty or not finite, and leaves the other spoiled ones pending.
  void sort_targets(const Box& box, Magnitude<T> floor) {
    enum Kind { kEmpty, kQuiet, kServed, kInfinite, kNotANumber };
    floor = std::min(floor, kInfiniteMagnitude<T>);
    const auto kind_of = [floor](Magnitude<T> peak) {
      return (peak > 0) + (peak >= floor) +
             (peak >= kInfiniteMagnitude<T>)+(peak > kInfiniteMagnitude<T>);
    };
    pending_.clear();
    for_each_place({box.size[0], box.size[1], 1}, [&](const Place& i) {
      const Run row{{box.first[0] + i[0], box.first[1] + i[1], box.first[2]},
                    i[0] * window_.target_pitch(0) + i[1] * window_.target_pitch(1),
                    box.size[2]};
      split(row, kind_of, [&](const Run& run, int kind) {
        if (kind == kQuiet) pending_.push_back(run);
        for (int64_t j = 0; kind == kInfinite && j < run.count; ++j) {
          fields_.sum_directly(box, run.target_at(j));
        }
        for (int64_t k = 0; (kind == kEmpty || kind == kNotANumber) && k < p_.filters.items; ++k) {
          const T value =
              kind == kEmpty ? fields_.bias(box, k) : std::numeric_limits<T>::quiet_NaN();
          set(box, k, run, [value](int64_t) { return value; });
        }
      });
    });
  }

  bool is_cheaper_directly(double terms) const {
    const double channels = p_.filters.channels, filters = p_.filters.items;
    double targets = 0;
    for (const Run& run : pending_) targets += run.count;
    return kTermCycles * targets * terms * filters <
           length_ *
               (kTransformCycles * (channels + filters) + kProductCycles * channels * filters);
  }

  void run_level(const Box& box, Filters<T>& filters, double terms, bool rounds) {
    const int64_t pitch = window_.target_pitch(2);
    Magnitude<T> ceiling = 0;
    for (const Run& run : pending_) {
      for (int64_t i = 0; i < run.count; ++i)
        ceiling = std::max(ceiling, peaks_[run.at + i * pitch]);
    }
    std::vector<Run> served, rest;
    for (const Magnitude<T> floor = least_served<double, T>(ceiling, terms);
         const Run& run : pending_) {
      split(
          run, [floor](Magnitude<T> peak) { return peak >= floor; },
          [&](const Run& part, bool is_near) { (is_near ? served : rest).push_back(part); });
    }
    pending_ = std::move(rest);

    const auto transform = Transform<double>::of(length_);
    if (!tile_.data()) {
      tile_ = cpu::Buffer<double>(length_), product_ = cpu::Buffer<double>(length_);
      spectra_ = cpu::Buffer<double>(p_.source.channels * length_);
    }
    const double scale = scale_of<T>(ceiling);
    for (int64_t c = 0; c < p_.source.channels; ++c) {
      std::fill_n(tile_.data(), length_, 0);
      window_.read(box, c, [tile = tile_.data(), ceiling, factor = 1 / scale](int64_t at, T value) {
        const Magnitude<T> kept = -Magnitude<T>{magnitude_of(value) <= ceiling};
        tile[at] = std::bit_cast<T>(std::bit_cast<Magnitude<T>>(value) & kept) * factor;
      });
      transform->forward(tile_.data(), &spectra_[c * length_]);
    }
    for (int64_t k = 0; const auto& filter : filters.transformed(window_)) {
      multiply(filter.spectra.data());
      transform->inverse(product_.data(), tile_.data());
      const bool whole = rounds && std::ranges::binary_search(filters.counting(), k);
      const double bias = fields_.bias(box, k), own_scale = filter.scale;
      for (const Run& run : served) {
        set(box, k, run, [=, sums = &tile_[run.at]](int64_t i) {
          const double sum = sums[i * pitch] * own_scale * scale;
          return (whole ? std::rint(sum) : sum) + bias;
        });
      }
      ++k;
    }
  }

  // The sum over channels of the source's spectrum times the conjugate of the filter's.
  void multiply(const double* filter) const {
    using V = Vec<double>;
    const V signs = (lane_indices<double>() & 1) ? broadcast(-1.0) : broadcast(1.0);
    for (int64_t c = 0; c < p_.source.channels; ++c) {
      for (int64_t i = 0; i < length_; i += kLanes<double>) {
        const V x = load(&spectra_[c * length_ + i]), w = load(filter + c * length_ + i);
        const V real = shuffle(w, w, [](int lane) { return lane & ~1; });
        const V imaginary = shuffle(w, w, [](int lane) { return lane | 1; });
        const V crossed = shuffle(x, x, [](int lane) { return lane ^ 1; }) * signs;
        store(&product_[i], fma(x, real, fma(crossed, imaginary, c ? load(&product_[i]) : V{})));
      }
    }
  }

  // The padding counts as zeros here, so that a filter full of NaNs ends each sum at once.
  void add_bad_taps(const Box& box, Filters<T>& filters) const {
    for (int64_t k = 0; const auto& filter : filters.transformed(window_)) {
      for_each_place(box.size, [&](const Place& i) {
        const Place target{box.first[0] + i[0], box.first[1] + i[1], box.first[2] + i[2]};
        T& result = fields_.result(box, k, target);
        for (auto bad = filter.bad_taps.begin(); bad != filter.bad_taps.end() && result == result;
             ++bad) {
          Place element;
          bool is_inside = true, is_between = false;
          for (int axis = 0; axis < 3; ++axis) {
            const MendingAxis& a = p_.axes[axis];
            const int64_t position =
                target[axis] * a.stride + bad->tap[axis] * a.dilation - a.before;
            element[axis] = position / a.spread;
            is_inside &= 0 <= position && element[axis] < p_.source.size[axis];
            is_between |= position % a.spread != 0;
          }
          if (is_between) continue;
          const T* const plane = p_.source.at(box.group, box.item, bad->channel);
          result += bad->value * (is_inside ? plane[p_.source.offset(element)] : 0);
        }
      });
      ++k;
    }
  }

  const Mending<T>& p_;
  const Fields<T>& fields_;
  const Window<T>& window_;
  int64_t length_;
  cpu::Buffer<Magnitude<T>> peaks_;
  cpu::Buffer<double> tile_, product_, spectra_;
  std::vector<Run> pending_;
};

}  // namespace torchops::TORCHOPS_TARGET::mending
