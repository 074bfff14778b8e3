// The weight gradient of many weights on few voxels, where transposing it would cost more than
// computing it. The source is unfolded in the order in which a filter lies in memory:
//   filters (channels x weights) = target^T (channels x voxels) unfolded source (voxels x weights).
#pragma once

#include "ops/conv3d/costs.h"
#include "ops/conv3d/cpu/tasks.h"
#include "ops/conv3d/cpu/unfolded/limits.h"

namespace torchops::TORCHOPS_TARGET::unfolded_weight {

// A task writes a band of every filter, so many filters at a time.
inline constexpr int64_t kBandBytes = 4 << 10, kMostUnfoldedBytes = 256 << 10, kFilters = 12;

template <class T>
class Unfolded {
 public:
  Unfolded(const Conv3d& conv, int64_t threads)
      : conv_(conv),
        patches_(conv, kLanes<T>, 0, sizeof(T), 1),
        vector_pitch_(conv.source.batch * patches_.patch_elements()),
        vectors_(ceil_div(conv.sources(), kLanes<T>)),
        voxels_(conv.target.batch * volume_of(conv.target.size)),
        length_(conv.sources() * conv.taps()),
        band_(round_up(
            std::min({kBandBytes, kMostUnfoldedBytes / voxels_}) / int64_t{sizeof(T)} + 1, kPanel)),
        source_(vectors_ * vector_pitch_),
        target_pitch_(staggered<T>(conv.targets())),
        target_(voxels_ * target_pitch_),
        weights_(length_) {
    band_ = std::min(band_, round_up(ceil_div(length_, 2 * threads), kPanel));
    const Box whole{{}, conv.target.size};
    cpu::parallel_tasks(vectors_, threads, [&](int64_t vector) { stage_sources(vector, whole); });
    read_box<T>(conv.target, whole,
                {target_.data(), conv.targets(), dense_pitch(whole.size, target_pitch_),
                 volume_of(whole.size) * target_pitch_});
    Patches::Rows rows;
    for (int64_t item = 0; item < conv.source.batch; ++item) {
      for (const int64_t row : rows.of(patches_, whole, {}).front().in_patch) {
        rows_.push_back(item * patches_.patch_elements() + row);
      }
    }
    const Offsets taps = patches_.tap_offsets(1, 0);
    const int64_t* tap = taps.data();
    for_each_index(conv.weight.size, [&](const Triple& t) {
      for (int64_t c = 0; c < conv.sources(); ++c) {
        weights_[c * conv.weight.batch_stride + dot(t, conv.weight.strides)] =
            c / kLanes<T> * vector_pitch_ + *tap + c % kLanes<T>;
      }
      ++tap;
    });
  }

  int64_t bands() const { return ceil_div(length_, band_); }

  class Worker {
   public:
    explicit Worker(const Unfolded& unfolded)
        : u_(unfolded),
          unfolded_(unfolded.band_ * unfolded.voxels_),
          pitch_(staggered<T>(unfolded.band_)),
          sums_(kFilters * pitch_),
          rows_(multiples(kFilters, 1)),
          sum_rows_(multiples(kFilters, pitch_)),
          steps_(multiples(unfolded.voxels_, unfolded.target_pitch_)) {}

    void run(int64_t band) {
      const int64_t first = band * u_.band_, count = std::min(u_.band_, u_.length_ - first);
      unfold(first, count);
      const Volume& weight = u_.conv_.weight;
      const auto filters = [&](int64_t k) {
        return Volume{weight.data,
                      weight.element,
                      weight.offset + k * u_.length_ + first,
                      std::min(kFilters, weight.channels - k),
                      u_.length_,
                      1,
                      1,
                      {1, 1, count},
                      {0, 0, 1}};
      };
      const Box box{{}, {1, 1, count}};
      for (int64_t k = 0; k < weight.channels; k += kFilters) {
        lookahead_.restart(1.0 * kFilters * u_.voxels_ * count / kLanes<T>);
        lookahead_.add(filters(k), box);
        for (int64_t j = 0; j < count; j += kPanel) {
          multiply<T>({.row_count = filters(k).batch,
                       .columns = ceil_div(std::min(kPanel, count - j), kLanes<T>),
                       .depth = u_.voxels_,
                       .a = &u_.target_[k],
                       .rows = rows_.data(),
                       .steps = steps_.data(),
                       .b = &unfolded_[j * u_.voxels_],
                       .b_step = kPanel,
                       .c = &sums_[j],
                       .c_rows = sum_rows_.data(),
                       .lookahead = &lookahead_},
                      run_for(kMaxColumns));
        }
        write_box<T>(filters(k), box, {sums_.data(), 1, {0, 0, 1}, pitch_});
      }
    }

   private:
    // Panel after panel, each (voxels x weights).
    void unfold(int64_t first, int64_t count) {
      T* next = unfolded_.data();
      for (int64_t j = 0; j < count; j += kPanel) {
        const int64_t* const weights = &u_.weights_[first + j];
        const int64_t width = std::min(kPanel, count - j);
        for (const int64_t row : u_.rows_) {
          for (int64_t i = 0; i < width; ++i) next[i] = u_.source_[row + weights[i]];
          std::fill(next + width, next + kPanel, T{});
          next += kPanel;
        }
      }
    }

    const Unfolded& u_;
    cpu::Buffer<T> unfolded_;
    int64_t pitch_;
    cpu::Buffer<T> sums_;
    Offsets rows_, sum_rows_, steps_;
    Lookahead lookahead_;
  };

 private:
  static constexpr int64_t kPanel = kMaxColumns * kLanes<T>;

  void stage_sources(int64_t vector, const Box& whole) const {
    const int64_t first = vector * kLanes<T>;
    const Volume source =
        conv_.source.channel_range(first, std::min<int64_t>(kLanes<T>, conv_.sources() - first));
    for (int64_t item = 0; item < source.batch; ++item) {
      patches_.read(source.items(item, 1), whole,
                    &source_[vector * vector_pitch_ + item * patches_.patch_elements()], kLanes<T>);
    }
  }

  const Conv3d& conv_;
  Patches patches_;
  int64_t vector_pitch_, vectors_, voxels_, length_, band_;
  cpu::Buffer<T> source_;  // a patch for each vector of channels and each item
  int64_t target_pitch_;
  cpu::Buffer<T> target_;
  Offsets rows_, weights_;  // of each voxel and of each weight of a filter, in source_
};

// The weight must be all of a fresh result, whose filters lie one after the other.
template <class T>
double cycles(const Conv3d& conv) {
  if (!suits_unfolding<T>(conv)) return kInfinity<double>;
  const double steps = 1.0 * conv.sources() * conv.taps(), voxels = conv.target.voxels();
  return conv3d_costs.unfolded_setup + steps * voxels * conv3d_costs.unfold_element +
         steps * conv.targets() / kLanes<T> *
             (conv3d_costs.unfolded_write + unfolded_product_cycles() * voxels);
}

template <class T>
void run(const Conv3d& conv, int64_t threads) {
  const Unfolded<T> unfolded(conv, threads);
  share_tasks(unfolded.bands(), threads, [&] { return typename Unfolded<T>::Worker(unfolded); });
}

}  // namespace torchops::TORCHOPS_TARGET::unfolded_weight
