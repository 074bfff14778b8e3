// The checks and allocations of limb_darkening and its backward op, over either device's Backend.
#pragma once

#include <tuple>

#include "core/tensor.h"
#include "ops/limb_darkening/limb_darkening.h"

namespace torchops::limb_darkening {

constexpr Checks check("limb_darkening");

// The checked arguments that both ops share. Each of b, r and los has the curve's shape, or no
// axes.
template <class Backend>
class Curve {
 public:
  Curve(const Tensor& u, const Tensor& b, const Tensor& r, const OptionalTensor& los)
      : backend_(b),
        widest_(b.dim()           ? b
                : r.dim() || !los ? r
                                  : *los) {
    dispatch_wide_float(check, "b", b.scalar_type(), []<class>() {});
    check_rank(check, "u", u, 1, "(N,)");
    check(u.size(0) >> 30 == 0, "u must have fewer than 2^30 coefficients, got ", u.size(0));
    check_operand(check, "u", u, u.sizes(), b.scalar_type(), b);
    check_operand(check, "r", r, r.dim() ? shape() : r.sizes(), b.scalar_type(), b);
    u_ = contiguous(check, u);
    b_ = contiguous(check, b);
    r_ = contiguous(check, r);
    if (!los) return;
    if (los->dim()) check_shape(check, "los", *los, shape());
    if (los->scalar_type() != ScalarType::Bool) {
      dispatch_real(check, "los", los->scalar_type(), []<class>() {});
    }
    los_ = backend_.bring(*los);
    if (los->scalar_type() != b.scalar_type()) {
      const Tensor converted = result(los->sizes());
      aten::copy(converted, *los_);
      los_ = converted;
    }
  }

  Sizes shape() const { return widest_.sizes(); }

  // An unwanted one has no elements.
  Tensor result(Sizes sizes, bool wanted = true) const {
    const int64_t none = 0;
    return empty(check, wanted ? sizes : Sizes(none), b_.scalar_type(), device_of(b_));
  }

  // Runs make_pass(inputs).
  template <class MakePass>
  void run(MakePass make_pass) {
    dispatch_wide_float(check, "b", b_.scalar_type(), [&]<class S>() {
      const auto per_point = [](const OptionalTensor& tensor) {
        return PerPoint<const S*>{read<S>(tensor), tensor && tensor->dim() == 0};
      };
      backend_.run(make_pass(Inputs<S>{widest_.numel(), static_cast<int>(u_.size(0)), read<S>(u_),
                                       per_point(b_), per_point(r_), per_point(los_)}));
    });
  }

 private:
  Backend backend_;
  Tensor widest_, u_, b_, r_;
  OptionalTensor los_;
};

template <class Backend>
Tensor forward(const Tensor& u, const Tensor& b, const Tensor& r, const OptionalTensor& los) {
  Curve<Backend> curve(u, b, r, los);
  const Tensor flux = curve.result(curve.shape());
  curve.run([&]<class S>(const Inputs<S>& in) { return Forward<S>{in, write<S>(flux)}; });
  return flux;
}

template <class Backend>
std::tuple<Tensor, Tensor, Tensor> backward(const Tensor& grad, const Tensor& u, const Tensor& b,
                                            const Tensor& r, const OptionalTensor& los,
                                            bool wants_u, bool wants_b, bool wants_r) {
  Curve<Backend> curve(u, b, r, los);
  check_operand(check, "grad", grad, curve.shape(), b.scalar_type(), b);
  const Tensor dense = contiguous(check, grad), grad_u = curve.result(u.sizes(), wants_u);
  const Tensor grad_b = curve.result(b.sizes(), wants_b), grad_r = curve.result(r.sizes(), wants_r);
  curve.run([&]<class S>(const Inputs<S>& in) {
    return Backward<S>{in,
                       read<S>(dense),
                       wants_u ? write<S>(grad_u) : nullptr,
                       {wants_b ? write<S>(grad_b) : nullptr, in.b.shared},
                       {wants_r ? write<S>(grad_r) : nullptr, in.r.shared}};
  });
  return {grad_u, grad_b, grad_r};
}

template <class Backend>
void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("limb_darkening", boxed<forward<Backend>>);
  library.impl("limb_darkening_backward", boxed<backward<Backend>>);
}

}  // namespace torchops::limb_darkening
