// A norm's arithmetic between its passes, in double. Planes that share a mean and a variance are a
// set. With n elements in it, r = 1 / sqrt(variance + eps), and g the gradient of the output:
//
//   y  = weight r (x - mean) + bias
//   dx = r (weight g - sum(weight g) / n - r^2 (x - mean) sum(weight g (x - mean)) / n)
//
// The last two terms fall away when the statistics are given.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "volume/wide_plane.h"

namespace torchops {

struct NormSets {
  PlaneShape shape;
  int64_t groups;
  bool across_batch;

  int64_t count() const { return across_batch ? groups : shape.batch * groups; }
  double elements() const { return 1.0 * shape.planes() / count() * shape.voxels; }

  // Calls visit(plane, its channel, its set).
  template <class Visit>
  void for_each_plane(Visit visit) const {
    const int64_t width = shape.channels / groups;
    for (int64_t item = 0, plane = 0; item < shape.batch; ++item) {
      for (int64_t group = 0, channel = 0; group < groups; ++group) {
        const int64_t set = across_batch ? group : item * groups + group;
        for (const int64_t end = channel + width; channel < end;) visit(plane++, channel++, set);
      }
    }
  }
};

template <class S>
class Norm {
  using T = Compute<S>;

 public:
  // `weights` has one per channel, and `means` and `variances` one per set.
  Norm(const NormSets& sets, const S* x, std::vector<double> weights, double eps,
       const double* means, const double* variances)
      : sets_(sets),
        planes_(sets.shape.planes()),
        x_(x),
        weights_(std::move(weights)),
        means_(means),
        centres_(planes_),
        scales_(sets.count()) {
    for (size_t set = 0; set < scales_.size(); ++set)
      scales_[set] = 1 / std::sqrt(variances[set] + eps);
    sets.for_each_plane(
        [&](int64_t plane, int64_t, int64_t set) { centres_[plane] = static_cast<T>(means[set]); });
  }

  // Each set's mean and biased variance.
  static void measure(const NormSets& sets, const S* x, double* means, double* variances) {
    const PlaneShape& shape = sets.shape;
    std::vector<T> centres(shape.planes());
    for (int64_t plane = 0; plane < shape.planes(); ++plane) {
      centres[plane] = x[WidePlane(shape, plane).first()];
    }
    std::vector<PlaneSums> sums(centres.size());
    TORCHOPS_ON_CPU(sum_planes<S>)({shape, x, nullptr, centres.data(), sums.data()});
    for (int64_t plane = 0; plane < shape.planes(); ++plane) {
      if (std::isfinite(sums[plane].second)) continue;
      sums[plane] = WidePlane(shape, plane).sum<S>(x, nullptr, centres[plane]);
    }
    const double per_voxel = 1.0 / shape.voxels;
    std::vector<double> own_means(shape.planes()), own_variances(shape.planes());
    for (int64_t plane = 0; plane < shape.planes(); ++plane) {
      const double first = sums[plane].first * per_voxel;
      own_means[plane] = centres[plane] + first;
      own_variances[plane] = std::max(sums[plane].second * per_voxel - first * first, 0.0);
    }
    join(sets, own_means.data(), own_variances.data(), means, variances);
  }

  // The same, from those of each plane.
  static void join(const NormSets& sets, const double* own_means, const double* own_variances,
                   double* means, double* variances) {
    // A running mean, so that equal planes give exactly their own.
    std::vector<double> seen(sets.count());
    std::fill_n(means, sets.count(), 0);
    sets.for_each_plane([&](int64_t plane, int64_t, int64_t set) {
      means[set] += (own_means[plane] - means[set]) / ++seen[set];
    });
    std::fill_n(variances, sets.count(), 0);
    sets.for_each_plane([&](int64_t plane, int64_t, int64_t set) {
      const double apart = own_means[plane] - means[set];
      variances[set] += (own_variances[plane] + apart * apart) / seen[set];
    });
    // Infinity would give a scale of 0, and so results that look sound.
    std::replace(variances, variances + sets.count(), kInfinity<double>, double{NAN});
  }

  // (3, planes): y = (x - centre) slope + constant.
  void write_factors(const std::vector<double>& biases, T* factors) const {
    sets_.for_each_plane([&](int64_t plane, int64_t channel, int64_t set) {
      const double slope = weights_[channel] * scales_[set];
      factors[plane] = centres_[plane];
      factors[planes_ + plane] = slope;
      factors[2 * planes_ + plane] = biases[channel] + slope * centre_less_mean(set);
    });
  }

  void forward(const std::vector<double>& biases, S* y) const {
    std::vector<T> factors(3 * planes_);
    write_factors(biases, factors.data());
    TORCHOPS_ON_CPU(map_planes<S>)({sets_.shape, x_, nullptr, factors.data(), &factors[planes_],
                                    nullptr, &factors[2 * planes_], y});
  }

  // Each plane's sums of g and of g (x - mean).
  std::vector<PlaneSums> sum_gradient(const S* g) const {
    std::vector<PlaneSums> sums(planes_);
    TORCHOPS_ON_CPU(sum_planes<S>)({sets_.shape, x_, g, centres_.data(), sums.data()});
    return about_means(g, std::move(sums));
  }

  // The same, from sums about the centres.
  std::vector<PlaneSums> about_means(const S* g, std::vector<PlaneSums> sums) const {
    sets_.for_each_plane([&](int64_t plane, int64_t, int64_t set) {
      if (!std::isfinite(sums[plane].second) && std::isfinite(means_[set])) {
        sums[plane] = WidePlane(sets_.shape, plane).sum(x_, g, centres_[plane]);
      }
      sums[plane].second += sums[plane].first * centre_less_mean(set);
    });
    return sums;
  }

  void add_parameter_gradients(const std::vector<PlaneSums>& sums, std::vector<double>& of_weights,
                               std::vector<double>& of_biases) const {
    sets_.for_each_plane([&](int64_t plane, int64_t channel, int64_t set) {
      of_weights[channel] += sums[plane].second * scales_[set];
      of_biases[channel] += sums[plane].first;
    });
  }

  // `sums` is null if the statistics were given.
  void input_gradient(const S* g, const std::vector<PlaneSums>* sums, S* dx) const {
    std::vector<PlaneSums> shares(sets_.count());
    const double per_element = 1 / sets_.elements();
    sets_.for_each_plane([&](int64_t plane, int64_t channel, int64_t set) {
      if (!sums) return;
      shares[set].first += weights_[channel] * per_element * (*sums)[plane].first;
      shares[set].second += weights_[channel] * per_element * (*sums)[plane].second;
    });
    std::vector<T> of_x(planes_), of_g(planes_), constants(planes_);
    sets_.for_each_plane([&](int64_t plane, int64_t channel, int64_t set) {
      const double r = scales_[set], slope = -r * (r * (r * shares[set].second));
      of_x[plane] = slope;
      of_g[plane] = r * weights_[channel];
      constants[plane] = sums ? slope * centre_less_mean(set) - r * shares[set].first : 0;
    });
    TORCHOPS_ON_CPU(map_planes<S>)({sets_.shape, sums ? x_ : nullptr, g, centres_.data(),
                                    of_x.data(), of_g.data(), constants.data(), dx});
    // A huge spread takes the factor of x, which has r twice, out of range before the result.
    sets_.for_each_plane([&](int64_t plane, int64_t channel, int64_t set) {
      if (shares[set].second == 0 || !(std::abs(of_x[plane]) < std::numeric_limits<T>::min()))
        return;
      const double r = scales_[set], mean = means_[set], weight = weights_[channel];
      WidePlane(sets_.shape, plane).map(x_, g, dx, [&, share = shares[set]](double x, double grad) {
        return r * (weight * grad - share.first - r * (x - mean) * (r * share.second));
      });
    });
  }

 private:
  // What rounding the mean to a centre changed.
  double centre_less_mean(int64_t set) const { return static_cast<T>(means_[set]) - means_[set]; }

  NormSets sets_;
  int64_t planes_;
  const S* x_;
  std::vector<double> weights_;
  const double* means_;
  std::vector<T> centres_;      // by plane
  std::vector<double> scales_;  // r, by set
};

}  // namespace torchops
