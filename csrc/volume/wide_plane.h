// Both passes over one plane, an element at a time in double. The kernels square values in their
// own precision, so they are done again this way where that leaves its range.
#pragma once

#include <cmath>

#include "volume/planes.h"

namespace torchops {

class WidePlane {
 public:
  WidePlane(const PlaneShape& shape, int64_t plane)
      : step_(shape.channels_last ? shape.channels : 1),
        first_((plane - plane % step_) * shape.voxels + plane % step_),
        end_(first_ + shape.voxels * step_) {}

  int64_t first() const { return first_; }

  // As SumPlanes, but that it may stop at an inf or a NaN.
  template <class S>
  PlaneSums sum(const S* x, const S* w, double centre) const {
    PlaneSums sums;
    for (int64_t i = first_; i < end_ && std::isfinite(sums.first); i += step_) {
      const double d = value(x[i]) - centre, weight = w ? value(w[i]) : d;
      sums = {sums.first + weight, sums.second + weight * d};
    }
    return sums;
  }

  // result = map(x, w)
  template <class S, class Map>
  void map(const S* x, const S* w, S* result, Map map) const {
    for (int64_t i = first_; i < end_; i += step_) {
      result[i] = S(static_cast<Compute<S>>(map(value(x[i]), value(w[i]))));
    }
  }

 private:
  template <class S>
  static double value(S stored) {
    return static_cast<Compute<S>>(stored);
  }

  int64_t step_, first_, end_;
};

}  // namespace torchops
