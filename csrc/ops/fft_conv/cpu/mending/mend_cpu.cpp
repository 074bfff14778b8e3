// Chooses the way through each box. One thread does a whole box, so no bit depends on the threads.
#include <optional>

#include "ops/fft_conv/cpu/mending/levels.h"
#include "ops/fft_conv/cpu/mending/survey.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

using namespace mending;

// A transform and a product gain under 2^48, so under this nothing has overflowed.
template <class T>
constexpr T kLargestProduct = std::numeric_limits<T>::max() / T(int64_t{1} << 48);

// The survey may read this share of a window, and this much in any case.
constexpr int64_t kSurveyShare = 4, kLeastSurvey = 512;
// Boxes that a thread is woken for, and takes at a time, if all have only a few cells.
constexpr int64_t kTargetsPerThread = 1 << 15, kTargetsPerTask = 1 << 13;

template <class T>
class Mender {
 public:
  explicit Mender(const Mending<T>& problem) : p_(problem), filters_(problem.groups) {
    for (int axis = 0; axis < 3; ++axis) {
      boxes_[axis] = ceil_div(p_.target.size[axis], p_.axes[axis].box);
    }
    for (int64_t group = 0; group < p_.groups; ++group) filters_[group].look(p_, group);
  }

  int64_t boxes() const { return p_.groups * p_.target.items * volume_of(boxes_); }

  // `levels` is a thread's own scratch, which ordinary data never needs.
  void run(int64_t index, std::optional<Levels<T>>& levels) {
    const Box box = box_of(index);
    Filters<T>& filters = filters_[box.group];
    const Magnitude<T> loudness = loudest_among(p_.source_loudness, tiles_of(box));
    const auto at_least_1 = [](Magnitude<T> size) {
      return std::bit_cast<T>(std::max(size, power_of_two<T>(0)));
    };
    const bool overflows =
        !(at_least_1(loudness) * at_least_1(filters.loudness()) < kLargestProduct<T>);
    if (loudness == 0 && !overflows) return;
    const bool counts = !filters.counting().empty() && is_whole(box);
    Magnitude<T> floor = kTopMagnitude<T>;
    if (!overflows && !counts) {
      floor = least_served<T, T>(loudness, terms_);
      const int64_t work = window_.volume() * p_.source.channels / kSurveyShare + kLeastSurvey;
      if (survey_.settle(box, floor, work)) return;
    }
    if (!levels) levels.emplace(p_, fields_, window_);
    levels->mend(box, filters, floor, counts);
  }

 private:
  Box box_of(int64_t index) const {
    Box box;
    for (int axis = 2; axis >= 0; --axis) {
      const int64_t size = p_.axes[axis].box, count = boxes_[axis];
      box.first[axis] = count > 1 ? std::exchange(index, index / count) % count * size : 0;
      box.size[axis] = std::min(size, p_.target.size[axis] - box.first[axis]);
    }
    box.item = index % p_.target.items, box.group = index / p_.target.items;
    return box;
  }

  // Those of the source that have reached a box.
  Box tiles_of(const Box& box) const {
    Box tiles{box.group, box.item, {}, p_.source_loudness.size};
    for (int axis = 0; axis < 3; ++axis) {
      const MendingAxis& a = p_.axes[axis];
      if (a.step == 0) continue;
      const int64_t begin = box.first[axis] + a.offset, end = begin + box.size[axis];
      const int64_t last = std::min(ceil_div(end, a.step), tiles.size[axis]);
      tiles.first[axis] =
          std::min(ceil_div(std::max<int64_t>(begin - a.reached + 1, 0), a.step), last);
      tiles.size[axis] = last - tiles.first[axis];
    }
    return tiles;
  }

  bool is_whole(const Box& box) const {
    int fractions = 0;
    for (int64_t c = 0; c < p_.source.channels && !fractions; ++c) {
      window_.read(box, c,
                   [&](int64_t, T value) { fractions |= std::abs(value - std::rint(value)) > 0; });
    }
    return !fractions;
  }

  const Mending<T>& p_;
  Fields<T> fields_{p_};
  Window<T> window_{p_};
  Survey<T> survey_{p_, fields_};
  double terms_ = 1.0 * p_.filters.channels * volume_of(p_.filters.size);
  Place boxes_;
  std::vector<Filters<T>> filters_;
};

}  // namespace

template <class T>
void mend(const Mending<T>& problem) {
  Mender<T> mender(problem);
  const int64_t boxes = mender.boxes();
  const int64_t targets = problem.groups * problem.target.items * volume_of(problem.target.size);
  const int64_t each = std::max<int64_t>(kTargetsPerTask / ceil_div(targets, boxes), 1);
  const int64_t threads = std::min(cpu::threads_for(targets, kTargetsPerThread), boxes);
  cpu::TaskQueue queue(ceil_div(boxes, each));
  cpu::parallel_tasks(threads, threads, [&](int64_t) {
    std::optional<Levels<T>> levels;
    for (int64_t task; queue.pop(task);) {
      for (int64_t box = task * each; box < std::min((task + 1) * each, boxes); ++box) {
        mender.run(box, levels);
      }
    }
  });
}

template <class T>
bool has_finite_result(const Grouped<T>& target, int64_t group, int64_t item) {
  for (int64_t k = 0; k < target.channels; ++k) {
    const T* const results = target.at(group, item, k);
    const auto is_finite = [](T value) { return std::isfinite(value); };
    if (std::any_of(results, results + volume_of(target.size), is_finite)) return true;
  }
  return false;
}

// The target's last three axes are dense.
template <class T>
double cancellation(const Mending<T>& problem) {
  const Grouped<const T>&sources = problem.source_loudness,
                      filters = problem.filter_loudness.swapped();
  const int64_t tiles = volume_of(sources.size), taps = volume_of(problem.target.size);
  std::vector<double> loudest(filters.items * tiles);
  double worst = 0;
  for (int64_t group = 0; group < problem.groups; ++group) {
    for (int64_t c = 0, i = 0; c < filters.items; ++c) {
      for_each_place(filters.size, [&](const Place& tile) {
        loudest[i++] = std::bit_cast<T>(loudest_among(filters, {group, c, tile, {1, 1, 1}}));
      });
    }
    for (int64_t item = 0; item < sources.items; ++item) {
      IntVec<T> peaks{};
      for (int64_t k = 0; k < problem.target.channels; ++k) {
        const T* const results = problem.target.at(group, item, k);
        const int64_t whole = taps / kLanes<T> * kLanes<T>;
        const auto rest = magnitudes(load_first(results + whole, taps - whole));
        peaks = max(peaks, max(lane_peaks(results, whole), rest));
      }
      if (!std::isfinite(std::bit_cast<T>(max_lanes(peaks)))) {
        if (has_finite_result(problem.target, group, item)) return kInfinity<double>;
        continue;
      }
      const double result =
          std::max(std::bit_cast<T>(max_lanes(peaks)), std::numeric_limits<T>::min());
      double squares = 0;
      for (int64_t c = 0, i = 0; c < sources.channels; ++c) {
        for_each_place(sources.size, [&](const Place& tile) {
          const double ratio =
              sources.at(group, item, c)[sources.offset(tile)] * loudest[i++] / result;
          squares += ratio * ratio;
        });
      }
      if (std::isnan(squares)) return kInfinity<double>;
      worst = std::max(worst, squares);
    }
  }
  return std::sqrt(worst);
}

template void mend(const Mending<float>&);
template void mend(const Mending<double>&);
template double cancellation(const Mending<float>&);
template double cancellation(const Mending<double>&);

}  // namespace torchops::TORCHOPS_TARGET
