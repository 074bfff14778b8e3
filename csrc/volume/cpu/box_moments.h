// The moments of a staged box. A short strip is summed in the data's precision about its own first
// value, so a mean far larger than the spread costs no accuracy, and strips are joined in double.
#pragma once

#include "volume/cpu/strips.h"
#include "volume/cpu/through_seam.h"

namespace torchops::TORCHOPS_TARGET {

inline constexpr int64_t kStripVectors = 64;

// For each lane, the sums of d and of d^2, where d is measured from the lane's first value.
template <class T>
class LaneMoments {
 public:
  explicit LaneMoments(int64_t lanes) : lanes_(lanes) {}

  // `count` vectors, `step` apart.
  TORCHOPS_INLINE void add(const T* values, int64_t count, int64_t step) {
    const auto fetch = [lanes = lanes_](const T* at) { return load_first(at, lanes); };
    if (count > 0 && count_ == 0) store(centres_, fetch(values));
    for (; count > 0; count -= kStripVectors, values += kStripVectors * step) {
      const int64_t length = std::min(count, kStripVectors);
      const Vec<T> centre = fetch(values);
      const auto sums = sum_vectors<T>(0, length, step, [=](int64_t at, auto& own) {
        const Vec<T> d = fetch(values + at) - centre;
        add_term(d, d, own);
      });
      T found[3][kLanes<T>];
      store(found[0], sums.first), store(found[1], sums.second), store(found[2], centre);
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        const double moved = double{found[2][lane]} - centres_[lane];
        add_moved(found[0][lane], found[1][lane], length, moved, firsts_[lane], seconds_[lane]);
      }
      count_ += length;
    }
  }

  double count() const { return count_; }
  double mean(int lane) const { return centres_[lane] + firsts_[lane] / count_; }
  double squares(int lane) const {
    return std::max(seconds_[lane] - firsts_[lane] * firsts_[lane] / count_, 0.0);
  }

 private:
  int64_t lanes_;
  double count_ = 0;
  T centres_[kLanes<T>] = {};
  double firsts_[kLanes<T>] = {}, seconds_[kLanes<T>] = {};
};

// Of one item.
template <class T>
BoxMoments moments_of(const Volume& volume, const Box& box, const Staged<T>& staged) {
  const SeamPart& at = volume.fused;
  const int64_t channels = channels_of(volume);
  BoxMoments found{at.item,
                   at.channel,
                   at.channel_step,
                   box.first,
                   0,
                   std::vector<double>(channels),
                   std::vector<double>(channels)};
  if (!at.swapped) {
    std::vector<LaneMoments<T>> columns;
    for (int64_t c = 0; c < channels; c += kLanes<T>) columns.emplace_back(channels - c);
    for_each_staged_line(volume, box, staged, [&](const T* line, int64_t count) {
      // A strip stays in the first cache for all its channels.
      for (int64_t first = 0; first < count; first += kStripVectors) {
        for (size_t j = 0; j < columns.size(); ++j) {
          columns[j].add(line + first * staged.pitch[2] + j * kLanes<T>,
                         std::min(kStripVectors, count - first), staged.pitch[2]);
        }
      }
    });
    found.count = columns[0].count();
    for (int64_t c = 0; c < channels; ++c) {
      found.means[c] = columns[c / kLanes<T>].mean(c % kLanes<T>);
      found.squares[c] = columns[c / kLanes<T>].squares(c % kLanes<T>);
    }
    return found;
  }
  // A plane is first gathered into one run, whose lanes are then joined.
  std::vector<T> run(volume_of(box.size));
  for (int64_t c = 0; c < channels; ++c) {
    T* end = run.data();
    for_each_staged_line(volume, box, staged, [&](const T* line, int64_t count) {
      end = std::copy_n(line + c * staged.item_pitch, count, end);
    });
    const int64_t count = end - run.data(), vectors = count / kLanes<T>;
    LaneMoments<T> lanes(kLanes<T>);
    lanes.add(run.data(), vectors, kLanes<T>);
    double first = 0, second = 0;
    for (int lane = 0; lane < kLanes<T> && vectors > 0; ++lane) {
      add_moved(0, lanes.squares(lane), vectors, lanes.mean(lane) - run[0], first, second);
    }
    for (int64_t i = vectors * kLanes<T>; i < count; ++i)
      add_moved(0, 0, 1, double{run[i]} - run[0], first, second);
    found.count = count;
    found.means[c] = run[0] + first / count;
    found.squares[c] = std::max(second - first * first / count, 0.0);
  }
  return found;
}

}  // namespace torchops::TORCHOPS_TARGET
