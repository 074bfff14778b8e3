// A bias's gradient, which comes as that of a weight whose source is one number throughout.
//
// In a box, each channel has kChains sums, and voxel v goes to sum v mod kChains. With channels
// last or first that is a sum of rows, so both formats give the same bits at the speed of memory.
#pragma once

#include "ops/conv3d/cpu/direct/patch.h"
#include "ops/conv3d/cpu/tasks.h"

namespace torchops::TORCHOPS_TARGET::channel_sums {

inline constexpr int64_t kBoxVoxels = 2048, kBlockChannels = 32;

inline bool suits(const Conv3d& conv) {
  const Volume& source = conv.source;
  const auto is_constant = [](int64_t size, int64_t stride) { return size == 1 || stride == 0; };
  return !source.fused.seam && conv.groups == 1 && conv.sources() == 1 && conv.taps() == 1 &&
         conv.unit_stride() && conv.padding == Triple{} && source.size == conv.target.size &&
         is_constant(source.batch, source.batch_stride) &&
         std::ranges::equal(source.size, source.strides, is_constant);
}

template <class T>
double cycles(const Conv3d& conv) {
  return conv.target.voxels() * conv.targets() / kLanes<T>;
}

// Whole rows, and whole planes, as far as they fit.
struct Boxes {
  Triple size, box;
  int64_t count = 1;  // of an item

  explicit Boxes(const Triple& size) : size(size) {
    for (int64_t axis = 2, room = kBoxVoxels; axis >= 0; room /= box[axis--]) {
      box[axis] = ceil_div(size[axis], ceil_div(size[axis], room));
      count *= ceil_div(size[axis], box[axis]);
    }
  }
};

template <class T>
class Worker {
  static constexpr int64_t kChains = 2 * kLanes<T>;

 public:
  Worker(const Conv3d& conv, const Boxes& boxes)
      : conv_(conv),
        boxes_(boxes),
        together_(conv.target.channel_stride == 1 ? std::min(conv.targets(), kBlockChannels) : 1),
        staged_(volume_of(boxes.box) * together_) {}

  std::span<T> sum(int64_t block, cpu::Range terms) {
    const Volume target = channels_of(conv_.target, block);
    for (int64_t first = 0; first < target.channels; first += together_) {
      const Volume some = target.channel_range(first, std::min(together_, target.channels - first));
      double totals[kBlockChannels] = {};
      for (int64_t term = terms.begin; term < terms.end; ++term) {
        add_box(some.items(term / boxes_.count, 1),
                box_of_grid(boxes_.size, boxes_.box, term % boxes_.count), totals);
      }
      std::copy_n(totals, some.channels, sums_ + first);
    }
    return sums_;
  }

  void finish(int64_t block) {
    const Box one{{}, {1, 1, 1}};
    T factor;
    read_box<T>(conv_.source.items(0, 1), one, {&factor, 1, {}});
    for (T& sum : sums_) sum *= factor;
    write_box<T>(channels_of(conv_.weight, block), one, {sums_, kBlockChannels, {}});
  }

 private:
  static Volume channels_of(const Volume& volume, int64_t block) {
    const int64_t first = block * kBlockChannels;
    return volume.channel_range(first, std::min(kBlockChannels, volume.channels - first));
  }

  // A box's voxels one after the other, which in a dense volume they are already.
  const T* flat(const Volume& volume, const Box& box) const {
    const int64_t width = volume.channels;
    const bool is_dense = volume.strides == dense_pitch(volume.size, width) &&
                          (width == 1 || volume.channel_stride == 1);
    if (is_dense && volume.element == kElementOf<T>) {
      return static_cast<const T*>(volume.data) + volume.offset + dot(box.first, volume.strides);
    }
    read_box<T>(volume, box, {staged_.data(), width, dense_pitch(box.size, width)});
    return staged_.data();
  }

  void add_box(const Volume& volume, const Box& box, double* totals) const {
    const int64_t width = volume.channels, row = kChains * width;
    const int64_t count = volume_of(box.size) * width, whole = count / row * row;
    const T* const values = flat(volume, box);
    T chains[kChains * kBlockChannels];
    if (width == 1) {  // the one case that fits the registers
      Vec<T> low{}, high{};
      for (int64_t at = 0; at < whole; at += kChains) {
        low += load(values + at), high += load(values + at + kLanes<T>);
      }
      store(chains, low), store(chains + kLanes<T>, high);
    } else {
      std::fill_n(chains, row, T{});
      for (int64_t at = 0; at < whole; at += row) add_to(chains, values + at, row);
    }
    add_to(chains, values + whole, count - whole);
    for (int64_t half = row / 2; half >= width; half /= 2) add_to(chains, chains + half, half);
    for (int64_t c = 0; c < width; ++c) totals[c] += chains[c];
  }

  TORCHOPS_INLINE static void add_to(T* __restrict sums, const T* __restrict values,
                                     int64_t count) {
    for (int64_t i = 0; i < count; ++i) sums[i] += values[i];
  }

  const Conv3d& conv_;
  const Boxes& boxes_;
  int64_t together_;  // channels that are staged at a time
  cpu::Buffer<T> staged_;
  T sums_[kBlockChannels] = {};
};

template <class T>
void run(const Conv3d& conv, int64_t threads) {
  const Boxes boxes(conv.target.size);
  const int64_t blocks = ceil_div(conv.targets(), kBlockChannels);
  const int64_t terms = conv.target.batch * boxes.count;
  ordered_sum<T>(blocks, terms, std::min(ceil_div(kSumTasks, blocks), ceil_div(terms, 4)), threads,
                 [&] { return Worker<T>(conv, boxes); });
}

}  // namespace torchops::TORCHOPS_TARGET::channel_sums
