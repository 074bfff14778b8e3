// The integrals of one occultation, after Agol, Luger and Foreman-Mackey (2020), for both devices.
//
// Green's theorem turns the hidden light into integrals along the occultor's edge. At the angle phi
// from the star's centre, with |phi| <= kappa_0 on the star, that edge has
//
//   mu^2 = h - 2 b r (1 - cos phi),   from h = 1 - (r - b)^2 down toward e = 1 - (r + b)^2.
//
// With the moments M_n = integral of mu^n, and S_n = integral of mu^n (1 - cos phi), over phi,
//
//   T_n = r (r - b) M_n + b r S_n,    dB_n / dr = r M_n,    dB_n / db = r (S_n - M_n).
//
// T_0 also has the angle 2 kappa_1 of the star's hidden limb, and T_1 the hidden light of 1 / mu.
// Moments 0 are elementary, moments 1 are complete elliptic integrals, and the rest follow from
//
//   M_(n+2) = h M_n - 2 b r S_n,      (n + 4) S_(n+2) = 2 M_(n+2) + (n + 2) e S_n.
//
// That multiplies errors by e. So for a large occultor it runs downward, from a series for the top.
// Past kHighestClosedOrder the terms and moments are those of quadrature.h instead.
//
// Lanes has the type V, a double or a vector of them; `sqrt`; `angle`, which is atan2 for y >= 0;
// and `any`, which tells whether a condition holds in any of the points that keep in step.
#pragma once

#include <cmath>

#include "ops/limb_darkening/quadrature.h"
#include "ops/limb_darkening/star.h"

namespace torchops::limb_darkening {

inline constexpr double kPi = std::numbers::pi;

// Where the recurrence turns round, and how long the series then is: k^2 < 1 / (1 + reach).
struct Plan {
  int order;
  double reach;  // the highest -e at which errors grow less than a thousandfold
  int series_terms;

  explicit Plan(int order)
      : order(order),
        reach(std::pow(1e3, 1 / (order / 2.0 + 1))),
        series_terms(static_cast<int>(37 / std::log1p(reach)) + 1) {}
};

// Bulirsch's cel(kc, p, a, b), for two pairs (a, b) with p = 1 and one with p = root^2. Each step
// is a Landen transformation, which doubles the digits.
template <class Lanes, class V = typename Lanes::V>
struct EllipticIntegrals {
  struct Pair {
    V a, b;

    TORCHOPS_POINTWISE void step(V per_p, V g) { *this = {a + b * per_p, 2 * (b + a * g)}; }
  };

  V mean, kc, root;
  Pair first, second, third;  // the last one's b is divided by the root

  // Returns whether any point needs another.
  TORCHOPS_POINTWISE bool step() {
    const V product = kc * mean, inverse = 1 / (root * mean);
    const V per_root = inverse * mean, per_mean = inverse * root, g = product * per_root;
    const bool open = Lanes::any(mean - kc > 1e-7 * mean);
    first.step(per_mean, kc);
    second.step(per_mean, kc);
    third.step(per_root, g);
    root += g;
    mean += kc;
    kc = 2 * Lanes::sqrt(product);
    return open;
  }

  struct Values {
    V first, second, third;
  };
  TORCHOPS_POINTWISE Values values() const {
    const V scale = kPi / 2 / (mean * mean * (mean + root)), plain = scale * (mean + root) / 2;
    return {plain * (first.a * mean + first.b), plain * (second.a * mean + second.b),
            scale * mean * (third.a * mean + third.b)};
  }
};

// Which points have an edge on the star. The others are given a harmless geometry. NaN has one.
template <class V>
struct Placement {
  static constexpr double kLeast = 1e-150;  // whose square does not underflow

  V b, r;   // neither is negative
  V idle;   // 1 without an edge on the star, else 0
  V level;  // the flux there: -1 in a total eclipse, else 0

  Placement() = default;
  TORCHOPS_POINTWISE Placement(V signed_b, V signed_r, V los) {
    const V zero{}, one = zero + 1;
    b = signed_b < 0 ? -signed_b : signed_b;
    r = signed_r < 0 ? -signed_r : signed_r;
    const V depth = b > r ? (1 - b) + r : (1 - r) + b;
    idle = los <= 0 ? one : depth < kLeast ? one : r < kLeast ? one : zero;
    level = los <= 0 ? zero : depth < kLeast ? (r > b ? -one : zero) : zero;
    b = idle > 0 ? zero : b;
    r = idle > 0 ? one / 2 : r;
  }
};

template <class Lanes, class V = typename Lanes::V>
class Occultation {
 public:
  Occultation() = default;
  TORCHOPS_POINTWISE Occultation(const Plan& plan, V b, V r) : b_(b), r_(r) {
    // 1 - big is exact where it matters, so h and e keep their digits at the contacts.
    const V zero{}, one = zero + 1, big = b > r ? b : r, small = b > r ? r : b, sum = b + r;
    h_ = ((1 - big) + small) * (1 + (big - small));
    e_ = ((1 - big) - small) * (1 + sum);
    per_root_ = 1 / Lanes::sqrt(e_ < 0 ? 4 * b * r : h_);
    if (plan.order == 0) return;

    // At b = r the third integral jumps, by as much as the star's centre adds. Take b < r there.
    const V farthest = e_ < 0 ? one : sum, side = b > r ? -one : one;
    const V per_gap = 1 / (big - small > 1e-20 * farthest ? big - small : 1e-20 * farthest);
    const V square = (e_ < 0 ? -e_ : e_) * per_root_ * per_root_, inner = e_ < 0 ? zero : square;
    elliptic_ = {one,
                 Lanes::sqrt(square < 1e-32 ? zero + 1e-32 : square),
                 farthest * per_gap,
                 {one, inner},
                 {one, 3 * inner - square},
                 {side * sum * per_gap, side * inner}};
  }

  // For a star that is not uniform, call this until it returns false.
  TORCHOPS_POINTWISE bool refine() { return elliptic_.step(); }

  // Calls visit(n, T_n, moments n) for each n, in any order. It may visit an n again, and what it
  // passes then adds to what it passed before.
  template <class Visit>
  TORCHOPS_POINTWISE void for_each_term(const Plan& plan, Visit visit) const {
    const V zero{}, along = r_ * (r_ - b_), across = b_ * r_;
    const auto is_far = e_ < -plan.reach;
    const auto climb = [&](int n, const Moments<V>& seed, V extra) __attribute__((always_inline)) {
      Moments<V> at{is_far ? zero : seed.m, is_far ? zero : seed.s};
      visit(n, along * at.m + across * at.s + extra, at);
      for (; n + 2 <= plan.order; n += 2) {
        at.m = h_ * at.m - 2 * across * at.s;
        at.s = (2 * at.m + (n + 2.0) * e_ * at.s) * (1.0 / (n + 4));
        visit(n + 2, along * at.m + across * at.s, at);
      }
    };

    Moments<V> even{zero + 2 * kPi, zero + 2 * kPi};
    V limb = zero;
    if (Lanes::any(e_ < 0)) {  // the kite is four times the triangle of both centres and a crossing
      const V kite = Lanes::sqrt(e_ < 0 ? -e_ * h_ : zero);
      const V at_occultor = b_ > r_ ? (b_ - 1) * (b_ + 1) + r_ * r_ : (r_ - 1) * (r_ + 1) + b_ * b_;
      even.m = e_ < 0 ? 2 * Lanes::angle(kite, at_occultor) : even.m;
      even.s = even.m - 4 * kite * per_root_ * per_root_;
      limb = e_ < 0 ? 2 * Lanes::angle(kite, (1 - r_) * (1 + r_) + b_ * b_) : zero;
    }
    if (plan.order > kHighestClosedOrder) {
      for (int n = 0; n <= plan.order; ++n)
        visit(n, limb * (whole_light(n) / (2 * kPi)), Moments<V>{});
      return integrate_along<Lanes>(Edge<V>{b_, r_, h_, e_, per_root_}, plan.order, visit);
    }
    climb(0, even, limb);

    if (plan.order > 0) {
      const auto [first, second, third] = elliptic_.values();
      const V scale = h_ * per_root_, centre = b_ > r_ ? zero : zero + 2 * kPi;
      climb(1, {4 * scale * first, 8.0 / 3 * scale * second}, centre - 2 * scale * (first + third));
    }

    if (!Lanes::any(is_far)) return;
    const V h = is_far ? h_ : zero + 1, per_h = 1 / h, per_e = is_far ? 1 / e_ : zero;
    for (int top = plan.order; top >= 0 && top >= plan.order - 1; --top) {
      Moments<V> at = series(plan, top, h, is_far ? per_root_ : zero);
      for (int n = top;; n -= 2) {
        visit(n, along * at.m + across * at.s, at);
        if (n < 2) break;
        at.s = ((n + 2.0) * at.s - 2 * at.m) * per_e * (1.0 / n);
        at.m = (at.m + 2 * across * at.s) * per_h;
      }
    }
  }

 private:
  // With sin(phi / 2) = k sin psi and k^2 = h / (4 b r), mu is sqrt(h) cos psi and d phi is
  // 2 k cos psi d psi / sqrt(1 - k^2 sin^2 psi). Each power of k^2 leaves one of Wallis's
  // integrals.
  TORCHOPS_POINTWISE static Moments<V> series(const Plan& plan, int n, V h, V per_root) {
    const V root_h = Lanes::sqrt(h), k = root_h * per_root;
    V power = 4 * k * (n % 2 ? kPi / 4 * root_h : V{} + 1);
    for (int j = n; j > 1; j -= 2) power *= h * (j / (j + 1.0));
    Moments<V> sum{};
    for (int j = 1; j <= plan.series_terms; ++j) {
      sum.m += power;
      power *= k * k * ((2.0 * j - 1) / (n + 1.0 + 2 * j));
      sum.s += 2 * power;
      power *= (2.0 * j - 1) / (2 * j);
    }
    return sum;
  }

  V b_, r_, h_, e_;
  V per_root_;  // of the larger of h and 4 b r
  EllipticIntegrals<Lanes> elliptic_;
};

// Rounding must not let a grazing occultor add light.
template <class Lanes, class V>
TORCHOPS_POINTWISE V flux(const Plan& plan, const Weight* weights, const Placement<V>& placement,
                          const Occultation<Lanes, V>& occultation) {
  V change{};
  occultation.for_each_term(
      plan, [&](int n, V term, const Moments<V>&) { change -= weights[n].g * term; });
  change = change > 0 ? (change < 1e-12 ? V{} : change) : change;
  return placement.idle > 0 ? placement.level : change;
}

template <class V>
struct PointGradients {
  V b, r;
};

// Calls add(n, the gradient of the flux times T_n) on the way.
template <class Lanes, class V, class Add>
TORCHOPS_POINTWISE PointGradients<V> gradients(const Plan& plan, const Weight* weights,
                                               const Placement<V>& placement,
                                               const Occultation<Lanes, V>& occultation, V signed_b,
                                               V signed_r, V grad_flux, Add add) {
  const V zero{}, grad = placement.idle > 0 ? zero : grad_flux;
  Moments<V> sum{};
  occultation.for_each_term(plan, [&](int n, V term, const Moments<V>& moments) {
    add(n, grad * term);
    sum.m += weights[n].p * moments.m;
    sum.s += weights[n].p * moments.s;
  });
  const V of_b = grad * placement.r * (sum.m - sum.s), of_r = -grad * placement.r * sum.m;
  return {placement.b == 0 ? zero : signed_b < 0 ? -of_b : of_b, signed_r < 0 ? -of_r : of_r};
}

}  // namespace torchops::limb_darkening
