// What mending needs to know of one group's filters. Only the first two facts are found beforehand.
#pragma once

#include <mutex>
#include <vector>

#include "ops/fft_conv/cpu/mending/window.h"
#include "ops/fft_conv/cpu/transform.h"

namespace torchops::TORCHOPS_TARGET::mending {

// The power of two next to a magnitude. Neither it nor its inverse overflows.
template <class T>
double scale_of(Magnitude<T> magnitude) {
  return std::ldexp(1.0, std::clamp(std::ilogb(std::bit_cast<T>(magnitude)), -1000, 1000));
}

// Of some tiles of one item, over all channels.
template <class T>
Magnitude<T> loudest_among(const Grouped<const T>& loudness, const Box& tiles) {
  Magnitude<T> peak = 0;
  const T* const first = loudness.at(tiles.group, tiles.item, 0) + loudness.offset(tiles.first);
  for_each_place(tiles.size, [&](const Place& tile) {
    for (int64_t c = 0; c < loudness.channels; ++c) {
      peak =
          std::max(peak, magnitude_of(first[loudness.offset(tile) + c * loudness.channel_stride]));
    }
  });
  return peak;
}

template <class T>
class Filters {
 public:
  // An inf or a NaN, which the spectra leave out.
  struct BadTap {
    int64_t channel;
    Place tap;
    T value;
  };
  struct Filter {
    double scale;
    std::vector<BadTap> bad_taps;
    cpu::Buffer<double> spectra;  // (channels, length), of the filter divided by its scale
  };

  void look(const Mending<T>& problem, int64_t group) {
    p_ = &problem, group_ = group;
    for (int64_t k = 0; k < p_->filters.items; ++k) {
      loudness_ = std::max(
          loudness_, loudest_among(p_->filter_loudness, {group, k, {}, p_->filter_loudness.size}));
      if (p_->may_count && is_whole(k)) counting_.push_back(k);
    }
  }

  Magnitude<T> loudness() const { return loudness_; }
  // Those that have only whole numbers, and not only zeros.
  const std::vector<int64_t>& counting() const { return counting_; }

  const std::vector<Filter>& transformed(const Window<T>& window) {
    std::call_once(once_, [&] {
      const int64_t length = window.transform_length();
      const auto transform = Transform<double>::of(length);
      const cpu::Buffer<double> tile(length);
      std::vector<Filter> filters;
      for (int64_t k = 0; k < p_->filters.items; ++k) {
        Filter& filter = filters.emplace_back(inspected(k));
        filter.spectra = cpu::Buffer<double>(p_->filters.channels * length);
        for (int64_t c = 0; c < p_->filters.channels; ++c) {
          std::fill_n(tile.data(), length, 0);
          for_each_tap(k, c, [&](const Place& tap, T value) {
            int64_t at = 0;
            for (int axis = 0; axis < 3; ++axis) at += tap[axis] * window.tap_pitch(axis);
            if (std::isfinite(value)) tile[at] = value / filter.scale;
          });
          transform->forward(tile.data(), &filter.spectra[c * length]);
        }
      }
      filters_ = std::move(filters);
    });
    return filters_;
  }

 private:
  template <class Visit>
  void for_each_tap(int64_t k, int64_t channel, Visit visit) const {
    const T* const taps = p_->filters.at(group_, k, channel);
    for_each_place(p_->filters.size,
                   [&](const Place& tap) { visit(tap, taps[p_->filters.offset(tap)]); });
  }

  // Most filters show at their first tap that they are not.
  bool is_whole(int64_t k) const {
    const auto has_fraction = [](T value) { return value != std::trunc(value); };
    bool whole = !has_fraction(*p_->filters.at(group_, k, 0)), any = false;
    for (int64_t c = 0; c < p_->filters.channels && whole; ++c) {
      for_each_tap(
          k, c, [&](const Place&, T value) { whole &= !has_fraction(value), any |= value != 0; });
    }
    return whole && any;
  }

  Filter inspected(int64_t k) const {
    Filter filter;
    Magnitude<T> peak = 1;
    for (int64_t c = 0; c < p_->filters.channels; ++c) {
      for_each_tap(k, c, [&](const Place& tap, T value) {
        if (std::isfinite(value)) {
          peak = std::max(peak, magnitude_of(value));
        } else {
          filter.bad_taps.push_back({c, tap, value});
        }
      });
    }
    filter.scale = scale_of<T>(peak);
    return filter;
  }

  const Mending<T>* p_ = nullptr;
  int64_t group_ = 0;
  Magnitude<T> loudness_ = 0;
  std::vector<int64_t> counting_;
  std::once_flag once_;
  std::vector<Filter> filters_;
};

}  // namespace torchops::TORCHOPS_TARGET::mending
