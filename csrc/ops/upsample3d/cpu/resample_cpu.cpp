// One slice of the target at a time: a blend of the source's slices, then of that along its width
// and its height. The width, whose taps cross lanes, is done while the slice has the fewer rows.
#include <algorithm>
#include <utility>

#include "cpu/memory.h"
#include "cpu/shuffle.h"
#include "cpu/threads.h"
#include "ops/upsample3d/upsample3d.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

constexpr int64_t kElementsPerThread = 1 << 14;

// target = sum of weight * (line number `source`), over lines of `length` elements.
template <class From, class To>
void blend(const std::vector<Tap>& taps, const From* lines, int64_t length, To* target) {
  using T = Compute<From>;
  if constexpr (std::is_same_v<From, To>) {
    if (taps.size() == 1 && taps[0].weight == 1) {  // the nearest voxel
      std::copy_n(lines + taps[0].source * length, length, target);
      return;
    }
  }
  if (taps.size() == 2) {  // by far the most common
    const From *a = lines + taps[0].source * length, *b = lines + taps[1].source * length;
    const Vec<T> of_a = broadcast<T>(taps[0].weight), of_b = broadcast<T>(taps[1].weight);
    for (int64_t i = 0; i < length; i += kLanes<T>) {
      const int64_t left = length - i;
      store_first(target + i, fma(load_first(b + i, left), of_b, load_first(a + i, left) * of_a),
                  left);
    }
    return;
  }
  for (int64_t i = 0; i < length; i += kLanes<T>) {
    Vec<T> sum{};
    for (const auto [source, weight] : taps) {
      sum = fma(load_first(lines + source * length + i, length - i), broadcast<T>(weight), sum);
    }
    store_first(target + i, sum, length - i);
  }
}

// The width's taps for rows without channels: each vector of targets looks its k-th taps up in a
// short window of the row.
template <class T>
class LaneTaps {
 public:
  explicit LaneTaps(const AxisTaps& taps) : width_(taps.size()) {
    for (int64_t first = 0; first < width_; first += kLanes<T>) {
      const int64_t lanes = std::min<int64_t>(kLanes<T>, width_ - first);
      for (size_t k = 0; add_window(&taps[first], lanes, k); ++k) continue;
      ends_.push_back(windows_.size());
    }
  }

  // Reads up to a vector past the end of `row`.
  template <class To>
  void apply(const T* row, To* target) const {
    const Window* window = windows_.data();
    for (int64_t first = 0, index = 0; first < width_; first += kLanes<T>, ++index) {
      Vec<T> sum{};
      for (const Window* end = windows_.data() + ends_[index]; window < end; ++window) {
        const Vec<T> weights = load(window->weights);
        const Vec<T> values = lookup(row + window->start, window->size, load(window->places));
        sum = weights == 0 ? sum : fma(values, weights, sum);
      }
      store_first(target + first, sum, width_ - first);
    }
  }

 private:
  struct Window {
    int64_t start = INT64_MAX, size = 0;
    Int<T> places[kLanes<T>] = {};
    T weights[kLanes<T>] = {};  // zero in a lane that has no such tap
  };

  bool add_window(const std::vector<Tap>* taps, int64_t lanes, size_t k) {
    Window window;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      if (k < taps[lane].size()) window.start = std::min(window.start, taps[lane][k].source);
    }
    for (int64_t lane = 0; lane < lanes; ++lane) {
      if (k >= taps[lane].size()) continue;
      window.places[lane] = taps[lane][k].source - window.start;
      window.weights[lane] = taps[lane][k].weight;
      window.size = std::max<int64_t>(window.size, window.places[lane] + 1);
    }
    if (window.size > 0) windows_.push_back(window);
    return window.size > 0;
  }

  int64_t width_;
  std::vector<Window> windows_;
  std::vector<int64_t> ends_;  // of each vector's windows
};

template <class S>
class SliceResampler {
  using T = Compute<S>;

 public:
  SliceResampler(const Resampling<S>& problem, const LaneTaps<T>& lane_taps)
      : problem_(problem),
        from_(problem.source_shape),
        to_(problem.target_shape),
        lane_taps_(lane_taps),
        width_first_(from_.size[1] <= to_.size[1]),
        slice_(from_.slice() + kLanes<T>),
        halfway_((width_first_ ? from_.size[1] * to_.row() : to_.size[1] * from_.row()) +
                 kLanes<T>) {}

  void run(int64_t index) const {
    const S* source = problem_.source + index / to_.size[0] * from_.size[0] * from_.slice();
    S* target = problem_.target + index * to_.slice();
    blend(problem_.taps[0][index % to_.size[0]], source, from_.slice(), slice_.data());
    if (width_first_) {
      along_width(slice_.data(), from_.size[1], halfway_.data());
      along_height(halfway_.data(), to_.row(), target);
    } else {
      along_height(slice_.data(), from_.row(), halfway_.data());
      along_width(halfway_.data(), to_.size[1], target);
    }
  }

 private:
  template <class To>
  void along_height(const T* rows, int64_t length, To* target) const {
    for (const auto& taps : problem_.taps[1])
      blend(taps, rows, length, std::exchange(target, target + length));
  }

  template <class To>
  void along_width(const T* row, int64_t rows, To* target) const {
    for (const int64_t inner = to_.inner; rows > 0;
         --rows, row += from_.row(), target += to_.row()) {
      if (inner == 1) lane_taps_.apply(row, target);
      for (int64_t w = 0; inner > 1 && w < to_.size[2]; ++w) {
        blend(problem_.taps[2][w], row, inner, target + w * inner);
      }
    }
  }

  const Resampling<S>& problem_;
  const VolumeShape &from_, &to_;
  const LaneTaps<T>& lane_taps_;
  bool width_first_;
  cpu::Buffer<T> slice_, halfway_;
};

}  // namespace

template <class S>
void resample(const Resampling<S>& problem) {
  const VolumeShape& shape = problem.target_shape;
  const LaneTaps<Compute<S>> lane_taps(shape.inner == 1 ? problem.taps[2] : AxisTaps{});
  const int64_t grain =
      ceil_div(kElementsPerThread, std::max(shape.slice(), problem.source_shape.slice()));
  cpu::parallel_for(shape.outer * shape.size[0], grain, [&](int64_t begin, int64_t end) {
    const SliceResampler<S> resampler(problem, lane_taps);
    for (int64_t index = begin; index < end; ++index) resampler.run(index);
  });
}

#define TORCHOPS_INSTANTIATE(S) template void resample(const Resampling<S>&);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::TORCHOPS_TARGET
