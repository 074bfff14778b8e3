// The subtensor ops' checks and allocations, over either device's Backend. That is made from the
// IndexArguments and the operand that sets the device. Each of its functions checks every index
// before it writes anything.
#pragma once

#include "ops/subtensor/arguments.h"

namespace torchops {

template <class Backend>
class SubtensorFrontEnd {
 public:
  static void implement(torch::stable::detail::StableLibrary& library) {
    library.impl("advanced_subtensor", boxed<take>);
    library.impl("advanced_subtensor_rows", boxed<rows>);
    library.impl("advanced_inc_subtensor", boxed<updated<Update::kAdd>>);
    library.impl("advanced_set_subtensor", boxed<updated<Update::kOverwrite>>);
    library.impl("advanced_set_subtensor_backward", boxed<set_backward>);
    library.impl("advanced_inc_subtensor_", boxed<update<Update::kAdd>>);
    library.impl("advanced_set_subtensor_", boxed<update<Update::kOverwrite>>);
  }

 protected:
  static constexpr Checks kTake{"advanced_subtensor"}, kInc{"advanced_inc_subtensor"},
      kSet{"advanced_set_subtensor"};

  enum class Update { kAdd, kOverwrite };

  // x's shape with that of the indices in place of axis `dim`.
  static std::vector<int64_t> dense_shape(const Checks& check, const Tensor& x,
                                          const Tensor& indices, int64_t dim) {
    check_axis(check, "dim", dim, x.dim());
    std::vector<int64_t> shape = x.sizes().vec();
    const Sizes sizes = indices.sizes();
    shape.insert(shape.erase(shape.begin() + dim), sizes.begin(), sizes.end());
    checked_product(check, shape);
    return shape;
  }

  static Tensor take(const Tensor& x, const Tensor& indices, int64_t dim, int64_t rounding,
                     bool last_only, bool sparse_grad) {
    const std::vector<int64_t> shape = dense_shape(kTake, x, indices, dim);
    kTake(!sparse_grad || dim == 0, "sparse_grad needs dim=0, got ", dim);
    kTake(!sparse_grad || !last_only, "sparse_grad cannot go with last_only");
    const Tensor result = empty(kTake, shape, x.scalar_type(), device_of(x));
    Backend backend({kTake, indices, x.size(dim), rounding}, x);
    if (result.numel() == 0 || x.numel() == 0) {
      backend.check_indices();
    } else {
      backend.take({result, x, View(x), View(result), dim}, last_only);
    }
    return result;
  }

  // The gradients of x and of the values: each row's goes to its last position, and leaves a zero.
  static std::tuple<Tensor, Tensor> set_backward(const Tensor& grad, const Tensor& indices,
                                                 int64_t dim, int64_t rounding) {
    const Tensor taken =
        empty(kSet, dense_shape(kSet, grad, indices, dim), grad.scalar_type(), device_of(grad));
    const Tensor rest = fresh_copy(kSet, grad);
    Backend backend({kSet, indices, grad.size(dim), rounding}, grad);
    if (taken.numel() == 0 || rest.numel() == 0) {
      backend.check_indices();
    } else {
      backend.take_out({taken, rest, View(rest), View(taken), dim});
    }
    return {rest, taken};
  }

  static Tensor rows(const Tensor& indices, int64_t row_count, int64_t rounding) {
    kTake(row_count >= 0, "row_count must not be negative, got ", row_count);
    const Tensor result = empty(kTake, indices.sizes(), ScalarType::Long, device_of(indices));
    Backend({kTake, indices, row_count, rounding}, indices).find_rows(write<int64_t>(result));
    return result;
  }

  // `target` shares no memory with the other tensors.
  template <Update kUpdate>
  static void scatter(const Tensor& target, const Tensor& values, const Tensor& indices,
                      int64_t dim, int64_t rounding) {
    const Checks& check = kUpdate == Update::kAdd ? kInc : kSet;
    const ScalarType dtype = target.scalar_type();
    const std::vector<int64_t> shape = dense_shape(check, target, indices, dim);
    check_dtype(check, "values", values, dtype);
    check_same_device(check, "values", values, target);
    const int64_t parts = kUpdate == Update::kAdd ? real_parts(dtype) : 1;
    const SliceMove move{target, values, View(target).split_elements(parts),
                         View(values).broadcast_to(check, "values", shape).split_elements(parts),
                         dim};
    auto function = &Backend::set;
    if constexpr (kUpdate == Update::kAdd) {
      function =
          dispatch_summand(check, "x", dtype, []<class S>() { return &Backend::template inc<S>; });
    }
    Backend backend({check, indices, target.size(dim), rounding}, target);
    if (target.numel() == 0 || indices.numel() == 0) return backend.check_indices();
    (backend.*function)(move);
  }

  template <Update kUpdate>
  static Tensor updated(const Tensor& x, const Tensor& values, const Tensor& indices, int64_t dim,
                        int64_t rounding) {
    const Tensor result = fresh_copy(kUpdate == Update::kAdd ? kInc : kSet, x);
    scatter<kUpdate>(result, values, indices, dim, rounding);
    return result;
  }

  template <Update kUpdate>
  static void update(const Tensor& x, const Tensor& values, const Tensor& indices, int64_t dim,
                     int64_t rounding) {
    const Checks& check = kUpdate == Update::kAdd ? kInc : kSet;
    check_no_self_overlap(check, "x", x);
    scatter<kUpdate>(x, apart_from(check, values, x), apart_from(check, indices, x), dim, rounding);
  }
};

}  // namespace torchops
