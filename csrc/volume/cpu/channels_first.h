// The passes over contiguous planes. A task is a run of one plane's voxels.
#pragma once

#include <vector>

#include "volume/cpu/strips.h"

namespace torchops::TORCHOPS_TARGET::channels_first {

inline int64_t tasks_per_plane(const PlaneShape& shape) {
  return ceil_div(shape.voxels, kTaskElements);
}

// Calls body(task, plane, its elements).
template <class Body>
void for_each_task(const PlaneShape& shape, Body body) {
  const int64_t parts = tasks_per_plane(shape), voxels = shape.voxels;
  const int64_t grain = ceil_div(kTaskElements, std::min(voxels, kTaskElements));
  cpu::parallel_for(shape.planes() * parts, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin, plane = begin / parts, part = begin % parts; task < end; ++task) {
      const int64_t last = std::min((part + 1) * kTaskElements, voxels);
      body(task, plane, cpu::Range{plane * voxels + part * kTaskElements, plane * voxels + last});
      if (++part == parts) part = 0, ++plane;
    }
  });
}

// The sums over a strip of add_term(w, d), where terms(offset, lanes) gives w and d.
template <class T, class Terms>
TORCHOPS_INLINE Sums<T> sum_strip(cpu::Range strip, Terms terms) {
  const int64_t left = strip.size() % kLanes<T>;
  auto sums = sum_vectors<T>(strip.begin, strip.size() / kLanes<T>, kLanes<T>,
                             [&](int64_t at, Sums<Vec<T>>& own) {
                               const auto [w, d] = terms(at, kLanes<T>);
                               add_term(w, d, own);
                             });
  if (left > 0) {
    const auto [w, d] = terms(strip.end - left, left);
    add_term(keep_first(w, left, 0), keep_first(d, left, 0), sums);
  }
  return {sum_lanes(sums.first), sum_lanes(sums.second)};
}

template <class S, class T = Compute<S>>
void add_strip(const S* x, const S* w, cpu::Range strip, T centre, PlaneSums& total) {
  const auto about = [=](T middle) {
    return [=](int64_t at, int64_t lanes) {
      const Vec<T> d = load_first(x + at, lanes) - middle;
      return Sums<Vec<T>>{d, d};
    };
  };
  if (w) {
    const auto [first, second] = sum_strip<T>(strip, [=](int64_t at, int64_t lanes) {
      return Sums<Vec<T>>{load_first(w + at, lanes), about(centre)(at, lanes).second};
    });
    total = {total.first + first, total.second + second};
    return;
  }
  const T mean = sum_strip<T>(strip, about(0)).first / strip.size();
  const auto [first, second] = sum_strip<T>(strip, about(mean));
  add_moved(first, second, strip.size(), double{mean} - centre, total.first, total.second);
}

template <class S>
void sum(const SumPlanes<S>& problem) {
  const int64_t parts = tasks_per_plane(problem.shape), planes = problem.shape.planes();
  std::vector<PlaneSums> partial(planes * parts);
  for_each_task(problem.shape, [&](int64_t task, int64_t plane, cpu::Range elements) {
    for (int64_t first = elements.begin; first < elements.end; first += kStripElements) {
      add_strip(problem.x, problem.w, {first, std::min(first + kStripElements, elements.end)},
                problem.centres[plane], partial[task]);
    }
  });
  for (int64_t plane = 0; plane < planes; ++plane) {
    PlaneSums& total = problem.sums[plane] = {};
    for (int64_t task = plane * parts; task < (plane + 1) * parts; ++task) {
      total = {total.first + partial[task].first, total.second + partial[task].second};
    }
  }
}

template <bool HasX, bool HasW, class S>
void map(const MapPlanes<S>& p) {
  using T = Compute<S>;
  for_each_task(p.shape, [&](int64_t, int64_t plane, cpu::Range elements) {
    const Factors<T> factors{broadcast(p.centres[plane]), broadcast(p.of_x[plane]),
                             broadcast(HasW ? p.of_w[plane] : 0), broadcast(p.constants[plane])};
    map_run<HasX, HasW>(p.x, p.w, p.result, elements.begin, elements.size(),
                        [&](int64_t) { return factors; });
  });
}

}  // namespace torchops::TORCHOPS_TARGET::channels_first
