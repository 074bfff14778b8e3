// The passes with channels last, where a lane is a plane. A task is some rows of one item.
#pragma once

#include <numeric>
#include <vector>

#include "volume/cpu/strips.h"

namespace torchops::TORCHOPS_TARGET::channels_last {

// A row is one voxel or, where that would leave many lanes empty, as many as fill whole vectors.
template <class T>
struct Rows {
  static constexpr int64_t kManyChannels = 8 * kLanes<T>, kFewestTaskRows = 128;

  const PlaneShape& shape;
  int64_t channels = shape.channels, item_size = shape.voxels * channels;
  int64_t width = channels < kManyChannels ? std::lcm<int64_t>(channels, kLanes<T>) : channels;
  int64_t pitch = round_up(width, kLanes<T>);  // of arrays with a value for each column
  int64_t task_size = std::max(kTaskElements / width, kFewestTaskRows) * width;
  int64_t parts = ceil_div(item_size, task_size);  // of an item

  // Calls body(task, item, its elements).
  template <class Body>
  void for_each_task(Body body) const {
    const int64_t grain = ceil_div(kTaskElements, std::min(task_size, item_size));
    cpu::parallel_for(shape.batch * parts, grain, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t item = task / parts, first = item * item_size + task % parts * task_size;
        body(task, item, cpu::Range{first, std::min(first + task_size, (item + 1) * item_size)});
      }
    });
  }

  // From a value for each plane to (items, pitch).
  std::vector<T> by_column(const T* values) const {
    std::vector<T> columns(shape.batch * pitch);
    for (int64_t item = 0; values && item < shape.batch; ++item) {
      for (int64_t first = 0; first < width; first += channels) {
        std::copy_n(values + item * channels, channels, &columns[item * pitch + first]);
      }
    }
    return columns;
  }
};

// A column of `rows` vectors, `width` apart. The hardware does not foresee that walk, so meanwhile
// it asks for as many adjacent vectors of the next strip, which start `ahead` elements on.
template <class S, class T = Compute<S>>
TORCHOPS_INLINE void add_column(const S* x, const S* w, int64_t rows, int64_t width, int64_t lanes,
                                int64_t ahead, Vec<T> centre, double* __restrict firsts,
                                double* __restrict seconds) {
  for (const S* array : {x, w}) {
    const uintptr_t first = reinterpret_cast<uintptr_t>(array) + ahead * sizeof(S);
    for (uintptr_t at = 0; array && at < rows * kLanes<T> * sizeof(S); at += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(first + at));
    }
  }
  const auto fetch = [=](const S* from, int64_t at) { return load_first(from + at, lanes); };
  const auto sum = [=](auto term) { return sum_vectors<T>(0, rows, width, term); };
  Vec<T> mean = centre;
  Sums<Vec<T>> sums;
  if (w) {
    sums = sum([=](int64_t at, auto& own) { add_term(fetch(w, at), fetch(x, at) - centre, own); });
  } else {
    mean = sum([=](int64_t at, auto& own) { own.first += fetch(x, at); }).first / T(rows);
    sums = sum([=](int64_t at, auto& own) {
      const Vec<T> d = fetch(x, at) - mean;
      add_term(d, d, own);
    });
  }
  T values[4][kLanes<T>];
  store(values[0], sums.first), store(values[1], sums.second);
  store(values[2], mean), store(values[3], centre);
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    const double e = lane < lanes && !w ? double{values[2][lane]} - values[3][lane] : 0;
    add_moved(values[0][lane], values[1][lane], rows, e, firsts[lane], seconds[lane]);
  }
}

template <class S>
void sum(const SumPlanes<S>& problem) {
  using T = Compute<S>;
  constexpr int64_t kFewestStripRows = 16;
  const Rows<T> rows{problem.shape};
  const int64_t width = rows.width, pitch = rows.pitch, channels = rows.channels;
  const int64_t strip_size = std::max(kStripElements / width, kFewestStripRows) * width;
  const std::vector<T> centres = rows.by_column(problem.centres);
  std::vector<PlaneSums> partial(problem.shape.batch * rows.parts * channels);
  rows.for_each_task([&](int64_t task, int64_t item, cpu::Range elements) {
    std::vector<double> totals(2 * pitch);
    const auto add_strip = [&](int64_t first, int64_t height, int64_t columns) {
      const auto add = [&](int64_t c, int64_t lanes) __attribute__((always_inline)) {
        add_column(problem.x + first + c, problem.w ? problem.w + first + c : nullptr, height,
                   width, lanes, height * (width + c) - c, load(&centres[item * pitch + c]),
                   &totals[c], &totals[pitch + c]);
      };
      int64_t c = 0;
      for (; c + kLanes<T> <= columns; c += kLanes<T>) add(c, kLanes<T>);
      if (c < columns) add(c, columns - c);
    };
    const int64_t left = elements.size() % width, end = elements.end - left;
    for (int64_t first = elements.begin; first < end; first += strip_size) {
      add_strip(first, std::min(strip_size, end - first) / width, width);
    }
    add_strip(end, 1, left);
    for (int64_t first = 0; first < width; first += channels) {
      for (int64_t c = 0; c < channels; ++c) {
        PlaneSums& own = partial[task * channels + c];
        own = {own.first + totals[first + c], own.second + totals[pitch + first + c]};
      }
    }
  });
  std::fill_n(problem.sums, problem.shape.planes(), PlaneSums{});
  for (int64_t task = 0; task < problem.shape.batch * rows.parts; ++task) {
    PlaneSums* const sums = problem.sums + task / rows.parts * channels;
    for (int64_t c = 0; c < channels; ++c) {
      const auto [first, second] = partial[task * channels + c];
      sums[c] = {sums[c].first + first, sums[c].second + second};
    }
  }
}

template <bool HasX, bool HasW, class S>
void map(const MapPlanes<S>& p) {
  using T = Compute<S>;
  const Rows<T> rows{p.shape};
  const std::vector<T> arrays[] = {rows.by_column(p.centres), rows.by_column(p.of_x),
                                   rows.by_column(p.of_w), rows.by_column(p.constants)};
  rows.for_each_task([&](int64_t, int64_t item, cpu::Range elements) {
    const auto of_item = [&](int array) { return &arrays[array][item * rows.pitch]; };
    const auto factors_of = [centres = of_item(0), of_x = of_item(1), of_w = of_item(2),
                             constants = of_item(3)](int64_t c) {
      return Factors<T>{load(centres + c), load(of_x + c), load(of_w + c), load(constants + c)};
    };
    for (int64_t first = elements.begin, width = rows.width; first < elements.end; first += width) {
      map_run<HasX, HasW>(p.x, p.w, p.result, first, std::min(width, elements.end - first),
                          factors_of);
    }
  });
}

}  // namespace torchops::TORCHOPS_TARGET::channels_last
